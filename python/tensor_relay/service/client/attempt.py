"""One try of a call, on one server."""

import asyncio
from collections.abc import Awaitable, Callable

from tensor_relay.engine import wire
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.waiting import Signal
from tensor_relay.engine.wire import Kind, Reason
from tensor_relay.errors import RejectedError
from tensor_relay.service import losses, protocol
from tensor_relay.service.client.member import ServerLink
from tensor_relay.service.links import CLOSED
from tensor_relay.service.messages import Outgoing
from tensor_relay.service.status import Outcome, Status
from tensor_relay.service.writer import Writer

# A call's one request, or what writes its many.
Source = Outgoing | Callable[[Writer], Awaitable[None]]

_HANG_UP = Reason(Kind.CANCELLED, "the client has hung up")
_RESET_STATUSES = {
    Kind.CANCELLED: Status.CANCELLED,
    Kind.CLOSED: Status.UNAVAILABLE,
    Kind.BUSY: Status.RESOURCE_EXHAUSTED,
    Kind.REJECTED: Status.RESOURCE_EXHAUSTED,
}


class Attempt:
    def __init__(
        self, server: ServerLink, opening: protocol.Opening, memory: Memory, arrivals: Signal
    ) -> None:
        self.stream = stream = server.open(opening.attributes())
        self.server_id = server.link.peer.name
        self._server = server
        self._writer = Writer(stream.outbox, memory, self._on_write)
        self._feeder: asyncio.Task[None] | None = None
        stream.inbox.gapless, stream.inbox.changed = True, arrivals
        stream.inbox.subscribe(server.link.options.prefetch)
        stream.start_early(sends_one=opening.single)

    async def run(self, source: Source) -> Outcome:
        """Raises what the source of requests does. Replies that have arrived can still be taken."""
        stream, inbox = self.stream, self.stream.inbox
        inbox.changed.listener = lambda: stream.changed.fire() if inbox.loss else None
        try:
            if isinstance(source, Outgoing):
                self._writer.start(source, lambda: None)
                stream.end(None)
            while (outcome := self._outcome()) is None:
                if stream.joined and self._feeder is None and not isinstance(source, Outgoing):
                    self._start_feeder(source)
                await stream.changed.wait()
            return outcome
        finally:
            inbox.changed.listener = None
            self.hang_up()
            self._writer.detach()

    def _on_write(self) -> None:
        if self._writer.failure is not None:
            self.stream.due_end = None
        self.stream.changed.fire()

    def hang_up(self) -> None:
        """Does nothing to a call that has ended."""
        self.stream.reset(_HANG_UP, CLOSED, keep_arrived=True)
        self.stream.outbox.abort(_HANG_UP, CLOSED)
        if self._feeder is not None:
            self._feeder.cancel()
        self._server.leave_if_done()

    def discard(self) -> None:
        self.stream.inbox.discard(_HANG_UP, CLOSED)

    def was_refused(self) -> bool:
        """Whether the server has said that no handler saw it."""
        reason = self.stream.reset_reason
        if reason is None or self.stream.joined or self.stream.inbox.was_offered_any:
            return False
        if reason is wire.LINK_DOWN:
            return not self._server.link.was_lost
        return reason.kind in (Kind.BUSY, Kind.CLOSED)

    def _start_feeder(self, source: Callable[[Writer], Awaitable[None]]) -> None:
        async def feed() -> None:
            await source(self._writer)
            # Requests with a gap must not look complete.
            if self._writer.failure is None:
                self.stream.end(None)

        def on_done(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                task.exception()  # Of no interest once the call has ended.
            self.stream.changed.fire()

        self._feeder = asyncio.create_task(feed())
        self._feeder.add_done_callback(on_done)

    def _outcome(self) -> Outcome | None:
        stream = self.stream
        loss = stream.inbox.loss
        if loss is not None and loss.kind is not Kind.WITHDRAWN:
            return losses.of_received(loss, "reply")
        if self._feeder is not None and self._feeder.done():
            if self._feeder.cancelled():
                return Outcome(Status.CANCELLED, "the source of requests was cancelled")
            self._feeder.result()
        if stream.closing_attributes is not None:
            outcome = protocol.read_ending(stream.closing_attributes)
            if outcome.status is Status.OK and (loss or stream.inbox.has_unarrived()):
                return Outcome(Status.INTERNAL, "the server took a reply back")
            return outcome
        if stream.reset_reason is not None and stream.failure is not None:
            if stream.reset_reason is wire.LINK_DOWN:
                return Outcome(Status.UNAVAILABLE, str(stream.failure()))
            kind, text = stream.reset_reason
            return Outcome(_RESET_STATUSES.get(kind, Status.INTERNAL), text or "it is closing")
        return self._failure_of_request()

    def _failure_of_request(self) -> Outcome | None:
        """Nothing if the server only wants no more, since it will then say how the call ends."""
        failure = self._writer.failure
        if failure is None:
            return None
        error = failure()
        if isinstance(error, RejectedError) and error.retryable and not self.stream.joined:
            return None  # A refusal of the whole call may follow.
        outcome = losses.of_sent(failure, "request")
        return None if outcome.status is Status.CANCELLED else outcome
