"""An asyncio peer for TensorRelay: put, receive, named streams, demand and cancellation."""

from .engine.handle import Stream
from .errors import (
    MismatchError,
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

__all__ = [
    "Completion",
    "Message",
    "MismatchError",
    "NativeError",
    "PeerCancelledError",
    "PeerLostError",
    "RejectedError",
    "Relay",
    "RelayClosedError",
    "RelayError",
    "RelayTimeoutError",
    "Settings",
    "Stats",
    "Stream",
    "StreamEndedError",
    "connect",
]
