"""Named streams, as the application holds them."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Coroutine,
    Generator,
    Iterable,
    Mapping,
)
from types import TracebackType
from typing import Any, Self

from tensor_relay.engine.link import Link
from tensor_relay.engine.send.put import Put
from tensor_relay.engine.sink import Sink
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.waiting import is_being_cancelled
from tensor_relay.engine.wire import Kind, Reason
from tensor_relay.errors import RelayClosedError, RelayError, StreamEndedError, closed
from tensor_relay.message import AnyArray, Completion, Message, Messages, Payload


def checked_timeout(timeout: float) -> float:
    if not timeout > 0:
        raise ValueError(f"a timeout must be positive, not {timeout}")
    return timeout


class Stream(Sink):
    """An ordered, duplex stream between two peers, with its own demand and its own end.

    It is finished, and its name free, when both directions have ended or it is cancelled. Leaving
    a `with` block closes it, or after an exception fails or cancels it.

    The source of a `send` is closed as soon as the receiver stops. `end` in the middle of one
    lets the element under way arrive, and `send` then raises.
    """

    def __init__(self, link: Link, state: NamedStream) -> None:
        super().__init__(link, state)
        self._guard = link.guard
        self.name = state.name
        self.peer = link.peer.id

    def put(
        self,
        payload: Payload,
        *,
        attributes: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, Completion]:
        """Sends a tensor or a message, as `Relay.put` does. A failure only leaves a gap."""
        link = self._link
        timeout = link.options.timeout if timeout is None else checked_timeout(timeout)
        packed = link.arrays.pack(payload, attributes, False)
        self._state.begin_sending()
        return link.put(self._state.outbox, packed, timeout)

    def send(
        self, payloads: Iterable[Payload] | AsyncIterable[Payload], *, keep_open: bool = False
    ) -> Coroutine[Any, Any, None]:
        """Sends each element, and then ends this direction.

        It takes the next element when the last has arrived, and waits for demand without a
        deadline. If the receiver stops, so does the producer, at once. The producer's error fails
        the stream, and cancelling cancels it.
        """
        # From the call on, so that closing before a task has started this is no normal end.
        self._state.begin_sending()
        return self._send(payloads, keep_open)

    async def receive(self) -> AnyArray:
        """The next tensor, or `StreamEndedError`. Cancelling loses nothing."""
        return (await self._next(single=True)).tensor

    async def receive_message(self) -> Message:
        return await self._next(single=False)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyArray:
        try:
            return await self.receive()
        except StreamEndedError:
            raise StopAsyncIteration from None

    def messages(self) -> Messages:
        return Messages(self.receive_message)

    async def attributes(self) -> dict[str, str]:
        """What the peer opened or claimed the stream with, once it has."""
        while self._state.attributes is None:
            await self._change()
        return self._state.attributes

    async def closing_attributes(self) -> dict[str, str]:
        """What the peer ended its direction with, once it has."""
        while self._state.closing_attributes is None:
            if self._state.received_end:
                raise RelayClosedError(f"this side has stopped receiving on {self._state.subject}")
            await self._change()
        return self._state.closing_attributes

    async def end(self, attributes: Mapping[str, str] | None = None) -> None:
        """Ends this direction behind the puts made so far."""
        self._guard.check()
        self._state.end(attributes)
        while not self._state.sent_end:
            await self._change()

    def cancel(self, reason: str = "it was cancelled") -> None:
        """Ends both directions now. The peer gets what has arrived, and then this reason."""
        self._guard.check()
        cause = closed(f"{self._state.subject} was cancelled: {reason}")
        self._state.reset(Reason(Kind.CANCELLED, reason), cause)

    def fail(self, error: BaseException) -> None:
        """As `cancel`, but tells the peer that it was a failure."""
        self._guard.check()
        if isinstance(error, RelayError) and not self._state.refused:
            # It is the stream's error now, and a retry would repeat the whole stream.
            error.progressed = True
        text = str(error) or repr(error)
        cause = closed(f"{self._state.subject} has failed: {text}")
        self._state.reset(Reason(Kind.FAILED, text), cause)

    def close(self) -> None:
        """Stops receiving and ends this direction. In the middle of sending, it cancels.

        A side that has put anything calls `end` first, to say that there is no more.
        """
        self._guard.check()
        if self._state.is_sending():
            self.cancel("it was closed in the middle of sending, without end()")
        else:
            self._state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        elif isinstance(error, Exception):
            self.fail(error)
        else:
            self.cancel("its task was cancelled")

    def _take_row(self, put: Put) -> None:
        self._state.outbox.listener = self._state.fail_if_row_is_lost
        super()._take_row(put)

    async def _send(
        self, payloads: Iterable[Payload] | AsyncIterable[Payload], keep_open: bool
    ) -> None:
        self._guard.check()
        state = self._state
        if state.outbox.closed is not None:
            await _close_generator(payloads)
            raise state.outbox.closed()
        feeder = _Feeder(self._link, state, payloads)
        state.outbox.feeders.append(feeder.stop)
        try:
            await feeder.task
        except asyncio.CancelledError:
            if state.outbox.closed is not None and not is_being_cancelled():
                raise state.outbox.closed() from None
            self.cancel("its send was cancelled")
            raise
        except Exception as error:
            if not state.stopped_by_peer:
                self.fail(error)
            raise
        finally:
            state.outbox.feeders.remove(feeder.stop)
            never_ran = feeder.task.cancelled() and not feeder.started
            # A task holds its error, and that this frame and the producer's tensors. With a task
            # among its variables, only the garbage collector would free them.
            del feeder.task
            if never_ran:
                await _close_generator(payloads)
        if not keep_open:
            await self.end()

    async def _next(self, single: bool) -> Message:
        self._guard.check()
        inbox = self._state.inbox
        inbox.subscribe(self._link.options.prefetch)
        async with inbox.takers:
            while (message := inbox.take(single)) is None:
                if inbox.ending is not None and inbox.is_exhausted():
                    raise inbox.ending()
                await inbox.changed.wait()
        return message

    async def _change(self) -> None:
        self._guard.check()
        if self._state.failure is not None:
            raise self._state.failure()
        await self._state.changed.wait()


async def _close_generator(payloads: object) -> None:
    if isinstance(payloads, AsyncGenerator):
        await payloads.aclose()
    elif isinstance(payloads, Generator):
        payloads.close()


class _Feeder:
    """Puts the elements of one `send`, in a task that can be stopped apart from its caller's."""

    def __init__(
        self, link: Link, state: NamedStream, payloads: Iterable[Payload] | AsyncIterable[Payload]
    ) -> None:
        self._state = state
        self._link = link
        self._putting = self.started = False
        self.task = asyncio.create_task(self._feed(payloads))

    def stop(self) -> None:
        # This side's own end goes behind the put that is under way.
        if not (self._putting and self._state.due_end is not None):
            self.task.cancel()

    async def _feed(self, payloads: Iterable[Payload] | AsyncIterable[Payload]) -> None:
        self.started = True
        try:
            if isinstance(payloads, AsyncIterable):
                async for payload in payloads:
                    await self._put(payload)
            else:
                for payload in payloads:
                    await self._put(payload)
        finally:
            await _close_generator(payloads)

    async def _put(self, payload: Payload) -> None:
        outbox = self._state.outbox
        self._putting = True
        try:
            await self._link.put(outbox, self._link.arrays.pack(payload, None, True), None)
        finally:
            self._putting = False
        if outbox.closed is not None:
            raise asyncio.CancelledError
