"""The requests of one call."""

import asyncio
from typing import Self

from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.receive.inbox import Inbox
from tensor_relay.errors import MismatchError
from tensor_relay.message import Message
from tensor_relay.service.messages import unpack
from tensor_relay.service.status import Outcome, Status, StatusError


class Requests:
    """Iterate with `async for`, or on a thread with `for`. A call that ends early raises."""

    def __init__(self, inbox: Inbox, single: bool, memory: Memory) -> None:
        self._inbox = inbox
        self._single = single
        self._gpu = memory.gpu
        self._loop = asyncio.get_running_loop()
        self._exhausted = False
        self._failure: Outcome | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        message = await self._next()
        if message is None:
            raise StopAsyncIteration
        return message

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if asyncio._get_running_loop() is self._loop:
            raise TypeError("on the event loop, read requests with `async for`")
        if self._failure is not None:
            raise self._failure.error()
        message = asyncio.run_coroutine_threadsafe(self._next(), self._loop).result()
        if message is None:
            raise StopIteration
        if self._gpu:
            self._gpu.hand_over_all(message.tensors)
        return message

    async def _only(self) -> Message:
        message = await self._next()
        if message is None or await self._next() is not None:
            raise StatusError(Status.INVALID_ARGUMENT, "the route takes exactly one request")
        return message

    def _fail(self, outcome: Outcome) -> None:
        self._failure = outcome
        self._inbox.changed.fire()

    async def _next(self) -> Message | None:
        inbox = self._inbox
        while not self._exhausted:
            if self._failure is not None:
                raise self._failure.error()
            if (message := inbox.take(False)) is not None:
                # Its END comes only a round trip later.
                self._exhausted = self._single
                try:
                    return unpack(message)
                except MismatchError as error:
                    self._failure = Outcome(Status.INVALID_ARGUMENT, str(error))
                    self._exhausted = False
            elif inbox.is_exhausted() and inbox.has_ended_normally():
                if not self._single:
                    return None
                self._failure = Outcome(Status.INVALID_ARGUMENT, "the request is missing")
            else:
                await inbox.changed.wait()
        return None
