"""The Python peer of bin/check-rdma, which sends back what it gets."""

import asyncio
import sys

import tensor_relay


async def main(rendezvous):
    relay = await tensor_relay.connect(
        rendezvous,
        rank=1,
        world_size=2,
        arrays="numpy",
        trusted_network=True,
        timeout=300,
        peer_timeout=300,
    )
    while True:
        await relay.put(await relay.receive())


asyncio.run(main(sys.argv[1]))
