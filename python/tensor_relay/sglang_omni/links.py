"""The two ends of the link between a sender and a receiver, which is a relay of two ranks."""

import asyncio
import logging
import math
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import torch

from tensor_relay.engine.net import Endpoint
from tensor_relay.engine.waiting import Signal
from tensor_relay.errors import PeerLostError, RelayError
from tensor_relay.ranks.relay import Relay, connect
from tensor_relay.ranks.store import StoreServer

_LOG = logging.getLogger("tensor_relay")
_ANY_SIZE = 1 << 48
_LOOPBACK = "127.0.0.1"
# Ended puts are reported together, so that a transfer pays for no second message.
_REPORT_DELAY = 0.1
_KEYS_PER_REPORT = 1000
# Long enough for a receiver to wake and copy, so that the sender need not be woken too.
_SPIN = 1e-3
# On one host a dead stage's socket ends, so silence is only a pause, as for compiling a model.
PEER_TIMEOUT = 365 * 86_400.0


class Invitation(NamedTuple):
    """Where a receiver waits for one sender."""

    port: int
    secret: str


class _End(ABC):
    """It lasts until its link is lost or its task is cancelled. The next get makes another."""

    def __init__(self, device: str, on_ended: Callable[[], object]) -> None:
        self.relay: Relay | None = None
        self._device = device
        self._changed = Signal()
        self._on_ended = on_ended
        self._why_ended: str | None = None
        self.task = asyncio.create_task(self._run())
        # A task that is cancelled before its first step runs none of its code.
        self.task.add_done_callback(lambda _: self._end())

    def check(self) -> None:
        if self._why_ended is not None:
            raise PeerLostError(self._why_ended)

    @abstractmethod
    async def _serve(self) -> None: ...

    async def _connect(self, invitation: Invitation, rank: int) -> Relay:
        self.relay = await connect(
            f"tcp://{_LOOPBACK}:{invitation.port}",
            rank=rank,
            world_size=2,
            host_store=False,
            run_id="",
            secret=invitation.secret,
            transport="auto" if self._device == "cpu" else "cuda-ipc",
            device=self._device,
            prefetch=16,
            max_message_bytes=_ANY_SIZE,
            close_timeout=0,
            peer_timeout=PEER_TIMEOUT,
            spin=_SPIN,
        )
        self._changed.fire()
        return self.relay

    async def _run(self) -> None:
        try:
            await self._serve()
        except (RelayError, OSError, ValueError) as error:
            self._end(str(error))
            if self.relay is None:
                _LOG.warning("Cannot link two stages on %s: %s", self._device, error)
        finally:
            self._end()
            if self.relay is not None:
                await self.relay.close()

    def _end(self, why: str = "the link was closed") -> None:
        if self._why_ended is None:
            self._why_ended = why
            self._on_ended()
            self._changed.fire()


class Outlet(_End):
    """The sender's end."""

    def __init__(self, invitation: Invitation, device: str, on_ended: Callable[[], object]) -> None:
        self._invitation = invitation
        self._ended_keys: list[str] = []
        super().__init__(device, on_ended)

    async def connected(self) -> None:
        self.check()
        while self.relay is None:
            await self._changed.wait()
            self.check()

    async def push(self, key: str, data: torch.Tensor, timeout: float) -> None:
        """Returns once the receiver has the bytes. Either way, `data` may then change."""
        self.check()
        assert self.relay is not None
        await self.relay.put(data, attributes={"key": key}, timeout=timeout)

    def report_ended(self, key: str) -> None:
        """Has the receiver drop what it still holds of a put."""
        self._ended_keys.append(key)
        self._changed.fire()

    async def _serve(self) -> None:
        relay = await self._connect(self._invitation, rank=1)
        # Nothing comes this way, so receiving only waits for the link's end.
        jobs = [asyncio.create_task(job) for job in (relay.receive(), self._report(relay))]
        try:
            done, _ = await asyncio.wait(jobs, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for job in jobs:
                job.cancel()
            await asyncio.gather(*jobs, return_exceptions=True)

    async def _report(self, relay: Relay) -> None:
        while True:
            while not self._ended_keys:
                await self._changed.wait()
            await asyncio.sleep(_REPORT_DELAY)
            keys, self._ended_keys = self._ended_keys, []
            for at in range(0, len(keys), _KEYS_PER_REPORT):
                report = {"ended": " ".join(keys[at : at + _KEYS_PER_REPORT])}
                await relay.put(report, timeout=math.inf)


class Inlet(_End):
    """The receiver's end. It adds what arrives to `landed`, by key."""

    def __init__(
        self, landed: dict[str, torch.Tensor], device: str, on_ended: Callable[[], object]
    ) -> None:
        # Those that have arrived, taken or not, of puts that have not ended.
        self.keys: set[str] = set()
        self._landed = landed
        self._invitation: Invitation | None = None
        super().__init__(device, on_ended)

    async def invitation(self) -> Invitation:
        while self._invitation is None:
            self.check()
            await self._changed.wait()
        return self._invitation

    async def take(self, key: str) -> torch.Tensor:
        while key not in self._landed:
            self.check()
            await self._changed.wait()
        return self._landed.pop(key)

    async def _serve(self) -> None:
        with closing(StoreServer()) as store:
            await store.listen([Endpoint(socket.AF_INET, (_LOOPBACK, 0))])
            self._invitation = Invitation(store.port, secrets.token_hex(16))
            self._changed.fire()
            relay = await self._connect(self._invitation, rank=0)
            while True:
                await self._receive(relay)

    async def _receive(self, relay: Relay) -> None:
        """A method of its own, so that no variable holds a tensor while the next is awaited."""
        message = await relay.receive_message()
        if message.tensors:
            key = message.attributes["key"]
            self.keys.add(key)
            self._landed[key] = message.tensor
            self._changed.fire()
        else:
            for key in message["ended"].split():
                self.keys.discard(key)
                self._landed.pop(key, None)
