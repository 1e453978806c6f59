"""An asyncio peer for TensorRelay: servers and clients, and ranks with puts and named streams.

Only the names here, in `vllm` and in `sglang_omni` are public. The packages follow the Java
engine:

- `engine`: the wire, memory, puts, incoming messages, streams, links, the handshake, TLS and the
  contract of a channel. It knows peers, and no rank, service or particular channel.
- `channel`: the providers of `shm`, `cuda-ipc`, `tcp` and `ucx`.
- `ranks`: `Relay`, its settings, meeting, admission, topology and the store.
- `service`: `Server` with its routes, `Client` with its pool of servers, and `listen`.
- `rows`: `Rows`, which sends a batch to the streams or calls of either.
- `vllm`, `sglang_omni`: vLLM's plug-in; sglang-omni's relay and stage.
"""

from .engine.handle import Stream
from .errors import (
    MismatchError,
    MissingValueError,
    NativeError,
    PeerCancelledError,
    PeerLostError,
    RejectedError,
    RelayClosedError,
    RelayError,
    RelayTimeoutError,
    StreamEndedError,
)
from .message import Completion, Message
from .ranks.relay import Relay, Stats, connect
from .ranks.settings import Settings
from .rows import Rows, Step
from .service.call import Call
from .service.client.blocking import BlockingClient, BlockingReplies
from .service.client.call import ClientCall
from .service.client.client import Client, ClientStats
from .service.client.member import Health
from .service.client.replies import Replies
from .service.links import Held
from .service.server.requests import Requests
from .service.server.route import RouteStats
from .service.server.server import Server, ServerStats
from .service.status import Status, StatusError
from .values import OpaqueTensor

__all__ = [
    "BlockingClient",
    "BlockingReplies",
    "Call",
    "Client",
    "ClientCall",
    "ClientStats",
    "Completion",
    "Health",
    "Held",
    "Message",
    "MismatchError",
    "MissingValueError",
    "NativeError",
    "OpaqueTensor",
    "PeerCancelledError",
    "PeerLostError",
    "RejectedError",
    "Relay",
    "RelayClosedError",
    "RelayError",
    "RelayTimeoutError",
    "Replies",
    "Requests",
    "RouteStats",
    "Rows",
    "Server",
    "ServerStats",
    "Settings",
    "Stats",
    "Status",
    "StatusError",
    "Step",
    "Stream",
    "StreamEndedError",
    "connect",
]
