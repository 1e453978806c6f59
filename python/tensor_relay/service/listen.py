"""The command `listen`: a server with two routes to try clients against."""

import argparse
import asyncio
import logging
import os
import re
import ssl
import sys
import time
from collections.abc import AsyncIterator, Sequence
from typing import NoReturn

from tensor_relay.channel import TRANSPORTS
from tensor_relay.errors import RelayError
from tensor_relay.message import Message
from tensor_relay.service.call import Call
from tensor_relay.service.server.requests import Requests
from tensor_relay.service.server.server import Server
from tensor_relay.service.settings import Options, format_address
from tensor_relay.service.status import Status, StatusError
from tensor_relay.values import DECIMAL

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}


async def echo(requests: Requests, call: Call) -> AsyncIterator[Message]:
    async for request in requests:
        yield request


async def ticks(request: Message, call: Call) -> AsyncIterator[dict[str, int]]:
    count = _number(request, "count", 1, 1_000_000_000, whole=True)
    period = _number(request, "every_ms", 0, 86_400_000, whole=False) / 1000
    start = time.monotonic()
    for tick in range(int(count)):
        if (wait := start + tick * period - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        yield {"tick": tick}


def main(arguments: Sequence[str]) -> int:
    parsed = _parser().parse_args(arguments)
    logging.basicConfig(format="%(levelname)s %(message)s")

    def announce() -> None:
        print(f"listening on {format_address(server.host, server.port)} as {server.id}", flush=True)

    try:
        server = Server(
            parsed.address,
            drain_timeout=parsed.drain_timeout,
            trusted_network=parsed.trusted_network,
            **_options(parsed),
        )
        server.route("echo", stream_requests=True)(echo)
        server.route("ticks")(ticks)
        server.run(on_bound=announce)
    except OSError as error:
        _fail(f"cannot listen on {parsed.address}: {error.strerror or error}")
    except (ValueError, RelayError) as error:
        _fail(str(error).replace("trusted_network=True", "--trusted-network"))
    return 0


def _number(request: Message, name: str, default: int, most: int, whole: bool) -> float:
    given = request.get(name, default)
    value = float(given) if isinstance(given, str) and DECIMAL.fullmatch(given) else given
    if type(value) in (int, float) and 0 <= value <= most and not (whole and value % 1):
        return float(value)
    kind = "a whole number" if whole else "a number"
    shown = repr(given)[:100]
    raise StatusError(
        Status.INVALID_ARGUMENT, f"{name} must be {kind} from 0 to {most}, not {shown}"
    )


def _fail(problem: str) -> NoReturn:
    print(f"tensor-relay: {problem}", file=sys.stderr)
    sys.exit(2)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(message)


def _duration(text: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)(ms|s|m|h)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"a duration is like 500ms or 25s, not {text!r}")
    return float(match[1]) * _SECONDS[match[2]]


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="python -m tensor_relay")
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("listen", help="serve the routes echo and ticks").add_argument
    add("address", metavar="HOST:PORT", help="port 0 takes a free one")
    add("--id", metavar="NAME", help="what clients see (default: HOSTNAME-PID)")
    add("--transport", choices=TRANSPORTS, default="auto")
    add("--device", help="cpu or cuda:N (default: a GPU if there is one)")
    add("--trusted-network", action="store_true", default=None, help="needs no secret or TLS")
    add("--drain-timeout", type=_duration, default="25s", help="after SIGTERM (default: 25s)")
    add("--tls-cert", metavar="PEM", help="the server's certificate chain")
    add("--tls-key", metavar="PEM", help="its private key")
    add("--tls-client-ca", metavar="PEM", help="requires client certificates from this authority")
    return parser


def _options(parsed: argparse.Namespace) -> Options:
    options = Options(
        transport=parsed.transport, device=parsed.device, tls=_tls(parsed), opaque_dtypes=True
    )
    if parsed.id is not None:
        options["id"] = parsed.id
    has_gpu = any(map(os.path.exists, ["/dev/nvidiactl", "/dev/dxg"]))
    uses_gpu = has_gpu if parsed.device is None else parsed.device != "cpu"
    if not uses_gpu and parsed.transport != "cuda-ipc":
        # Importing PyTorch takes seconds.
        options["arrays"] = "numpy"
    return options


def _tls(parsed: argparse.Namespace) -> ssl.SSLContext | None:
    if not (parsed.tls_cert or parsed.tls_key or parsed.tls_client_ca):
        return None
    if not (parsed.tls_cert and parsed.tls_key):
        raise ValueError("TLS needs both --tls-cert and --tls-key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    files = f"{parsed.tls_cert} and {parsed.tls_key}"
    try:
        context.load_cert_chain(parsed.tls_cert, parsed.tls_key, password="")
        if parsed.tls_client_ca:
            files = parsed.tls_client_ca
            context.load_verify_locations(parsed.tls_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    except OSError as error:
        raise ValueError(f"cannot load {files}: {error}") from None
    return context
