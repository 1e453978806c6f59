"""One call at its server, from its OPEN to its end."""

import asyncio
import contextvars
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from tensor_relay.engine.link import Link
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.waiting import Signal
from tensor_relay.engine.wire import NO_ATTRIBUTES, Kind, Reason, attributes
from tensor_relay.service import losses, protocol
from tensor_relay.service.call import Call, current_call
from tensor_relay.service.links import CLOSED, Links
from tensor_relay.service.server.handlers import Invocation, outcome_of
from tensor_relay.service.server.requests import Requests
from tensor_relay.service.server.route import Route
from tensor_relay.service.status import DEADLINE_PASSED, OK, Outcome, Status
from tensor_relay.service.threads import Threads
from tensor_relay.service.writer import Writer

_LOG = logging.getLogger("tensor_relay")
# A client's timer starts before the server's, by the time that the opening takes.
_DEADLINE_SLACK = 0.005
_HUNG_UP = Outcome(Status.CANCELLED, "the client has hung up")
_ENDED = Reason(Kind.CANCELLED, "the call has ended")

ServerInterceptor = Callable[[Call, Callable[[], Awaitable[None]]], Awaitable[None]]


@dataclass
class Calls:
    """The calls of one server, and what they share."""

    links: Links
    threads: Threads
    interceptors: Sequence[ServerInterceptor]
    # Handlers start from a copy of this, and never from another call's.
    context: contextvars.Context
    open: set["ServedCall"] = field(default_factory=set)
    handlers: set[asyncio.Task[Outcome]] = field(default_factory=set)
    changed: Signal = field(default_factory=Signal)


def answer(stream: NamedStream, outcome: Outcome, trailers: dict[str, str]) -> None:
    """Ends a call with a status. It has no replies under way."""
    if not stream.joined:
        stream.take_up(NO_ATTRIBUTES)
    stream.end(protocol.ending(outcome, trailers))
    stream.stop_receiving(_ENDED.text)


