"""Talks to `tensor-relay echo`."""

import asyncio

import torch

import tensor_relay


async def main() -> None:
    async with await tensor_relay.connect("tcp://127.0.0.1:29500", rank=1, world_size=2) as relay:
        print(await relay.put(torch.arange(4, device=relay.device)))
        print(await relay.receive())

        with relay.stream(0, "request-42", {"model": "small"}) as stream:
            steps = (torch.full((2,), step, device=relay.device) for step in range(3))
            sending = asyncio.create_task(stream.send(steps))
            async for tensor in stream:
                print(tensor)
            await sending


asyncio.run(main())
