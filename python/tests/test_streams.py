import asyncio
import contextlib

import pytest
import torch
from support import ask, echo, jvm_stats, noise, pooled, until

from tensor_relay import PeerCancelledError, RelayClosedError, RelayTimeoutError


async def test_both_directions_end_with_their_attributes(relay):
    stream = ask(relay, "echo")
    tensors = [noise(relay, 10 + n) for n in range(20)]

    async def send():
        await stream.send(tensors, keep_open=True)
        await stream.end({"finish": "stop"})

    sending = asyncio.create_task(send())
    back = [tensor async for tensor in stream]
    await sending
    assert len(back) == 20 and all(map(torch.equal, back, tensors))
    assert await stream.closing_attributes() == {"finish": "stop"}
    with pytest.raises(RelayClosedError, match="ended by this side"):
        await stream.put(tensors[0])


async def test_many_streams_each_get_their_own_data(relay):
    tensors = [torch.full((100,), n, device=relay.device) for n in range(300)]
    replies = await asyncio.gather(*(echo(relay, tensor) for tensor in tensors))
    assert all(torch.equal(r.tensor, t) for r, t in zip(replies, tensors, strict=True))


async def test_a_slow_consumer_holds_back_the_jvms_producer(relay):
    before = (await jvm_stats(relay))["produced"]
    with ask(relay, "count", count=1_000_000) as stream:
        assert [(await stream.receive()).item() for _ in range(10)] == list(range(10))
        await until(lambda: relay.stats().incoming == relay.settings.prefetch)
        await echo(relay, noise(relay, 1))
        assert (await jvm_stats(relay))["produced"] - before <= 10 + relay.settings.prefetch + 1


async def test_a_producer_follows_demand_and_stops_with_its_consumer(relay):
    made, finished = [], []

    async def produce():
        try:
            for n in range(3):
                made.append(n)
                yield pooled(relay, noise(relay, 8))
            await asyncio.Event().wait()
        finally:
            finished.append(True)

    with ask(relay, "hold") as stream:
        sending = asyncio.create_task(stream.send(produce()))
        await until(lambda: made)
        await echo(relay, noise(relay, 1))
        assert made == [0]
        sending.cancel()
        await until(lambda: finished)
    stream = ask(relay, "take", count=3)
    with pytest.raises(PeerCancelledError, match="subscriber cancelled"), stream:
        await stream.send(produce())
    assert finished == [True, True]


async def test_puts_in_a_row_let_other_tasks_run(relay):
    tensor = pooled(relay, noise(relay, 8))
    with ask(relay, "take", count=1 << 30) as stream:
        await stream.put(tensor)
        other = asyncio.create_task(asyncio.sleep(0.01))
        for _ in range(200_000):
            await stream.put(tensor)
            if other.done():
                break
        assert other.done()
        stream.cancel()


async def test_errors_cross_in_both_directions(relay):
    with pytest.raises(PeerCancelledError, match="it broke") as caught:
        await ask(relay, "fail").receive()
    assert caught.value.failed

    def produce():
        yield noise(relay, 1)
        raise KeyError("no more")

    stream = ask(relay, "echo")
    with pytest.raises(KeyError):
        await stream.send(produce())
    with pytest.raises(RelayClosedError, match="has failed: 'no more'"):
        await stream.receive()


async def test_a_put_without_demand_times_out_and_says_why(relay):
    with ask(relay, "hold") as stream:
        await stream.attributes()
        with pytest.raises(RelayTimeoutError, match="rank 0 has not subscribed") as caught:
            await stream.put(noise(relay, 1), timeout=0.05)
        assert not caught.value.may_have_arrived
        relay.cleanup(stream.name)
        with pytest.raises(RelayClosedError, match="cleaned up"):
            await stream.receive()


async def test_a_cancelled_receive_loses_nothing(relay):
    with ask(relay, "count", count=200) as stream:
        seen = []
        while len(seen) < 200:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1e-5):
                    seen.append((await stream.receive()).item())
        assert seen == list(range(200))


@pytest.mark.parametrize("size, in_pool", [(64, False), (1 << 20, False), (1 << 20, True)])
async def test_a_source_overwritten_after_a_cancel_is_never_delivered(relay, size, in_pool):
    source = torch.zeros(size, dtype=torch.int32, device=relay.device)
    source = pooled(relay, source) if in_pool else source
    stream = ask(relay, "echo")
    cancelled = 0

    async def send():
        nonlocal cancelled
        for n in range(80):
            put = asyncio.create_task(stream.put(source.fill_(n), attributes={"n": str(n)}))
            for _ in range(n % 16):
                await asyncio.sleep(0)
            cancelled += n % 5 > 0 and put.cancel()
            if put.cancelling():
                source.fill_(-1)
            await asyncio.wait([put])
        await stream.end()

    sending = asyncio.create_task(send())
    arrived = []
    async for message in stream.messages():
        arrived.append(int(message.attributes["n"]))
        assert (message.tensor == arrived[-1]).all()
    await sending
    assert cancelled and arrived == sorted(arrived) and set(range(0, 80, 5)) <= set(arrived)


async def test_a_source_that_the_jvm_overwrites_after_a_cancel_is_never_delivered(relay):
    arrived = []
    with ask(relay, "race", count=120, size=1 << 19) as stream:
        async for message in stream.messages():
            arrived.append(int(message.attributes["n"]))
            assert (message.tensor == arrived[-1]).all()
    assert set(range(0, 120, 4)) <= set(arrived)


async def test_closing_in_the_middle_of_transfers_leaves_nothing(relay):
    for turns in range(30):
        stream = ask(relay, "echo")
        work = asyncio.gather(
            stream.put(noise(relay, 3 << 20)), stream.receive(), return_exceptions=True
        )
        await stream.attributes()
        for _ in range(turns * 3):
            await asyncio.sleep(0)
        stream.cancel() if turns % 2 else stream.close()
        await work
    tensor = noise(relay, 3 << 20)
    assert torch.equal((await echo(relay, tensor)).tensor, tensor)
