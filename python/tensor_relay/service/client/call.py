"""One call at its client, over as many servers as it takes."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypedDict

from tensor_relay.engine import wire
from tensor_relay.engine.waiting import Signal
from tensor_relay.errors import MismatchError, RejectedError
from tensor_relay.message import Message
from tensor_relay.service import protocol
from tensor_relay.service.call import current_call
from tensor_relay.service.client.attempt import Attempt, Source
from tensor_relay.service.client.member import ServerLink
from tensor_relay.service.client.pool import Attempts, Pool
from tensor_relay.service.links import Links
from tensor_relay.service.messages import Outgoing, unpack
from tensor_relay.service.status import DEADLINE_PASSED, OK, Outcome, Status, StatusError

_TRACE_HEADERS = ("traceparent", "tracestate")
HUNG_UP = Outcome(Status.CANCELLED, "the call was cancelled")


class CallOptions(TypedDict, total=False):
    # In seconds. A call that a handler makes also keeps to that handler's deadline.
    timeout: float | None
    headers: Mapping[str, str] | None
    affinity: str | None
    wait_for_ready: bool


@dataclass
class ClientCall:
    """What an interceptor sees. It may change the first five before it proceeds."""

    route: str
    headers: dict[str, str]
    # By `time.monotonic`.
    deadline: float | None
    affinity: str | None
    wait_for_ready: bool
    # The id of the server that took the call, once one has.
    server: str | None = None
    trailers: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def new(
        route: str,
        timeout: float | None = None,
        headers: Mapping[str, str] | None = None,
        affinity: str | None = None,
        wait_for_ready: bool = False,
    ) -> "ClientCall":
        """Inherits from the handler that is running, if there is one."""
        protocol.check_route(route)
        if timeout is not None and timeout != timeout:
            raise ValueError("a timeout cannot be NaN")
        if not isinstance(affinity, str | None):
            raise TypeError(f"an affinity key must be a str, not {type(affinity).__name__}")
        deadline = None if timeout is None else time.monotonic() + timeout
        own = protocol.checked_names(dict(headers or ()), "header")
        wire.attributes(own)
        if (parent := current_call.get()) is not None:
            if parent.deadline is not None and (deadline is None or parent.deadline < deadline):
                deadline = parent.deadline
            if "traceparent" not in own:
                own = {k: parent.headers[k] for k in _TRACE_HEADERS if k in parent.headers} | own
        return ClientCall(route, own, deadline, affinity, wait_for_ready)


ClientInterceptor = Callable[[ClientCall, Callable[[], Awaitable[None]]], Awaitable[None]]


@dataclass
class Calls:
    """The calls of one client, and what they share."""

    links: Links
    pool: Pool
    interceptors: Sequence[ClientInterceptor]
    open: set["RunningCall"] = field(default_factory=set)
    ended: dict[Status, int] = field(default_factory=dict)
    closed: bool = False


class RunningCall:
    """A task drives it to its end, apart from whoever takes its replies."""

    def __init__(self, calls: Calls, call: ClientCall, source: Source) -> None:
        self.call = call
        self._calls = calls
        self._source: Source | None = source
        self._changed = Signal()
        self._attempt: Attempt | None = None
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._outcome: Outcome | None = None
        # What an interceptor or the source of requests raised, until the caller has had it.
        self._raised: list[Exception] = []

    async def next(self) -> Message | None:
        """The next reply, or None after the last. The first use starts the call."""
        if self._task is None and self._outcome is None:
            self._start()
        while True:
            attempt = self._attempt
            if attempt is not None and (message := attempt.stream.inbox.take(False)) is not None:
                self.call.server = attempt.server_id
                try:
                    return unpack(message)
                except MismatchError as error:
                    self.fail(Outcome(Status.INTERNAL, f"in a reply, {error}"))
            if self._outcome is OK:
                return None
            if self._outcome is not None:
                raise self._raised.pop() if self._raised else self.error(self._outcome)
            await self._changed.wait()

    def fail(self, outcome: Outcome) -> None:
        """Hangs up, and drops the replies that have not been taken."""
        attempt, self._attempt = self._attempt, None
        lost_replies = attempt is not None and bool(attempt.stream.inbox.admitted)
        if attempt is not None:
            if attempt.stream.joined:
                self.call.server = attempt.server_id
            attempt.hang_up()
            attempt.discard()
        if self._outcome is None:
            self._end(outcome)
            if self._task is not None:
                self._task.cancel()
        elif self._outcome is OK and (lost_replies or outcome is not HUNG_UP):
            self._outcome = outcome

    def error(self, outcome: Outcome) -> StatusError:
        error = outcome.error()
        error.trailers, error.server = self.call.trailers, self.call.server
        return error

    def _start(self) -> None:
        if self._calls.closed:
            self._end(Outcome(Status.UNAVAILABLE, "the client is closed"))
            return
        self._calls.open.add(self)
        self._set_timer()
        self._task = self._calls.links.loop.create_task(self._drive())

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self.call.deadline is not None:
            left = self.call.deadline - time.monotonic()
            self._timer = self._calls.links.loop.call_later(left, self._expire)

    def _expire(self) -> None:
        if self._attempt is None:
            self.fail(Outcome(Status.DEADLINE_EXCEEDED, f"{DEADLINE_PASSED.message}{self._why()}"))
        else:
            self.fail(DEADLINE_PASSED)

    async def _drive(self) -> None:
        proceed: Callable[[], Awaitable[None]] = self._proceed
        for interceptor in reversed(self._calls.interceptors):
            proceed = partial(interceptor, self.call, proceed)
        outcome = HUNG_UP
        try:
            await proceed()
            outcome = OK
        except StatusError as error:
            outcome = Outcome(error.status, error.message)
        except Exception as error:
            self._raised.append(error)
        finally:
            if self._outcome is None:
                self._end(outcome)

    async def _proceed(self) -> None:
        source, self._source = self._source, None
        if source is None:
            raise RuntimeError("a call can proceed only once: to retry, make another")
        if self._calls.interceptors:
            self._set_timer()
        try:
            outcome = await self._try_servers(source)
        except asyncio.CancelledError:
            if self._outcome is None or self._outcome is OK:
                raise
            # Interceptors see why it has ended.
            outcome = self._outcome
        if outcome.status is not Status.OK:
            raise self.error(outcome)

    async def _try_servers(self, source: Source) -> Outcome:
        call, pool = self.call, self._calls.pool
        tried: set[object] = set()
        refusals: dict[str, Outcome] = {}
        attempts = Attempts()
        while True:
            if (chosen := pool.choose(call.affinity, tried)) is not None:
                address, server = chosen
                tried.add(server.period)
                outcome, refused = await self._try(server, source)
                if not refused:
                    return outcome
                refusals[address] = outcome
            elif any(each.status is Status.RESOURCE_EXHAUSTED for each in refusals.values()):
                return Outcome(
                    Status.RESOURCE_EXHAUSTED, f"no server has room{self._why(refusals)}"
                )
            elif pool.has_tried_all(attempts) and not call.wait_for_ready:
                return Outcome(Status.UNAVAILABLE, f"no server is ready{self._why(refusals)}")
            else:
                await pool.changed.wait()

    async def _try(self, server: ServerLink, source: Source) -> tuple[Outcome, bool]:
        """How it went, and whether that was a refusal."""
        call = self.call
        left = None if call.deadline is None else call.deadline - time.monotonic()
        if left is not None and left <= 0:
            return DEADLINE_PASSED, False
        opening = protocol.Opening(call.route, left, isinstance(source, Outgoing), call.headers)
        try:
            attempt = Attempt(server, opening, self._calls.links.memory, self._changed)
        except RejectedError as error:
            return Outcome(Status.RESOURCE_EXHAUSTED, str(error)), True
        self._attempt = attempt
        outcome = await attempt.run(source)
        if attempt.was_refused():
            self._attempt = None
            return outcome, True
        call.server = attempt.server_id
        call.trailers = protocol.users_own(attempt.stream.closing_attributes or {})
        return outcome, False

    def _why(self, refusals: Mapping[str, Outcome] | None = None) -> str:
        """What stood in the way at each address, to end a message with."""
        problems = {address: each.problem for address, each in self._calls.pool.health().items()}
        problems |= {address: each.message for address, each in (refusals or {}).items()}
        if not problems:
            return ": the list of addresses is empty"
        listed = "; ".join(f"{address}: {why}" for address, why in problems.items() if why)
        return f" ({listed})" if listed else ""

    def _end(self, outcome: Outcome) -> None:
        self._outcome, self._source = outcome, None
        if self._timer is not None:
            self._timer.cancel()
        ended = self._calls.ended
        ended[outcome.status] = ended.get(outcome.status, 0) + 1
        self._calls.open.discard(self)
        self._changed.fire()
