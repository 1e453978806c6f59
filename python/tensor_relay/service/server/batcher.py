"""Runs the calls of a unary route in batches."""

import asyncio
import contextvars
import inspect
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.service.messages import Outgoing, pack
from tensor_relay.service.server.handlers import Invocation, is_async, outcome_of
from tensor_relay.service.status import Outcome, Status


@dataclass(eq=False, slots=True)
class _Entry:
    request: object
    invocation: Invocation
    since: float
    # Done early if its caller has left.
    reply: "asyncio.Future[Outgoing | Outcome]"


class Batcher:
    """One batch runs at a time. The next starts when it is full, or its oldest has waited."""

    def __init__(self, route: str, function: Callable[..., Any], size: int, delay: float) -> None:
        self._route = route
        self._function = function
        self._is_async = is_async(function)
        self._size = size
        self._delay = delay
        self._waiting: OrderedDict[_Entry, None] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self.running: asyncio.Task[None] | None = None

    async def submit(self, request: object, invocation: Invocation) -> None:
        reply = asyncio.get_running_loop().create_future()
        entry = _Entry(request, invocation, time.monotonic(), reply)
        self._waiting[entry] = None
        self._start_if_due()
        try:
            result = await entry.reply
        finally:
            self._waiting.pop(entry, None)
        if isinstance(result, Outcome):
            raise result.error()
        await invocation.writer.write(result)

    def _start_if_due(self) -> None:
        if self.running is not None or not self._waiting:
            return
        loop = asyncio.get_running_loop()
        left = next(iter(self._waiting)).since + self._delay - time.monotonic()
        if len(self._waiting) >= self._size or left <= 0:
            # A batch is no one call's, so it inherits no deadline.
            self.running = loop.create_task(self._run_next(), context=contextvars.Context())
        elif self._timer is None:
            self._timer = loop.call_later(left, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._start_if_due()

    async def _run_next(self) -> None:
        batch = list(itertools.islice(self._waiting, self._size))
        for entry in batch:
            del self._waiting[entry]
        try:
            await self._run(batch)
        finally:
            for entry in batch:
                if not entry.reply.done():
                    entry.reply.set_result(Outcome(Status.CANCELLED, "its batch was cancelled"))
            self.running = None
            self._start_if_due()

    async def _run(self, batch: list[_Entry]) -> None:
        batch = [entry for entry in batch if not entry.reply.done()]
        if not batch:
            return
        results: list[Outgoing | Outcome] = []
        try:
            results = await self._call([entry.request for entry in batch], batch[0].invocation)
        except Exception as error:
            if len(batch) == 1:
                results = [outcome_of(error, self._route)]
        if not results:
            # Outside the `except`, whose traceback holds the memory of the failed attempt.
            for entry in batch:
                await self._run([entry])
        for entry, result in zip(batch, results, strict=False):
            if not entry.reply.done():
                entry.reply.set_result(result)

    async def _call(
        self, requests: list[object], invocation: Invocation
    ) -> list[Outgoing | Outcome]:
        finish = partial(self._pack, invocation.arrays, len(requests))

        def on_thread() -> Any:  # noqa: ANN401
            replies = self._function(requests)
            return replies if inspect.isawaitable(replies) else finish(replies)

        if self._is_async:
            result = self._function(requests)
        else:
            result = await invocation.threads.start(on_thread).result()
        return finish(await result) if inspect.isawaitable(result) else list(result)

    def _pack(self, arrays: Arrays, count: int, returned: Any) -> list[Outgoing | Outcome]:  # noqa: ANN401
        replies = list(returned)
        if len(replies) != count:
            raise ValueError(f"a batch of {count} requests got {len(replies)} replies")
        return [self._pack_one(arrays, reply) for reply in replies]

    def _pack_one(self, arrays: Arrays, reply: Any) -> Outgoing | Outcome:  # noqa: ANN401
        if isinstance(reply, Exception):
            return outcome_of(reply, self._route)
        try:
            return pack(arrays, reply)
        except Exception as error:
            return outcome_of(error, self._route)
