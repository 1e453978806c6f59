"""Chooses the pipe and the routes to one peer by trying them, and checks the new link."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable

import numpy as np

from . import wire
from .errors import NativeError, ProtocolError
from .handshake import Fields, Greeting
from .link import Link, Wiring
from .memory import Memory
from .pipes import LANE_BYTES, Lane, RingPipe, SocketPipe
from .routes import STAGING_SLOTS, MappedRoute, Route
from .span import Slab, Span
from .stream import Stream

_PROBE_BYTES = 32
_WARM_UP_BYTES = 2 * wire.INLINE_BYTES


class _UnavailableError(Exception):
    """A step did not work on one side or both. Both sides get the same one."""


class Negotiation:
    """What a failed trial made is freed as its references go."""

    def __init__(self, memory: Memory, greeting: Greeting) -> None:
        self._memory = memory
        self._greeting = greeting
        self._lanes: tuple[Lane, Lane] | None = None

    async def run(self) -> Wiring:
        greeting = self._greeting
        try:
            routes = await self._choose(greeting.transport)
            await self._step(dict)
        except _UnavailableError as error:
            raise NativeError(
                f"transport {greeting.transport} cannot link rank {greeting.own.rank} "
                f"and rank {greeting.peer.rank}: {error}"
            ) from None
        connection = greeting.conversation.socket
        pipe = RingPipe(connection, *self._lanes) if self._lanes else SocketPipe(connection)
        return Wiring(pipe, routes, self._lanes)

    async def _choose(self, transport: str) -> list[Route]:
        if transport == "tcp":
            return [Route(self._memory)]
        if transport == "shm":
            return [await self._shm()]
        if transport != "auto":
            with contextlib.suppress(_UnavailableError):
                await self._share_lanes()
            return [await self._device(transport, 0)]
        routes = [Route(self._memory)]
        with contextlib.suppress(_UnavailableError):
            routes = [await self._shm()]
        with contextlib.suppress(_UnavailableError):
            theirs = await self._step(self._device_transports)
            if "cuda-ipc" in theirs.get("transports", "").split(","):
                routes.append(await self._device("cuda-ipc", 1))
        return routes

    async def _step(self, own_part: Callable[[], Fields]) -> Fields:
        """Tells the peer how this side's part went, and returns what the peer's gave."""
        try:
            own = own_part()
        except NativeError as error:
            own = {"problem": wire.printable(str(error))}
        await self._greeting.conversation.say(own)
        theirs = await self._greeting.conversation.hear()
        said = {self._greeting.own.rank: own, self._greeting.peer.rank: theirs}
        for rank in sorted(said):
            if "problem" in said[rank]:
                raise _UnavailableError(f"on rank {rank}, {wire.printable(said[rank]['problem'])}")
        return theirs

    def _device_transports(self) -> Fields:
        self._memory.require_gpu()
        return {"transports": "cuda-ipc"}

    async def _shm(self) -> Route:
        staging: list[Slab] = []

        def make_slots() -> Fields:
            staging.append(self._memory.shared().allocate(STAGING_SLOTS << 20))
            return {}

        await self._step(make_slots)
        await self._share_lanes()
        return MappedRoute(self._memory, 0, staging[0])

    async def _share_lanes(self) -> None:
        lanes: list[Lane] = []

        def make() -> Fields:
            slab = self._memory.shared().allocate(LANE_BYTES)
            lanes.append(Lane(slab))
            lanes[0].salt = self._greeting.own.salt
            return {"lane": slab.handle.decode()}

        def map_theirs() -> Fields:
            lanes.append(
                Lane(self._memory.shared().open(peer.get("lane", "").encode(), LANE_BYTES))
            )
            if lanes[1].salt != self._greeting.peer.salt:
                raise NativeError("the peer's shared memory holds something else")
            return {}

        peer = await self._step(make)
        await self._step(map_theirs)
        self._lanes = lanes[0], lanes[1]

    async def _device(self, transport: str, index: int) -> Route:
        memory = self._memory
        staging: list[Slab] = []

        def make_slots() -> Fields:
            if transport != "cuda-ipc":
                raise NativeError(f"a Python peer has no transport {transport}")
            staging.append(memory.require_gpu().driver.allocate(STAGING_SLOTS * (4 << 20)))
            return {}

        def write_probe() -> Fields:
            probe = secrets.token_bytes(_PROBE_BYTES)
            memory.copy_now(staging[0], Span.of(probe))
            return {"handle": staging[0].handle.hex(), "probe": probe.hex()}

        def read_probe() -> Fields:
            try:
                handle, probe = bytes.fromhex(peer["handle"]), bytes.fromhex(peer["probe"])
            except (KeyError, ValueError):
                raise ProtocolError("its probe is malformed") from None
            if memory.read(memory.require_gpu().driver.open(handle, _PROBE_BYTES)) != probe:
                raise NativeError("the peer's handle opened other memory")
            return {}

        await self._step(make_slots)
        peer = await self._step(write_probe)
        await self._step(read_probe)
        return MappedRoute(memory, index, staging[0])


async def warm_up(link: Link, greeting: Greeting) -> None:
    """Sends a tensor of each kind of memory both ways, and checks every byte."""
    stream = Stream(link.streams.claim("\0warm-up", None))

    def pattern(sender: int, number: int) -> bytes:
        start = (greeting.epoch + 7 * sender + 13 * number) % 251
        return ((start + np.arange(_WARM_UP_BYTES)) % 251).astype(np.uint8).tobytes()

    async def send() -> None:
        for number, device in enumerate(link.memory.device_names()[:2], 1):
            tensor = link.arrays.empty(_WARM_UP_BYTES, np.uint8, device)
            source = Span.of(pattern(greeting.own.rank, number))
            link.memory.copy_now(link.arrays.pack(tensor, None, False).parts[0], source)
            await stream.put(tensor)
        await stream.end()

    async def receive() -> list[bytes]:
        return [link.memory.read(link.arrays.pack(t, None, False).parts[0]) async for t in stream]

    _, received = await asyncio.gather(send(), receive())
    expected = [pattern(greeting.peer.rank, n + 1) for n in range(max(1, len(received)))]
    if received != expected:
        raise NativeError(f"the warm-up from {link.label} arrived with wrong bytes")