class ServedCall:
    """It ends once, in `_close`. Its handler keeps its slot for as long as it runs on."""

    def __init__(
        self, calls: Calls, link: Link, stream: NamedStream, route: Route, opening: protocol.Opening
    ) -> None:
        links = calls.links
        self._calls = calls
        self._stream = stream
        self._route = route
        self._single = opening.single
        self._loop = links.loop
        deadline = None if opening.timeout is None else time.monotonic() + opening.timeout
        self._call = Call(route.name, opening.headers, deadline, link, stream, links.pools[link])
        self._requests = Requests(stream.inbox, opening.single, links.memory)
        self._writer = Writer(stream.outbox, links.memory, self._on_change)
        self._task: asyncio.Task[Outcome] | None = None
        # The handler's, which waits for its replies to arrive.
        self._returned: Outcome | None = None
        self._closed = False
        self._timer = None
        if opening.timeout is not None:
            self._timer = self._loop.call_later(opening.timeout, self.end, DEADLINE_PASSED)
        stream.inbox.gapless = True
        stream.changed.listener = stream.inbox.changed.listener = self._on_change
        calls.open.add(self)

    def admit(self) -> None:
        if not self._route.admit(self._start):
            self.refuse(Reason(Kind.BUSY, self._route.describe_limit()))

    def refuse(self, reason: Reason) -> None:
        """Turns it away, if no handler has seen it."""
        if not self._stream.joined and not self._review():
            status = Status.RESOURCE_EXHAUSTED if reason.kind is Kind.BUSY else Status.UNAVAILABLE
            self._close(Outcome(status))
            self._stream.reset(reason, CLOSED)

    def end(self, outcome: Outcome) -> None:
        """Ends it now, whatever its handler is doing."""
        if self._closed:
            return
        stream = self._stream
        if self._has_hung_up():
            # A client's own timer fires first, so its hang-up may stand for the deadline.
            self._close(DEADLINE_PASSED if self._is_due() else _HUNG_UP)
            stream.reset(_ENDED, CLOSED)
            return
        outcome, trailers = self._checked(outcome)
        self._close(outcome)
        answer(stream, outcome, trailers)

    def _start(self) -> bool:
        if self._review():
            return False
        if self._call.time_left == 0:
            self.end(DEADLINE_PASSED)
            return False
        stream = self._stream
        stream.take_up(NO_ATTRIBUTES)
        if self._single:
            stream.inbox.expect_one()
        else:
            stream.inbox.subscribe(self._calls.links.settings.prefetch)
        self._task = self._loop.create_task(self._run(), context=self._calls.context.copy())
        self._task.add_done_callback(self._on_returned)
        self._calls.handlers.add(self._task)
        return True

    async def _run(self) -> Outcome:
        # The hang-up may have come with the opening.
        if self._review():
            return _HUNG_UP
        current_call.set(self._call)
        proceed: Callable[[], Awaitable[None]] = self._handle
        for interceptor in reversed(self._calls.interceptors):
            proceed = partial(interceptor, self._call, proceed)
        try:
            await proceed()
        except Exception as error:
            return outcome_of(error, self._route.name)
        return OK

    async def _handle(self) -> None:
        route, calls = self._route, self._calls
        request = self._requests if route.stream_requests else await self._requests._only()
        await route.run(
            request, Invocation(self._call, self._writer, calls.links.arrays, calls.threads)
        )

    def _on_returned(self, task: asyncio.Task[Outcome]) -> None:
        self._calls.handlers.discard(task)
        if task.cancelled() or task.exception() is not None:
            self._returned = Outcome(Status.CANCELLED, "the handler was cancelled")
        else:
            self._returned = task.result()
        # A cancelled task holds its frames, and they this call.
        self._task = None
        self._writer.finish()
        self._review()
        self._route.release()
        self._calls.changed.fire()

    def _on_change(self) -> None:
        if self._verdict() is not None:
            self._loop.call_soon(self._review)

    def _review(self) -> bool:
        """Ends it if that is due, and returns whether it has ended."""
        if not self._closed and (outcome := self._verdict()) is not None:
            self.end(outcome)
        return self._closed

    def _verdict(self) -> Outcome | None:
        stream = self._stream
        if self._has_hung_up():
            return _HUNG_UP
        if stream.inbox.loss is not None:
            return losses.of_received(stream.inbox.loss, "request")
        if self._writer.failure is not None:
            return losses.of_sent(self._writer.failure, "reply")
        return None if stream.outbox.unsettled else self._returned

    def _has_hung_up(self) -> bool:
        return self._stream.finished or self._stream.stopped_by_peer

    def _is_due(self) -> bool:
        left = self._call.time_left
        return left is not None and left < _DEADLINE_SLACK

    def _checked(self, outcome: Outcome) -> tuple[Outcome, dict[str, str]]:
        """The outcome and the trailers, if those can be sent."""
        try:
            trailers = dict(self._call.trailers)
            if trailers:
                attributes(protocol.ending(outcome, trailers))
        except (TypeError, ValueError):
            _LOG.exception("The trailers of route %r cannot be sent", self._route.name)
            return Outcome(Status.INTERNAL, "the handler's trailers are malformed"), {}
        return outcome, trailers

    def _close(self, outcome: Outcome) -> None:
        self._closed = True
        stream = self._stream
        stream.changed.listener = stream.inbox.changed.listener = None
        if self._timer is not None:
            self._timer.cancel()
        self._route.leave_queue(self._start)
        self._route.ended[outcome.status] += 1
        self._requests._fail(Outcome(Status.CANCELLED, _ENDED.text) if outcome is OK else outcome)
        # Before the handler hears of it, so that it cannot change a reply that is still offered.
        stream.outbox.abort(_ENDED, CLOSED)
        self._writer.detach()
        if self._task is not None:
            self._call.cancelled.set()
            self._task.cancel()
        self._calls.open.discard(self)
        self._calls.changed.fire()
