"""Waiting for work on a GPU without blocking the event loop."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

# Longer than a model's step, which would otherwise end up to a whole poll late.
EAGER_POLLING = 0.05
LAZY_POLL = 0.001
_POLL_AFTER_ERROR = 0.1


@dataclass(slots=True)
class Fence:
    stream: "torch.cuda.Stream"
    passed: Callable[[], None]
    # None once it has been called.
    failed: Callable[[str], None] | None
    event: "torch.cuda.Event | None" = None

    def has_passed(self) -> bool:
        if self.event is None:
            self.event = self.stream.record_event()
        return bool(self.event.query())


class Fences:
    """Polls events from the event loop.

    An error does not say that the GPU has let go. So a fence that fails is still polled, and what
    its callbacks hold stays allocated until it has passed.
    """

    def __init__(self, relaxed: Callable[[], AbstractContextManager[None]]) -> None:
        self._relaxed = relaxed
        self._loop = asyncio.get_running_loop()
        self._streams: dict[int, deque[Fence]] = {}
        self._changed = 0.0
        self._poller: asyncio.Handle | None = None

    def add(
        self, stream: "torch.cuda.Stream", passed: Callable[[], None], failed: Callable[[str], None]
    ) -> Fence:
        fence = Fence(stream, passed, failed)
        try:
            with self._relaxed():
                fence.event = stream.record_event()
        except RuntimeError:
            pass  # The poll tries again, and reports it.
        self._streams.setdefault(stream.cuda_stream, deque()).append(fence)
        self._changed = self._loop.time()
        if self._poller is not None:
            self._poller.cancel()
        self._poller = self._loop.call_soon(self._poll)
        return fence

    def spin(self, fence: Fence, deadline: float) -> bool:
        """Whether a fence passes by the deadline. Its callbacks still come from a later poll."""
        now = time.monotonic
        try:
            with self._relaxed():
                while not fence.has_passed():
                    if now() >= deadline:
                        return False
        except RuntimeError:
            return False
        return True

    def is_of_this_loop(self) -> bool:
        return self._loop is asyncio.get_running_loop()

    def _poll(self) -> None:
        with self._relaxed():
            errors = sum(not self._advance(fences) for fences in self._streams.values())
        self._streams = {handle: fences for handle, fences in self._streams.items() if fences}
        if not self._streams:
            self._poller = None
        elif errors == len(self._streams):
            self._poller = self._loop.call_later(_POLL_AFTER_ERROR, self._poll)
        elif self._loop.time() - self._changed < EAGER_POLLING:
            self._poller = self._loop.call_soon(self._poll)
        else:
            self._poller = self._loop.call_later(LAZY_POLL, self._poll)

    def _advance(self, fences: deque[Fence]) -> bool:
        """Returns False after an error. Each callback runs alone, so none can keep back another."""
        try:
            while fences and fences[0].has_passed():
                self._loop.call_soon(fences.popleft().passed)
                self._changed = self._loop.time()
        except RuntimeError as error:
            for fence in fences:
                if fence.failed is not None:
                    self._loop.call_soon(fence.failed, str(error))
                    fence.failed = None
            return False
        return True
