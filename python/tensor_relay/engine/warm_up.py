"""Checks a new link before anything relies on it."""

import asyncio

import numpy as np

from tensor_relay.engine import wire
from tensor_relay.engine.handle import Stream
from tensor_relay.engine.link import Link
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Span
from tensor_relay.errors import NativeError

_WARM_UP_BYTES = 2 * wire.INLINE_BYTES


async def warm_up(link: Link, memory: Memory, own_id: int) -> None:
    """Sends a tensor of each kind of memory both ways, and checks every byte."""
    stream = Stream(link, link.streams.claim("\0warm-up", None))

    def pattern(sender: int, number: int) -> bytes:
        start = (link.peer.epoch + 7 * sender + 13 * number) % 251
        return ((start + np.arange(_WARM_UP_BYTES)) % 251).astype(np.uint8).tobytes()

    async def send() -> None:
        for number, device in enumerate(memory.device_names()[:2], 1):
            tensor = link.arrays.empty(_WARM_UP_BYTES, np.uint8, device)
            source = Span.of(pattern(own_id, number))
            memory.copy_now(link.arrays.pack(tensor, None, False).parts[0], source)
            await stream.put(tensor)
        await stream.end()

    async def receive() -> list[bytes]:
        return [memory.read(link.arrays.pack(t, None, False).parts[0]) async for t in stream]

    _, received = await asyncio.gather(send(), receive())
    expected = [pattern(link.peer.id, n + 1) for n in range(max(1, len(received)))]
    if received != expected:
        raise NativeError(f"the warm-up from {link.peer.label} arrived with wrong bytes")
