"""Waiting for state that callbacks change."""

import asyncio
import os
from collections import OrderedDict
from collections.abc import Callable

from tensor_relay.engine import forks


def is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class LoopGuard:
    """Refuses calls from outside the event loop that serves a relay's sockets."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = os.getpid()

    def check_process(self) -> None:
        if forks.process != self._process:
            raise RuntimeError("this relay belongs to the parent process: connect after the fork")

    def check(self) -> None:
        try:
            # A forked child does not inherit the running loop.
            allowed = asyncio.get_running_loop() is self._loop
        except RuntimeError:
            self.check_process()
            allowed = not self._loop.is_running() and not self._loop.is_closed()
        if not allowed:
            self.check_process()
            state = "has been closed" if self._loop.is_closed() else "is not the caller's"
            raise RuntimeError(
                f"this relay belongs to the event loop that connected it, which {state}: "
                "connect, use and close a relay within one asyncio.run"
            )


class Signal:
    """Wakes everyone who waits, to look again. A cancelled waiter takes nothing with it."""

    # Called in the middle of a change, so it must not make another.
    listener: Callable[[], None] | None = None

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], None] = {}

    async def wait(self) -> None:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        try:
            await waiter
        finally:
            del self._waiters[waiter]

    def fire(self) -> None:
        if self.listener is not None:
            self.listener()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)


class FifoLock:
    """As `asyncio.Lock`, except that cancelling one of many waiters takes constant time.

    Receivers wait behind one, so that a message wakes only the first of them.
    """

    def __init__(self) -> None:
        self.locked = False
        self._waiters: OrderedDict[asyncio.Future[None], None] = OrderedDict()

    async def __aenter__(self) -> None:
        if not self.locked:
            self.locked = True
            return
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = None
        try:
            await waiter
        except BaseException:
            self._waiters.pop(waiter, None)
            if waiter.done() and not waiter.cancelled():
                self._release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._release()

    def _release(self) -> None:
        while self._waiters:
            waiter, _ = self._waiters.popitem(last=False)
            if not waiter.done():
                waiter.set_result(None)
                return
        self.locked = False
