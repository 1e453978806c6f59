"""Sends one direction of a call at the receiver's pace."""

import asyncio
import threading
from collections.abc import Callable

from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.send.outbox import Outbox
from tensor_relay.engine.send.put import CANCELLED, Put
from tensor_relay.errors import Cause, closed
from tensor_relay.service.messages import Outgoing


class Writer:
    """Its one producer may go on once a copied message was offered, or a borrowed one arrived."""

    def __init__(self, outbox: Outbox, memory: Memory, on_change: Callable[[], None]) -> None:
        """`on_change` is told when a put fails, or the last one settles, in the middle of that."""
        # Of the first put that failed.
        self.failure: Cause | None = None
        self._outbox = outbox
        self._gpu = memory.gpu
        self._on_change = on_change
        self._waiting: tuple[Put, bool, Callable[[], None]] | None = None
        self._withdrawn: Put | None = None
        self._finished = False
        outbox.listener = self._on_settled

    def is_open(self) -> bool:
        return self._outbox.closed is None and self.failure is None

    def start(self, message: Outgoing, go_on: Callable[[], None]) -> None:
        put = self._add(message)
        if put is None:
            go_on()
        else:
            self._waiting = put, message.borrowed, go_on

    async def write(self, message: Outgoing) -> bool:
        """Returns whether more may follow."""
        put = self._add(message)
        if put is not None:
            await self._wait(put, message.borrowed)
        return self.is_open()

    def finish(self) -> None:
        """Says that no more will be written. Until then, no put is the last."""
        self._finished = True

    def detach(self) -> None:
        """Once every put has settled, so that nothing holds the call."""
        self._outbox.listener = None

    def _add(self, message: Outgoing) -> Put | None:
        """The message's put, if the producer has to wait for it."""
        if not self.is_open():
            return None
        put = self._outbox.add(message.packed, self._gpu)
        return None if put.settled or (put.id and not message.borrowed) else put

    async def _wait(self, put: Put, borrowed: bool) -> None:
        free = asyncio.get_running_loop().create_future()
        self._waiting = put, borrowed, lambda: None if free.done() else free.set_result(None)
        try:
            await free
        except asyncio.CancelledError:
            self._withdraw()
            raise

    def _withdraw(self) -> None:
        """The producer is about to be closed, and may then change its tensors."""
        if self._waiting is not None:
            put, self._waiting = self._waiting[0], None
            self._withdrawn = put
            put.fail(closed(CANCELLED.text), CANCELLED)

    def _on_settled(self, settled: Put) -> None:
        if settled.failure is not None:
            if self.failure is None and settled is not self._withdrawn:
                self.failure = settled.failure
            self._on_change()
        elif self._finished and self._outbox.unsettled == 0:
            self._on_change()
        if self._waiting is not None:
            put, borrowed, go_on = self._waiting
            if put.settled or (put.id and not borrowed):
                self._waiting = None
                go_on()


class ThreadWriter:
    """A writer for another thread, which makes its next message while the loop takes the last."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._loop = asyncio.get_running_loop()
        self._turn = threading.Lock()

    def write(self, message: Outgoing) -> bool:
        """Returns whether more may follow."""
        self._turn.acquire()
        if not self._writer.is_open():
            self._turn.release()
            return False
        self._loop.call_soon_threadsafe(self._writer.start, message, self._turn.release)
        if message.borrowed:
            with self._turn:
                pass
        return self._writer.is_open()
