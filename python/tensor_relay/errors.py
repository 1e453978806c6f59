"""The errors, which mirror those of the Java library."""

from collections.abc import Callable


class RelayError(Exception):
    """An operation failed.

    `retryable` says that it could succeed if tried again. `may_have_arrived` says that the peer may
    have the put's tensor, and `progressed` that its application may have had the stream.

    A retryable error of a put is safe to retry unless it `may_have_arrived`, which it may once
    it was offered and not refused. One of a stream, including a put's error that ends `send` or
    leaves `with`, is safe only if the stream was never opened, or the peer refused to take it
    up.
    """

    retryable = False
    may_have_arrived = False
    progressed = False

    @property
    def safe_to_retry(self) -> bool:
        """Whether a retry can help, and cannot deliver anything a second time."""
        return self.retryable and not self.may_have_arrived and not self.progressed


class RelayTimeoutError(RelayError, TimeoutError):
    """A deadline passed."""

    retryable = True


class PeerLostError(RelayError):
    """The link to a rank is down, or that rank has not joined."""

    retryable = True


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
    """This relay, its peer or the stream was closed. Only a peer may come back."""

    def __init__(self, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable


class StreamEndedError(RelayError, EOFError):
    """Nothing more will come: the sender has ended its direction normally."""


class NativeError(RelayError):
    """CUDA or shared memory failed, or a transport that was asked for by name did."""


class MissingValueError(KeyError):
    """A message has no value of this name."""

    def __init__(self, name: object, present: list[str], source: int = -1) -> None:
        super().__init__(name, present)
        # The message's.
        self.source = source

    def __str__(self) -> str:
        return f"the message has no value {self.args[0]!r}, only {self.args[1][:20]}"


class ProtocolError(RelayError):
    """The peer broke the protocol, which costs the link."""


# An error that is kept holds the frames of its traceback, and their tensors. So state holds what
# makes an error, and each caller gets a new one.
Cause = Callable[[], RelayError]


def closed(message: str) -> Cause:
    return lambda: RelayClosedError(message)


def in_doubt(cause: Cause) -> Cause:
    """The same error, which `may_have_arrived`."""

    def error() -> RelayError:
        made = cause()
        made.may_have_arrived = True
        return made

    return error


def after_progress(cause: Cause) -> Cause:
    """The same error, of a stream that has `progressed`."""

    def error() -> RelayError:
        made = cause()
        made.progressed = True
        return made

    return error


def check(condition: bool, problem: str) -> None:
    if not condition:
        raise ProtocolError(problem)
