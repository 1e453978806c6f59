"""The errors, which mirror those of the Java library."""

from collections.abc import Callable


class RelayError(Exception):
    """An operation failed. A put that had been offered by then `may_have_arrived`."""

    may_have_arrived = False


class RelayTimeoutError(RelayError, TimeoutError):
    """A deadline passed."""


class PeerLostError(RelayError):
    """The link to a rank is down, or that rank has not joined."""


class PeerCancelledError(RelayError):
    """The peer cancelled a stream or transfer, or `failed` it."""

    def __init__(self, message: str, reason: str = "", failed: bool = False) -> None:
        super().__init__(message)
        self.reason = reason
        self.failed = failed


class RejectedError(RelayError):
    """The peer refused, or a limit was met."""

    def __init__(self, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class MismatchError(RelayError):
    """Tensors, topologies, settings or secrets disagree."""


class RelayClosedError(RelayError):
    """This relay, its peer or the stream was closed."""


class StreamEndedError(RelayError, EOFError):
    """Nothing more will come: the sender has ended its direction normally."""


class NativeError(RelayError):
    """CUDA or shared memory failed, or a transport that was asked for by name did."""


class ProtocolError(RelayError):
    """The peer broke the protocol, which costs the link."""


# An error that is kept holds the frames of its traceback, and their tensors. So state holds what
# makes an error, and each caller gets a new one.
Cause = Callable[[], RelayError]


def check(condition: bool, problem: str) -> None:
    if not condition:
        raise ProtocolError(problem)
