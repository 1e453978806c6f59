"""A put sends the values that a tensor stands for, or refuses it."""

import asyncio
import gc

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed as dist
from support import echo, noise, pair, until
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.multiprocessing.reductions import StorageWeakRef

from tensor_relay import Message, MismatchError, NativeError


@pytest.mark.parametrize("width", [16, 512], ids=["inline", "chunked"])
async def test_a_put_holds_the_storage_of_a_parameter_that_is_rebound(width):
    async with pair() as (client, server):
        model = torch.nn.Linear(width, width, bias=False)
        model.weight.data.fill_(1)
        storage = StorageWeakRef(model.weight.untyped_storage())
        put = asyncio.create_task(client.put(model.weight))
        await until(lambda: client.stats().outgoing)
        model.half()
        assert not storage.expired()
        assert torch.equal(await server.receive(), torch.ones(width, width))
        await put


@pytest.mark.parametrize("size", [16, 1 << 18], ids=["inline", "chunked"])
async def test_a_put_fails_if_its_storage_is_freed_in_place(size):
    async with pair() as (client, server):
        weight = torch.ones(size)
        put = asyncio.create_task(client.put(weight))
        await until(lambda: client.stats().outgoing)
        weight.untyped_storage().resize_(0)
        receiving = asyncio.create_task(server.receive())
        with pytest.raises(NativeError, match="storage was resized"):
            await put
        await client.put(torch.tensor(7))
        assert (await receiving).tolist() == 7


async def test_what_is_not_its_bytes_is_refused():
    resharded = torch.ones(4, 4)
    transposed = resharded.T
    resharded.untyped_storage().resize_(0)
    async with pair() as (client, _):
        for payload, text in [
            (np.ones(4, ml_dtypes.float4_e2m1fn), "a byte for each element"),
            (np.ones(4, ml_dtypes.float6_e2m3fn), "a byte for each element"),
            (np.ones(4, ml_dtypes.float6_e3m2fn), "a byte for each element"),
            (np.ma.array([1, 2], mask=[True, False]), r"filled\(\)"),
            (resharded, "storage is empty"),
            (transposed, "storage is empty"),
            (torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), r"unbind\(\)"),
        ]:
            with pytest.raises(TypeError, match=text):
                client.put(payload)
        with pytest.raises(TypeError, match="without memory of its own"):
            torch.vmap(client.put)(torch.ones(2, 2))


async def test_a_dtensor_is_refused_with_the_calls_that_give_its_values(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        sharded = distribute_tensor(torch.ones(4), init_device_mesh("cpu", (1,)), [Shard(0)])
        weight = torch.nn.Parameter(sharded)
        async with pair() as (client, server):
            with pytest.raises(TypeError, match=r"DTensor.*full_tensor\(\) or to_local\(\)"):
                client.put(weight)
            _, back = await asyncio.gather(client.put(weight.full_tensor()), server.receive())
            assert back.tolist() == [1] * 4
    finally:
        dist.destroy_process_group()


async def test_packed_fp4_goes_there_and_back(relay):
    packed = noise(relay, 3, 16)
    tensor = packed.view(torch.float4_e2m1fn_x2)
    seen = (await echo(relay, tensor, "describe")).attributes["seen"]
    assert seen == f"float4_e2m1fn [3, 32] {relay.device}"
    back = (await echo(relay, tensor)).tensor
    assert back.dtype == tensor.dtype and torch.equal(back.view(torch.uint8), packed)
    assert relay.empty((3, 16), tensor.dtype).view(torch.uint8).shape == (3, 16)


async def test_tensors_that_land_under_inference_mode_can_be_trained_on():
    async with pair() as (client, server):
        with torch.inference_mode():
            await asyncio.gather(server.receive(), *(client.put(torch.ones(2)) for _ in range(4)))
        weight = torch.ones(2, requires_grad=True)
        for _ in range(3):
            (weight * await server.receive()).sum().backward()
        assert weight.grad.tolist() == [3, 3]


async def test_tensors_dropped_in_cycles_are_collected_when_memory_runs_out(monkeypatch):
    empty, made = torch.empty, []

    def with_room_for_six(*arguments, **options):
        if sum(not storage.expired() for storage in made) == 6:
            raise torch.OutOfMemoryError("out of memory")
        tensor = empty(*arguments, **options)
        made.append(StorageWeakRef(tensor.untyped_storage()))
        return tensor

    async with pair() as (client, server):
        monkeypatch.setattr(torch, "empty", with_room_for_six)
        gc.disable()
        try:
            for n in range(10):
                cycle = await asyncio.gather(client.put(torch.tensor(n)), server.receive())
                cycle.append(cycle)
                assert cycle[1] == n
        finally:
            gc.enable()


def test_a_message_is_a_mapping():
    message = Message.of({"input_ids": 1, "labels": 2}, {"step": "7"})
    assert "input_ids" in message and "mask" not in message and len(message) == 3
    expected = {"input_ids": 1, "labels": 2, "step": "7"}
    assert dict(message) == (lambda **inputs: inputs)(**message) == expected
    assert message.get("mask") is None and list(message.values()) == ["7", 1, 2]
    assert Message(attributes={"only": "words"})
    assert message != Message.of({"input_ids": 1, "labels": 2}, {"step": "8"})
    for ambiguous in (Message([1, 2]), Message([1, 2], names=["a", "a"])):
        with pytest.raises(MismatchError, match="would lose tensors"):
            dict(ambiguous)
