"""The model's own stream writes into a JVM's memory, and goes on whatever becomes of that JVM."""

import asyncio

import pytest
import torch
from conftest import run
from support import Jvm, ask, jvm_is_idle, noise, subscribed, until

from tensor_relay import NativeError, PeerLostError, Rows
from tensor_relay.engine.send.write import WrittenPut

pytestmark = pytest.mark.gpu
# Cycles of a kernel that keeps a stream busy, for a few tenths of a second.
BUSY = 600_000_000
DEVICES = pytest.mark.parametrize("device", ["cpu", "cuda:0"])


@pytest.fixture(scope="module", params=["cpu", "cuda:0"])
def linked(request):
    with Jvm(device=request.param, peer_timeout=600) as jvm:
        relay = run(jvm.connect(device="cuda:0", peer_timeout=600))
        yield relay
        run(relay.close())


@pytest.fixture
def writes(monkeypatch):
    """Grows by one for each write that ends."""
    ended, on_written = [], WrittenPut.on_written
    monkeypatch.setattr(WrittenPut, "on_written", lambda put: (ended.append(0), on_written(put)))
    return ended


async def echoes(relay, count):
    streams = [ask(relay, "echo") for _ in range(count)]
    await subscribed(*streams)
    return streams


def captured(batch):
    """A graph that adds one to the batch, and sends its rows."""
    rows, graph = Rows("cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        rows.capture(batch.add_(1))
    return rows, graph


@pytest.mark.parametrize("width", [3, 8192, 1 << 20])
async def test_a_put_is_copied_behind_the_current_streams_work(relay, writes, width):
    (stream,) = await echoes(relay, 1)
    side = torch.cuda.Stream()
    async with asyncio.timeout(30):
        while len(writes) < 3:
            expected = noise(relay, width)
            torch.cuda.synchronize()
            with torch.cuda.stream(side):
                tensor = torch.zeros_like(expected)
                torch.cuda._sleep(BUSY // 30)
                await stream.put(tensor.copy_(expected))
            assert torch.equal((await stream.receive()).cuda(), expected)
    stream.cancel()


async def test_a_burst_of_puts_of_any_size_and_alignment(relay, writes):
    streams = await echoes(relay, 200)
    async with asyncio.timeout(60):
        while len(writes) < 400:
            whole = noise(relay, 100_000)
            parts = [whole[at : at + 1 + 37 * at] for at in range(199)] + [whole]
            torch.cuda._sleep(BUSY // 30)
            await asyncio.gather(*(s.put(part) for s, part in zip(streams, parts, strict=True)))
            for stream, part in zip(streams, parts, strict=True):
                assert torch.equal((await stream.receive()).cuda(), part)
    for stream in streams:
        stream.cancel()


async def test_a_graph_serves_streams_that_come_and_go(relay, writes):
    batch = torch.arange(4 * 2048, dtype=torch.int32, device="cuda").view(4, 2048) * 1000
    first = batch.cpu()
    rows, graph = captured(batch)
    streams = await echoes(relay, 4)
    for step in range(1, 60, 2):
        graph.replay()
        streams[step % 3].cancel()
        (streams[step % 3],) = await echoes(relay, 1)
        assert await rows.replay(graph, [*streams[:3], None]) == [True, True, True, False]
        for row, stream in enumerate(streams[:3]):
            assert torch.equal((await stream.receive()).cpu(), first[row] + step + 1)
    assert len(writes) > 45
    for stream in streams:
        stream.cancel()


@pytest.mark.parametrize("in_graph", [False, True])
async def test_more_rows_than_one_launch_lists(relay, in_graph):
    batch, stream = noise(relay, 1100, 20), ask(relay, "eager")
    await subscribed(stream)
    rows, graph = captured(batch)
    for _ in range(2):
        sinks = [stream] * 1100
        assert all(await (rows.replay(graph, sinks) if in_graph else rows.send(batch, sinks)))
        assert torch.equal(torch.stack([(await stream.receive()).cuda() for _ in sinks]), batch)
    stream.cancel()


async def test_rows_without_bytes_follow_a_batch_of_more_rows(relay):
    rows, stream = Rows("cuda"), ask(relay, "eager")
    await subscribed(stream)
    for batch in noise(relay, 64, 100), noise(relay, 32, 0):
        sinks = [stream] * len(batch)
        assert all(await rows.send(batch, sinks))
        assert torch.equal(torch.stack([(await stream.receive()).cuda() for _ in sinks]), batch)
    stream.cancel()


async def test_the_wrong_graph_is_named(relay):
    (rows, _), (_, other) = (captured(noise(relay, 1, 64)) for _ in range(2))
    (stream,) = await echoes(relay, 1)
    with pytest.raises(NativeError, match="not the one"):
        await rows.replay(other, [stream])
    assert not stream.is_open


async def test_only_capture_may_be_called_during_a_capture(relay):
    rows, batch = Rows("cuda"), noise(relay, 1, 64)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="capture"):
        rows.send(batch.add_(1), [None])
    with pytest.raises(ValueError, match="capture"):
        rows.capture(batch)


async def written_steadily(rows, graph, streams, writes):
    await subscribed(*streams)
    async with asyncio.timeout(30):
        while len(writes) < 100:
            await rows.replay(graph, streams)


@DEVICES
async def test_the_model_goes_on_when_its_receiver_is_killed_under_a_replay(device, writes):
    batch = torch.zeros(8, 2048, dtype=torch.int32, device="cuda")
    rows, graph = captured(batch)
    with Jvm(device=device) as jvm:
        async with await jvm.connect(device="cuda:0", close_timeout=1) as relay:
            streams = [ask(relay, "drain") for _ in range(8)]
            await written_steadily(rows, graph, streams, writes)
            before = int(batch[0, 0])
            torch.cuda._sleep(5 * BUSY)
            step = rows.replay(graph, streams)
            jvm.process.kill()
            assert await step == [False] * 8
            for _ in range(100):
                assert await rows.replay(graph, streams) == [False] * 8
    graph.replay()
    assert batch.eq(before + 102).all()


@DEVICES
async def test_a_sender_that_was_given_up_writes_late_and_harms_nobody(device, writes):
    batch = torch.zeros(8, 2048, dtype=torch.int32, device="cuda")
    rows, graph = captured(batch)
    with Jvm(device=device, peer_timeout=2) as jvm:
        async with await jvm.connect(device="cuda:0", peer_timeout=2) as relay:
            streams = [ask(relay, "drain") for _ in range(8)]
            await written_steadily(rows, graph, streams, writes)
            torch.cuda._sleep(15 * BUSY)
            step = rows.replay(graph, streams)
            await asyncio.sleep(0)
            # The event loop stands still until the write has run, as in a stopped process.
            torch.cuda.synchronize()
            await step
            await until(lambda: not any(stream.is_open for stream in streams))
            with pytest.raises(PeerLostError):
                await streams[0].end()

            async def has_rejoined():
                try:
                    await jvm_is_idle(relay)
                except PeerLostError:
                    return False
                return True

            await until(has_rejoined)
            (stream,) = await echoes(relay, 1)
            for _ in range(20):
                tensor = noise(relay, 8192)
                await stream.put(tensor)
                assert torch.equal((await stream.receive()).cuda(), tensor)
            stream.cancel()
