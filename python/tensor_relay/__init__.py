"""An asyncio peer for TensorRelay: put, receive, named streams, demand and cancellation."""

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
from .relay import Relay, Stats, connect
from .settings import Settings
from .stream import Stream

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
