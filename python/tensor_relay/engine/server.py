"""Runs the application's handler for the streams that peers open."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from tensor_relay.engine import wire
from tensor_relay.engine.handle import Stream
from tensor_relay.engine.link import Link
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.wire import Kind, Reason
from tensor_relay.errors import RelayError, closed

_LOG = logging.getLogger("tensor_relay")
# Starting a whole burst at once would keep the event loop from reading the cancels behind it.
_STARTS_PER_TURN = 16

Handler = Callable[[Stream], Awaitable[object]]


class Server:
    def __init__(self, handler: Handler, max_streams: int) -> None:
        if max_streams < 1:
            raise ValueError(f"max_streams must be at least 1, not {max_streams}")
        self._handler = handler
        self._max_streams = max_streams
        self._running: set[asyncio.Task[None]] = set()
        self._offered: deque[tuple[Link, NamedStream]] = deque()
        self._starts_left = _STARTS_PER_TURN

    def offer(self, link: Link, stream: NamedStream) -> None:
        self._offered.append((link, stream))
        self._start_some()

    def _start_some(self) -> None:
        while self._offered and self._starts_left > 0:
            link, stream = self._offered.popleft()
            if stream.held or stream.finished or stream.name.startswith("\0"):
                continue
            if self._starts_left == _STARTS_PER_TURN:
                asyncio.get_running_loop().call_soon(self._next_turn)
            self._starts_left -= 1
            self._start(link, stream)

    def _next_turn(self) -> None:
        self._starts_left = _STARTS_PER_TURN
        self._start_some()

    def _start(self, link: Link, stream: NamedStream) -> None:
        if len(self._running) >= self._max_streams:
            refusal = f"it is serving its limit of {self._max_streams} streams"
            stream.reset(Reason(Kind.BUSY, refusal), closed(refusal))
            return
        stream.take_up(wire.attributes(None))
        task = asyncio.create_task(self._handle(link, stream))
        self._running.add(task)

        def on_abort(own: bool) -> None:
            # One that is receiving gets the error, and one that aborted the stream itself goes on.
            if not stream.inbox.takers.locked and not (own and asyncio.current_task() is task):
                task.cancel()

        def on_done(_: object) -> None:
            self._running.discard(task)
            stream.watch(None, None)
            if task.cancelled():
                Stream(link, stream).cancel("its handler was cancelled")

        stream.watch(on_abort, task.cancel)
        task.add_done_callback(on_done)

    async def close(self) -> None:
        # Those stay open for the next server, as later ones do.
        self._offered.clear()
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _handle(self, link: Link, state: NamedStream) -> None:
        stream = Stream(link, state)
        try:
            await self._handler(stream)
        except Exception as error:
            level = logging.DEBUG if isinstance(error, RelayError) else logging.WARNING
            _LOG.log(level, "The handler of %s failed", state.subject, exc_info=True)
            state.watch(None, None)
            stream.fail(error)
        else:
            if state.is_sending() and state.outbox.feeders:
                stream.cancel("its handler returned in the middle of a send")
            else:
                state.close()
