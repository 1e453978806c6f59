"""The status of a call that has lost a message."""

from tensor_relay.engine.wire import Kind, Reason
from tensor_relay.errors import (
    Cause,
    MismatchError,
    PeerCancelledError,
    RejectedError,
    RelayClosedError,
)
from tensor_relay.service.status import Outcome, Status


def _unusable(subject: str) -> Status:
    """Only a request can be the caller's fault."""
    return Status.INVALID_ARGUMENT if subject == "request" else Status.INTERNAL


def of_received(loss: Reason, subject: str) -> Outcome:
    """CANCELLED if its sender took it back."""
    statuses = {
        Kind.REJECTED: Status.RESOURCE_EXHAUSTED,
        Kind.BUSY: Status.RESOURCE_EXHAUSTED,
        Kind.MISMATCH: _unusable(subject),
        Kind.WITHDRAWN: Status.CANCELLED,
    }
    return Outcome(statuses.get(loss.kind, Status.INTERNAL), f"a {subject} was lost: {loss.text}")


def of_sent(failure: Cause, subject: str) -> Outcome:
    """CANCELLED if its receiver only wanted no more."""
    match error := failure():
        case RejectedError():
            status = Status.RESOURCE_EXHAUSTED
        case MismatchError():
            status = _unusable(subject)
        case PeerCancelledError(failed=False) | RelayClosedError():
            status = Status.CANCELLED
        case _:
            status = Status.INTERNAL
    return Outcome(status, f"a {subject} was not delivered: {error}")
