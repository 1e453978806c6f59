"""Frees, unmappings and unpinnings of a GPU, which run on threads of their own.

Each waits for all the GPU's work, which may take long or wait for the event loop. Meanwhile the
driver blocks every copy and launch of the process.
"""

import asyncio
import os
import sys
import threading
from collections.abc import Callable

_POLL = 0.001

# An event for each that has not ended.
running: set[threading.Event] = set()
os.register_at_fork(after_in_child=running.clear)


def start(free: Callable[[], object]) -> None:
    if sys.is_finalizing():
        free()  # Python 3.11 would wait for ever for a new thread to start.
        return
    ended = threading.Event()

    def run() -> None:
        try:
            free()
        finally:
            running.discard(ended)
            ended.set()

    running.add(ended)
    try:
        threading.Thread(target=run, name="tensor-relay-free").start()
    except RuntimeError:
        run()  # No thread can be had.


def wait() -> None:
    """Blocks until those that are running now have ended."""
    for ended in running.copy():
        ended.wait()


async def finished() -> None:
    """As `wait`, for the event loop."""
    ended = asyncio.Event()
    after(ended.set)
    await ended.wait()


def after(callback: Callable[[], None]) -> None:
    """Calls back on this event loop once those that are running now have ended, or at once."""
    _look(running.copy(), callback)


def _look(awaited: set[threading.Event], callback: Callable[[], None]) -> None:
    # A closure that named itself would be a cycle, and keep the callback's memory mapped.
    if all(ended.is_set() for ended in awaited):
        callback()
    else:
        asyncio.get_running_loop().call_later(_POLL, _look, awaited, callback)
