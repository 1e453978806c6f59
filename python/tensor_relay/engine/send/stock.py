"""The memory that a receiver has granted for this side to write into."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.span import Span
from tensor_relay.engine.wire import Frame
from tensor_relay.errors import NativeError, ProtocolError

_PERIOD = 2.0
# Puts that find no grant stop asking once this much of their size is on its way, in this many.
# With only one, a stock whose grants come a put late would never grow.
_ASKED_BYTES = 4 << 20
_ASKED_GRANTS = 4
_size_for = lru_cache(maxsize=1024)(wire.grant_for)


class Grant(NamedTuple):
    number: int
    # As this side's GPU addresses it. It stays mapped for as long as it is held.
    memory: Span


class _Shelf:
    """The grants of one size, in one kind of memory."""

    def __init__(self) -> None:
        self.grants: list[Grant] = []
        # Those that are on their way, and of them those that no WANT has named yet.
        self.asked = self.owed = 0
        # In this period: how many were never needed, and whether the receiver has declined one.
        self.surplus = 0
        self.declined = False


class Stock:
    """The unused grants of one link.

    Each put that wants one asks for another, whether or not it finds one, so the stock grows to
    what the load takes. Those that lie unused for a while are waived.
    """

    def __init__(self, connection: Connection, channels: Sequence[Channel]) -> None:
        self._connection = connection
        self._channels = channels
        self._shelves: dict[tuple[bool, int], _Shelf] = {}
        self._timer: asyncio.TimerHandle | None = None
        # The grants that the GPU may yet write into.
        self.writing = 0

    def take(self, nbytes: int, on_gpu: bool) -> Grant | None:
        """A grant for a tensor, if there is one. The caller goes on to `ask`."""
        size = _size_for(nbytes, on_gpu)
        shelf = self._shelves.get((on_gpu, size))
        if shelf is None:
            if size == 0:
                return None
            shelf = self._shelves[on_gpu, size] = _Shelf()
            self._watch()
        grants = shelf.grants
        grant = grants.pop() if grants else None
        if shelf.surplus > len(grants):
            shelf.surplus = len(grants)
        if grant is not None or (
            not shelf.declined and shelf.asked < max(_ASKED_GRANTS, _ASKED_BYTES // size)
        ):
            shelf.asked += 1
            shelf.owed += 1
        return grant

    def ask(self) -> None:
        for (on_gpu, size), shelf in self._shelves.items():
            while shelf.owed:
                count = min(shelf.owed, wire.WANTED_GRANTS)
                shelf.owed -= count
                self._connection.send(wire.want(on_gpu, size, count))

    def on_grant(self, number: int, on_gpu: bool, size: int, slab: int, offset: int) -> None:
        shelf = self._shelves.get((on_gpu, size))
        if shelf is None or shelf.asked == shelf.owed:
            raise ProtocolError("GRANT answers no WANT")
        shelf.asked -= 1
        if number == 0:
            shelf.declined = True
            return
        try:
            shelf.grants.append(Grant(number, self._channel(on_gpu).granted(slab, offset, size)))
        except NativeError:
            shelf.declined = True
            self.waive(number)

    def waive(self, number: int) -> None:
        self._connection.send(wire.numbered(Frame.WAIVE, number))

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._shelves.clear()

    def _channel(self, on_gpu: bool) -> Channel:
        for channel in self._channels:
            if channel.writes_to_gpu is on_gpu:
                return channel
        raise ProtocolError("this link has no such grants")

    def _watch(self) -> None:
        if self._timer is None and self._shelves:
            self._timer = asyncio.get_running_loop().call_later(_PERIOD, self._waive_surplus)

    def _waive_surplus(self) -> None:
        for key, shelf in list(self._shelves.items()):
            for grant in shelf.grants[: shelf.surplus]:
                self.waive(grant.number)
            del shelf.grants[: shelf.surplus]
            shelf.surplus, shelf.declined = len(shelf.grants), False
            if not shelf.grants and not shelf.asked:
                del self._shelves[key]
        self._timer = None
        self._watch()
