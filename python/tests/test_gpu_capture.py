"""Transfers beside CUDA graph captures, and on the per-thread default stream."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import run
from support import Jvm, echo, pooled, until

pytestmark = pytest.mark.gpu
# Cycles of a kernel that keeps a stream busy, for a few tenths of a second.
BUSY = 600_000_000


@pytest.fixture(scope="module", params=["cuda-ipc", "shm"])
def relay(request):
    with Jvm(transport=request.param, device="cuda:0", peer_timeout=600) as jvm:
        relay = run(jvm.connect(transport=request.param, device="cuda:0", peer_timeout=600))
        yield relay
        run(relay.close())


@contextlib.asynccontextmanager
async def captures(hold):
    """Another thread captures graphs in PyTorch's default mode, each for `hold` seconds."""
    stop, captured = threading.Event(), []
    counter = torch.zeros(1, device="cuda")

    def capture():
        while not stop.is_set():
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                counter.add_(1)
                captured.append(True)
                stop.wait(hold)
            graph.replay()
            torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as thread:
        capturing = thread.submit(capture)
        try:
            await until(lambda: captured or capturing.done())
            yield captured
        finally:
            stop.set()
        capturing.result()
    assert counter.item() == len(captured)


@pytest.mark.parametrize("hold", [0.002, 60], ids=["again-and-again", "throughout"])
@pytest.mark.parametrize("on_side_stream", [False, True])
async def test_transfers_and_captures_all_succeed(relay, hold, on_side_stream):
    sources = [torch.full((64, 1000 * (n + 1)), n, device="cuda") for n in range(20)]
    # These load the kernels that the transfers use.
    pooled(relay, sources[0].T.contiguous())
    await echo(relay, sources[0], "pages", pages="3,1")
    stream = torch.cuda.Stream(priority=-1) if on_side_stream else torch.cuda.default_stream()
    torch.cuda.synchronize()
    replies, rounds = [], 0
    async with captures(hold) as captured:
        with torch.cuda.stream(stream):
            while rounds < 2 or (hold < 1 and len(captured) < 20):
                rounds += 1
                for source in sources:
                    for sent in (source, source.T, pooled(relay, source)):
                        replies.append((sent, (await echo(relay, sent)).tensor))
                    pages = await echo(relay, source, "pages", pages="3,1")
                    replies.append((source[:2], pages.tensor))
                    del replies[80:]
                # Frees slabs, as an idle relay does.
                for _ in range(2):
                    relay._memory.gpu.pool.shrink()
    assert len(replies) == 80 and all(torch.equal(sent, back) for sent, back in replies)


async def test_a_put_on_a_stream_that_is_capturing_is_refused(relay):
    tensor, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor.add_(1)
        with pytest.raises(ValueError, match="cannot be part of the CUDA graph"):
            relay.put(tensor)
    graph.replay()
    assert (await echo(relay, tensor)).tensor.item() == 1


async def test_a_thread_that_has_not_used_the_gpu_allocates_during_a_capture(relay):
    async with captures(60):
        with ThreadPoolExecutor(1) as thread:
            tensor = thread.submit(relay.empty, 123 << 20, torch.uint8).result()
    assert (await echo(relay, tensor[-3:].fill_(4))).tensor.tolist() == [4] * 3


async def test_the_per_thread_default_stream_is_the_callers_or_refused(relay):
    per_thread = torch.cuda.ExternalStream(2)
    tensor, copy = torch.full((1024,), 1, device="cuda"), torch.full((1024,), 0, device="cuda")
    torch.cuda.synchronize()

    def elsewhere(call):
        def on_its_stream():
            with torch.cuda.stream(per_thread):
                return call()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(on_its_stream).result()

    with pytest.raises(ValueError, match="per-thread default stream of another thread"):
        elsewhere(lambda: relay.put(tensor))
    with torch.cuda.stream(per_thread):
        address = relay.empty(8, torch.uint8).data_ptr()
        assert elsewhere(lambda: relay.empty(8, torch.uint8).data_ptr()) != address
        torch.cuda._sleep(BUSY)
        put = asyncio.create_task(relay.put(tensor.fill_(2)))
        received = [await relay.receive()]
        await put
        torch.cuda._sleep(BUSY)
        copy.copy_(received[0])
    elsewhere(received.clear)
    with torch.cuda.stream(torch.cuda.Stream()):
        threes = torch.full((1024,), 3, device="cuda")
        for _ in range(3):
            await relay.put(threes)
            await relay.receive()
    torch.cuda.synchronize()
    assert copy.tolist() == [2] * 1024
