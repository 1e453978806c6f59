"""The attributes of a call's frames, and the state of a server."""

import math
import re
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from tensor_relay.engine import wire
from tensor_relay.service.status import Outcome, Status, StatusError

_MICROSECONDS = re.compile("[0-9]{1,19}")
_MAX_MICROSECONDS = (1 << 63) - 1
_MESSAGE_CHARACTERS = 4096
_STATUSES = {str(status.value): status for status in Status}


class State(IntEnum):
    NOT_READY = 0
    SERVING = 1
    DRAINING = 2


class Opening(NamedTuple):
    route: str
    # In seconds.
    timeout: float | None
    single: bool
    headers: dict[str, str]

    def attributes(self) -> dict[str, str]:
        fields = {":route": self.route}
        if self.timeout is not None:
            left = min(max(0.0, self.timeout) * 1e6, _MAX_MICROSECONDS)
            fields[":timeout"] = str(min(math.ceil(left), _MAX_MICROSECONDS))
        if self.single:
            fields[":single"] = "true"
        return fields | checked_names(self.headers, "header")

    @staticmethod
    def read(fields: Mapping[str, str]) -> "Opening":
        route, timeout = fields.get(":route"), fields.get(":timeout")
        if not route:
            raise StatusError(Status.INTERNAL, "the call names no route")
        if timeout is not None and not _MICROSECONDS.fullmatch(timeout):
            raise StatusError(Status.INTERNAL, "the call's timeout is malformed")
        seconds = None if timeout is None else int(timeout) / 1e6
        return Opening(route, seconds, ":single" in fields, users_own(fields))


def check_route(name: str) -> None:
    wire.name(name)
    if not name:
        raise ValueError("a route needs a name")


def checked_names(fields: dict[str, str], kind: str) -> dict[str, str]:
    for name in fields:
        if isinstance(name, str) and name.startswith(":"):
            raise ValueError(f"a {kind}'s name cannot start with ':', as {name!r} does")
    return fields


def users_own(fields: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in fields.items() if not name.startswith(":")}


def ending(outcome: Outcome, trailers: dict[str, str]) -> dict[str, str]:
    fields = {":status": str(outcome.status.value)}
    if outcome.message:
        fields[":message"] = outcome.message[:_MESSAGE_CHARACTERS].encode(errors="replace").decode()
    return fields | checked_names(trailers, "trailer")


def read_ending(fields: Mapping[str, str]) -> Outcome:
    if ":status" not in fields:
        return Outcome(Status.INTERNAL, "the server ended the call without a status")
    return Outcome(_STATUSES.get(fields[":status"], Status.UNKNOWN), fields.get(":message", ""))
