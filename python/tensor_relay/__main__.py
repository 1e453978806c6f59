"""`python -m tensor_relay`."""

import sys

from tensor_relay.service.listen import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
