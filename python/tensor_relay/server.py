"""Runs the application's handler for the streams that peers open."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from . import wire
from .errors import RelayError
from .stream import Stream
from .table import NamedStream, closed
from .wire import Kind, Reason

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
        self._offered: deque[NamedStream] = deque()
        self._starts_left = _STARTS_PER_TURN

    def offer(self, stream: NamedStream) -> None:
        self._offered.append(stream)
        self._start_some()

    def _start_some(self) -> None:
        while self._offered and self._starts_left > 0:
            stream = self._offered.popleft()
            if stream.held or stream.finished or stream.name.startswith("\0"):
                continue
            if self._starts_left == _STARTS_PER_TURN:
                asyncio.get_running_loop().call_soon(self._next_turn)
            self._starts_left -= 1
            self._start(stream)

    def _next_turn(self) -> None:
        self._starts_left = _STARTS_PER_TURN
        self._start_some()

    def _start(self, stream: NamedStream) -> None:
        if len(self._running) >= self._max_streams:
            refusal = f"it is serving its limit of {self._max_streams} streams"
            stream.reset(Reason(Kind.BUSY, refusal), closed(refusal))
            return
        stream.link.streams.take_up(stream, wire.attributes(None))
        task = asyncio.create_task(self._handle(stream))
        self._running.add(task)

        def on_abort(own: bool) -> None:
            # One that is receiving gets the error, and one that aborted the stream itself goes on.
            if not stream.inbox.takers.locked and not (own and asyncio.current_task() is task):
                task.cancel()

        def on_done(_: object) -> None:
            self._running.discard(task)
            stream.on_abort = stream.on_hang_up = None
            if task.cancelled():
                Stream(stream).cancel("its handler was cancelled")

        stream.on_abort, stream.on_hang_up = on_abort, task.cancel
        task.add_done_callback(on_done)

    async def close(self) -> None:
        # Those stay open for the next server, as later ones do.
        self._offered.clear()
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _handle(self, state: NamedStream) -> None:
        stream = Stream(state)
        try:
            await self._handler(stream)
        except Exception as error:
            level = logging.DEBUG if isinstance(error, RelayError) else logging.WARNING
            _LOG.log(level, "The handler of %s failed", state.subject, exc_info=True)
            state.on_abort = None
            stream.fail(error)
        else:
            if state.is_sending() and state.outbox.feeders:
                stream.cancel("its handler returned in the middle of a send")
            else:
                state.close()
