"""Writes into a JVM's grants, by a stand-in for a GPU whose work can be held back."""

import asyncio
from types import SimpleNamespace

import pytest
import torch
from conftest import run
from late_gpu import LateGpu
from services import fails, serving
from support import Jvm, ask, jvm_is_idle, noise, subscribed, until

from tensor_relay import NativeError, RelayError, RelayTimeoutError, Stats, Status
from tensor_relay.engine.memory.row_kernel import RowKernel


@pytest.fixture(scope="module")
def linked():
    with Jvm(transport="shm", peer_timeout=600) as jvm:
        relay = run(jvm.connect(transport="shm", peer_timeout=600))
        yield relay
        run(relay.close())


def grants(relay):
    return sum(len(shelf.grants) for shelf in relay._links[0].sender.stock._shelves.values())


async def warm_stream(relay, width, count=2):
    """An echo, and grants for that many puts."""
    stream = ask(relay, "eager")
    await subscribed(stream)
    stock = relay._links[0].sender.stock
    before = grants(relay)
    for grant in [stock.take(width, False) for _ in range(count)]:
        if grant is not None:
            stock.waive(grant.number)
            before -= 1
    stock.ask()
    await until(lambda: grants(relay) >= before + count)
    return stream


async def test_a_put_is_copied_in_stream_order_and_keeps_its_place(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    stream = await warm_stream(relay, 5000)
    tensors = [torch.zeros(width, dtype=torch.uint8) for width in (5000, 50_000, 5000)]
    gpu.held = True
    puts = []
    for value, tensor in enumerate(tensors, 1):
        gpu.queue(lambda tensor=tensor, value=value: tensor.fill_(value))
        puts.append(asyncio.create_task(stream.put(tensor)))
        await asyncio.sleep(0)
    gpu.held = False

    assert [set((await stream.receive()).tolist()) for _ in puts] == [{1}, {2}, {3}]
    await asyncio.gather(*puts)
    assert gpu.writes == 2
    stream.cancel()


async def test_a_burst_shares_a_launch_from_which_a_put_can_be_cancelled(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    stream = await warm_stream(relay, 9000, count=5)
    tensors = [noise(relay, 9000 + extra) for extra in range(5)]
    gpu.held = True
    puts = [asyncio.create_task(stream.put(tensor)) for tensor in tensors]
    await asyncio.sleep(0)
    puts.pop(2).cancel()
    del tensors[2]
    await until(lambda: gpu.launches)
    gpu.held = False

    for tensor in tensors:
        assert torch.equal(await stream.receive(), tensor)
    await asyncio.gather(*puts)
    assert (gpu.launches, gpu.writes) == (1, 4)
    stream.cancel()


async def test_a_put_that_times_out_under_its_write_has_not_arrived(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    stream = await warm_stream(relay, 100)
    gpu.held = True
    with pytest.raises(RelayTimeoutError, match="the GPU has not written it") as caught:
        await stream.put(noise(relay, 100), timeout=0.05)
    assert not caught.value.may_have_arrived
    assert relay.stats().outgoing == 1

    second = noise(relay, 100)
    put = asyncio.create_task(stream.put(second))
    await asyncio.sleep(0)
    gpu.held = False
    assert torch.equal(await stream.receive(), second)
    await put
    assert gpu.writes == 2
    stream.cancel()


async def test_a_cancel_between_a_replay_and_its_end_stops_only_that_row(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    rows, batch = gpu.rows(), noise(relay, 2, 300)
    rows.capture(batch)
    doomed, live = await warm_stream(relay, 300), await warm_stream(relay, 300)
    gpu.held = True
    gpu.graph.replay()
    gpu.queue(lambda: batch.add_(1))
    step = rows.replay(gpu.graph, [doomed, live])
    doomed.cancel()
    gpu.held = False

    assert await step == [False, True]
    assert torch.equal(await live.receive(), batch[1])
    live.cancel()


async def test_rows_come_to_be_written_into_grants_while_steps_overlap(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    rows, stream = gpu.rows(), ask(relay, "drain")
    await subscribed(stream)
    step = rows.send(noise(relay, 4, 20_000), [stream] * 4)
    async with asyncio.timeout(20):
        while not all(type(put).__name__ == "WrittenPut" for put in step._puts):
            await until(lambda: stream.has_room)
            gpu.held = True
            step, earlier = rows.send(noise(relay, 4, 20_000), [stream] * 4), step
            gpu.held = False
            assert all(await earlier)
    await stream.end()
    stream.close()
    await until(lambda: grants(relay) == 0)


async def test_the_wrong_graph_delivers_nothing(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    rows = gpu.rows()
    rows.capture(noise(relay, 2, 300))
    written, spare = await warm_stream(relay, 300), await warm_stream(relay, 300)
    spare._state.outbox.interest = 1

    with pytest.raises(NativeError, match="not the one in which these rows were captured"):
        await rows.replay(SimpleNamespace(replay=lambda: None), [written, spare])
    for stream in (written, spare):
        with pytest.raises(RelayError):
            await stream.receive()
    await until(lambda: relay.stats() == Stats())
    await jvm_is_idle(relay)


@pytest.mark.parametrize("as_row", [False, True])
async def test_a_lost_link_says_that_it_has_let_go_only_after_its_writes(monkeypatch, as_row):
    with Jvm(transport="shm", peer_timeout=600) as jvm:
        async with await jvm.connect(transport="shm", peer_timeout=600) as relay:
            gpu, link = LateGpu(relay, monkeypatch), relay._links[0]
            stream = await warm_stream(relay, 300)
            gpu.held = True
            batch = noise(relay, 1, 300)
            sent = gpu.rows().send(batch, [stream]) if as_row else stream.put(batch)
            waiting = asyncio.ensure_future(sent)
            await until(lambda: link.sender.offers)
            link.lose("it was cut off")
            await until(lambda: link.ended.is_set() or link._pipe.has_ended())
            # The end of this side's output lets the receiver free its grants.
            ended_early = link._output_ended
            gpu.held = False

            await link.ended.wait()
            await asyncio.gather(waiting, return_exceptions=True)
            assert not ended_early


async def test_a_put_is_not_copied_by_a_stream_that_has_begun_to_capture(relay, monkeypatch):
    gpu = LateGpu(relay, monkeypatch)
    stream = await warm_stream(relay, 700)
    put = stream.put(noise(relay, 700))
    monkeypatch.setattr(gpu, "is_capturing", lambda _: True)
    with pytest.raises(NativeError, match="began to capture"):
        await put
    assert gpu.writes == 0
    stream.cancel()


async def test_a_call_offers_no_row_behind_one_that_was_lost(monkeypatch):
    async with serving() as (server, client):
        calls = asyncio.Queue()

        @server.route("rows")
        async def wait(request, call):
            calls.put_nowait(call)
            await asyncio.Event().wait()

        reply = asyncio.ensure_future(anext(client.stream("rows", {})))
        call = await calls.get()
        await subscribed(call)
        link = call._link
        gpu = LateGpu(SimpleNamespace(_links={0: link}, _memory=link.arrays._memory), monkeypatch)
        rows = gpu.rows()
        rows.capture(torch.ones(1, 8))
        gpu.held = True
        rows.replay(SimpleNamespace(replay=lambda: None), [call])
        rows.replay(gpu.graph, [call])
        gpu.held = False

        with fails(Status.INTERNAL):
            await reply
        assert call._state.outbox.offers == 0


def test_rows_without_bytes_are_not_launched_as_a_list_of_copies():
    launches = []
    kernel = object.__new__(RowKernel)
    kernel._kernels = SimpleNamespace(write_rows=lambda *given: launches.append(given[2]))
    kernel.launch(torch.zeros(32, 0), [0] * 32, SimpleNamespace(address=8), 0)
    # With a batch of 0, the kernel takes three words for each row, which earlier launches left.
    assert [words[0] != 0 for words in launches] == [True]
