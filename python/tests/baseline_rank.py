"""A rank of bin/check-old-peer. Rank 0 sends everything back, as `tensor-relay echo` does."""

import asyncio
import contextlib
import sys

import numpy as np

import tensor_relay

# One of each path: in the offer, in one chunk, and in several.
SIZES = (3, 100_000, 3_000_000)


async def send_back(stream: tensor_relay.Stream) -> None:
    await stream.send(stream.messages())


async def echo(relay: tensor_relay.Relay) -> None:
    serving = asyncio.create_task(relay.serve(send_back))
    with contextlib.suppress(tensor_relay.RelayClosedError):
        async for message in relay.messages():
            await relay.put(message)
    serving.cancel()


async def ask(relay: tensor_relay.Relay) -> None:
    arrays = [np.random.default_rng(size).integers(1 << 31, size=size) for size in SIZES]
    for array in arrays:
        await relay.put(array)
        np.testing.assert_array_equal(await relay.receive(), array, strict=True)
    with relay.stream(0, "request") as stream:
        sending = asyncio.create_task(stream.send(arrays))
        replies = [reply async for reply in stream]
        await sending
    for reply, array in zip(replies, arrays, strict=True):
        np.testing.assert_array_equal(reply, array, strict=True)


async def main(rank: int, transport: str, rendezvous: str) -> None:
    async with await tensor_relay.connect(
        rendezvous, rank=rank, world_size=2, transport=transport, arrays="numpy"
    ) as relay:
        await (ask(relay) if rank else echo(relay))


asyncio.run(main(int(sys.argv[1]), *sys.argv[2:]))
