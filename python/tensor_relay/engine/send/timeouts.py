"""The timeouts of a link's waiting puts."""

import asyncio
import time
from collections import OrderedDict

from tensor_relay.engine.send.outbox import Outbox
from tensor_relay.engine.send.put import Put


class Timeouts:
    """Puts with the usual timeout expire in the order in which they came, so one timer serves all.

    A timer for each would cost as much as the put. Only one with another timeout gets its own.
    """

    def __init__(self, usual: float, peer: str) -> None:
        self._usual = usual
        self._peer = peer
        self._loop = asyncio.get_running_loop()
        self._in_order: OrderedDict[Put, tuple[float, Outbox]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._others: dict[Put, asyncio.TimerHandle] = {}

    def add(self, put: Put, outbox: Outbox, started: float, timeout: float) -> None:
        if timeout != self._usual:
            left = started + timeout - time.monotonic()
            self._others[put] = self._loop.call_later(left, outbox.expire, put, timeout, self._peer)
            return
        self._in_order[put] = started + timeout, outbox
        if self._timer is None:
            self._timer = self._loop.call_later(started + timeout - time.monotonic(), self._expire)

    def remove(self, put: Put) -> None:
        if self._in_order.pop(put, None) is None and (timer := self._others.pop(put, None)):
            timer.cancel()

    def stop(self) -> None:
        """Once every put has settled, so that the event loop does not hold the link."""
        if self._timer is not None:
            self._timer.cancel()

    def _expire(self) -> None:
        self._timer, now, due = None, time.monotonic(), []
        for put, (deadline, outbox) in self._in_order.items():
            if deadline > now:
                self._timer = self._loop.call_later(deadline - now, self._expire)
                break
            due.append((put, outbox))
        for put, outbox in due:
            del self._in_order[put]
            outbox.expire(put, self._usual, self._peer)
