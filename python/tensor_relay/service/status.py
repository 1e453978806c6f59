"""How a call ends."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from tensor_relay.engine import wire


class Status(IntEnum):
    """gRPC's codes."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class StatusError(Exception):
    """A call did not end with OK. A client's has the `trailers` and the id of the `server`."""

    def __init__(self, status: Status, message: str = "") -> None:
        super().__init__(status, message)
        self.status = Status(status)
        if self.status is Status.OK:
            raise ValueError("an error cannot have the status OK")
        self.message = str(message)
        self.trailers: Mapping[str, str] = {}
        self.server: str | None = None

    def __str__(self) -> str:
        return self.status.name + (f": {wire.printable(self.message)}" if self.message else "")


class Outcome(NamedTuple):
    """What state holds in place of an error, whose traceback would keep tensors alive."""

    status: Status
    message: str = ""

    def error(self) -> StatusError:
        return StatusError(self.status, self.message)


OK = Outcome(Status.OK)
DEADLINE_PASSED = Outcome(Status.DEADLINE_EXCEEDED, "the deadline has passed")
