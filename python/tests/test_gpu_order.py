"""A put waits for torch's current stream, and memory is not reused under its kernels."""

import asyncio

import pytest
import torch
from conftest import run
from support import Jvm, echo, pooled, until

from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.span import Span

pytestmark = pytest.mark.gpu
# Cycles of a kernel that keeps a stream busy, for a few tenths of a second.
BUSY = 600_000_000


@pytest.fixture(scope="module")
def relay():
    with Jvm(transport="cuda-ipc", device="cuda:0", peer_timeout=600) as jvm:
        relay = run(jvm.connect(device="cuda:0", peer_timeout=600))
        yield relay
        run(relay.close())


@pytest.mark.parametrize("in_pool", [False, True])
async def test_a_put_waits_for_the_current_stream_without_blocking(relay, in_pool):
    tensor = torch.full((1024,), 1, device="cuda")
    tensor = pooled(relay, tensor) if in_pool else tensor
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(BUSY)
        put = asyncio.create_task(relay.put(tensor.fill_(2)))
    await asyncio.sleep(0)
    assert not side.query() and not put.done()
    assert (await relay.receive()).tolist() == [2] * 1024
    await put


async def test_a_received_tensor_is_not_reused_under_the_current_streams_kernels(relay):
    ones, twos = (torch.full((1024,), n, device="cuda") for n in (1, 2))
    copy = torch.zeros_like(ones)
    side = torch.cuda.Stream()
    await relay.put(ones)
    with torch.cuda.stream(side):
        received = await relay.receive()
        torch.cuda._sleep(BUSY)
        copy.copy_(received)
    del received
    for _ in range(3):
        await relay.put(twos)
        await relay.receive()
    assert not side.query()
    side.synchronize()
    assert torch.equal(copy, ones)


async def test_pytorch_gets_its_memory_back_once_the_peer_has_unmapped_it(relay):
    size = 300 << 20
    before = torch.cuda.memory_allocated()
    for value in range(3):
        tail = torch.full((size,), value, dtype=torch.uint8, device="cuda")[-5:]
        assert (await echo(relay, tail)).tensor.tolist() == [value] * 5
        del tail
        torch.cuda.empty_cache()
    await until(lambda: torch.cuda.memory_allocated() < before + size)


async def test_memory_that_cannot_be_shared_is_staged(relay):
    torch.cuda.memory._set_allocator_settings("expandable_segments:True")
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.randn(6 << 20, device="cuda")
            assert torch.equal((await echo(relay, tensor)).tensor, tensor)
    finally:
        torch.cuda.memory._set_allocator_settings("expandable_segments:False")


async def test_a_free_that_waits_for_a_kernel_does_not_hold_the_event_loop(relay):
    gpu = relay._memory.gpu
    source, destination = (torch.full((8,), n, dtype=torch.uint8, device="cuda") for n in (1, 2))
    spans = [Span(each.data_ptr(), 8, True, each) for each in (destination, source)]
    slab = gpu.driver.allocate(2 << 20)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10 * BUSY)
    del slab
    copied = asyncio.Event()
    gpu.copy(*spans, copied.set, pytest.fail)
    assert frees.running and not side.query()
    await copied.wait()
    assert destination.tolist() == [1] * 8
