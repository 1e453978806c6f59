"""A route's handler, its limits and its meters."""

import inspect
import math
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

from tensor_relay.service.protocol import check_route
from tensor_relay.service.server.batcher import Batcher
from tensor_relay.service.server.handlers import Invocation, is_async, run_on_loop, run_on_thread
from tensor_relay.service.status import Status


class RouteStats(NamedTuple):
    running: int
    queued: int
    # The calls that have ended or were refused, by status.
    ended: dict[Status, int]


class Route:
    def __init__(
        self,
        name: str,
        handler: Callable[..., Any],
        max_calls: int | None,
        queue: int,
        stream_requests: bool,
        batch_size: int | None,
        batch_delay: float,
    ) -> None:
        check_route(name)
        on_loop = is_async(handler)
        if max_calls is None:
            # Room for the next batch to fill while one runs.
            max_calls = max(4096 if on_loop else 64, 2 * (batch_size or 0))
        yields = inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler)
        rules = {
            "a handler must be callable": callable(handler),
            "max_calls must be at least 1": max_calls >= 1,
            "queue must not be negative": queue >= 0,
            "batch_size must be from 1 to max_calls": batch_size is None
            or 1 <= batch_size <= max_calls,
            "batch_delay must be finite, and not negative": 0 <= batch_delay < math.inf,
            "only a unary route can batch": batch_size is None or not (stream_requests or yields),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"route {name!r}: {rule}")
        self.name = name
        self.stream_requests = stream_requests
        self.batcher = Batcher(name, handler, batch_size, batch_delay) if batch_size else None
        self.run: Callable[[object, Invocation], Awaitable[None]] = (
            self.batcher.submit
            if self.batcher
            else partial(run_on_loop if on_loop else run_on_thread, handler)
        )
        self.ended: Counter[Status] = Counter()
        self._max_calls = max_calls
        self._max_queued = queue
        self._running = 0
        # What starts each queued call, and returns whether that still wanted its slot.
        self._queued: OrderedDict[Callable[[], bool], None] = OrderedDict()

    def admit(self, start: Callable[[], bool]) -> bool:
        """Starts or queues a call, or returns False if the route is full."""
        if self._running < self._max_calls:
            self._running += start()
        elif len(self._queued) < self._max_queued:
            self._queued[start] = None
        else:
            return False
        return True

    def leave_queue(self, start: Callable[[], bool]) -> None:
        self._queued.pop(start, None)

    def release(self) -> None:
        """Frees the slot of a handler that has returned."""
        self._running -= 1
        while self._queued and self._running < self._max_calls:
            self._running += self._queued.popitem(last=False)[0]()

    def describe_limit(self) -> str:
        return f"the route is running {self._max_calls} calls, with {self._max_queued} queued"

    def stats(self) -> RouteStats:
        return RouteStats(self._running, len(self._queued), dict(self.ended))
