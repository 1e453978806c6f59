"""The puts that a relay has open, and each receiver's budget for them."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from tensor_relay.engine.waiting import Signal
from tensor_relay.errors import RelayClosedError, RelayTimeoutError
from tensor_relay.sglang_omni.links import Outlet


class PutOperation:
    """It ends once: when the receiver's stage has answered, or with an error."""

    def __init__(
        self,
        nbytes: int,
        request_id: str,
        receiver: str | None,
        sender: dict[str, str],
        on_ended: Callable[["PutOperation"], None],
    ) -> None:
        # Whoever knows it may fetch the tensor.
        self.key = secrets.token_hex(16)
        self.nbytes = nbytes
        # A copy of the tensor, unless its receiver has taken delivery at once.
        self.data: torch.Tensor | None = None
        # On a GPU, passed once `data` is written.
        self.written: torch.cuda.Event | None = None
        # The links on which it may have arrived.
        self.outlets: set[Outlet] = set()
        self.request_id = request_id
        self.receiver = receiver
        self.metadata: dict[str, Any] = {
            **sender,
            "transfer_info": {"size": self.nbytes, "key": self.key},
        }
        self._on_ended = on_ended
        self._ended = asyncio.Event()
        self._failure: BaseException | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def wait_for_completion(self, timeout: float = 30.0) -> None:
        """A timeout or a cancellation takes the put back."""
        try:
            if not self._ended.is_set():
                async with asyncio.timeout(timeout):
                    await self._ended.wait()
        except TimeoutError:
            self._expire(timeout)
        except asyncio.CancelledError:
            self._end(RelayClosedError("the put was cancelled"))
            raise
        if self._failure is not None:
            raise self._failure

    def mark_receiver_done(self) -> None:
        self._end(None)

    def mark_receiver_failed(self, exc: BaseException) -> None:
        self._end(exc)

    def expire_after(self, timeout: float) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(timeout, self._expire, timeout)

    def _expire(self, timeout: float) -> None:
        receiver = self.receiver or "its receiver"
        text = f"{receiver} has not taken a put of {self.request_id!r} within {timeout:g} s"
        self._end(RelayTimeoutError(text))

    def _end(self, failure: BaseException | None) -> None:
        if not self._ended.is_set():
            self._ended.set()
            self.data, self._failure = None, failure
            if self._timer is not None:
                self._timer.cancel()
            for outlet in self.outlets:
                outlet.report_ended(self.key)
            self._on_ended(self)


class Puts:
    """Each receiver has a budget of its own, so one that has stalled holds up no other."""

    def __init__(self, budget_bytes: int, timeout: float) -> None:
        self.by_key: dict[str, PutOperation] = {}
        self._budget_bytes = budget_bytes
        self._timeout = timeout
        self._held: Counter[str | None] = Counter()
        self._freed = Signal()
        self._closed = False

    async def add(
        self, nbytes: int, request_id: str, receiver: str | None, sender: dict[str, str]
    ) -> PutOperation:
        if not self._has_room(receiver, nbytes):
            await self._await_room(receiver, nbytes)
        if self._closed:
            raise RelayClosedError("the relay is closed")
        put = PutOperation(nbytes, request_id, receiver, sender, self._remove)
        self.by_key[put.key] = put
        self._held[receiver] += put.nbytes
        return put

    def expire(self, request_id: str) -> None:
        """Gives the puts of a request, and those of its stream chunks, a deadline."""
        chunks = f"{request_id}:stream:"
        for put in self.by_key.values():
            if put.request_id == request_id or put.request_id.startswith(chunks):
                put.expire_after(self._timeout)

    def close(self) -> None:
        self._closed = True
        for put in list(self.by_key.values()):
            put.mark_receiver_failed(RelayClosedError("the relay was closed"))

    def _has_room(self, receiver: str | None, nbytes: int) -> bool:
        held = self._held[receiver]
        return held == 0 or held + nbytes <= self._budget_bytes

    async def _await_room(self, receiver: str | None, nbytes: int) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                while not self._has_room(receiver, nbytes):
                    await self._freed.wait()
        except TimeoutError:
            text = f"{receiver or 'the receiver'} has not taken its earlier puts"
            raise RelayTimeoutError(f"a put timed out after {self._timeout:g} s: {text}") from None

    def _remove(self, put: PutOperation) -> None:
        del self.by_key[put.key]
        self._held[put.receiver] -= put.nbytes
        self._freed.fire()
