"""Deadlines, and many operations at once."""

import asyncio
import contextlib
import random
import time

import numpy as np
import pytest
from support import pair, until, world

from tensor_relay import PeerLostError, RelayTimeoutError
from tensor_relay.engine import link, waiting

ONE = np.ones(1)


@pytest.mark.parametrize("named", [False, True])
async def test_a_deadline_on_one_step_of_an_iteration_loses_nothing(named):
    async with pair() as (client, server):
        sender = client.stream(1, "a") if named else client
        messages = (server.stream(0, "a") if named else server).messages()
        for n in range(20):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(messages), 1e-4)
            put, seen = asyncio.create_task(sender.put(np.array(n))), []
            while not seen:
                with contextlib.suppress(TimeoutError):
                    seen.append(await asyncio.wait_for(anext(messages), 1e-5))
            await put
            assert seen[0].tensor == n


async def test_a_deadline_counts_the_time_that_a_put_spins():
    async with pair(spin=5) as (client, server):
        receiving = asyncio.create_task(server.receive())
        await until(lambda: client._links[1].outbox.limit)
        started = time.monotonic()
        # The receiver shares this thread, so it cannot answer while the put spins.
        with contextlib.suppress(RelayTimeoutError):
            await client.put(ONE, timeout=0.1)
        assert 0.1 <= time.monotonic() - started < 2.5
        receiving.cancel()


@pytest.mark.parametrize("named", [False, True])
async def test_a_message_wakes_one_of_many_receivers(named, monkeypatch):
    wait, waits = waiting.Signal.wait, []
    monkeypatch.setattr(waiting.Signal, "wait", lambda self: waits.append(1) or wait(self))
    async with pair(spin=0) as (client, server):
        sender = client.stream(1, "a") if named else client
        receiver = server.stream(0, "a") if named else server
        tasks = [asyncio.create_task(receiver.receive()) for _ in range(300)]
        await asyncio.sleep(0)
        for task in tasks[::3]:
            task.cancel()
        del tasks[::3]
        for n in range(200):
            await sender.put(np.array(n))
        assert await asyncio.gather(*tasks) == list(range(200))
        assert len(waits) < 1000


async def test_cancelling_queued_puts_in_any_order_takes_linear_time():
    async with pair() as (client, server):
        started = time.thread_time()
        puts = [asyncio.create_task(client.put(ONE)) for _ in range(30_000)]
        await until(lambda: client.stats().outgoing == len(puts))
        queuing = time.thread_time() - started
        random.Random(1).shuffle(puts)
        started = time.thread_time()
        for put in puts:
            put.cancel()
        assert time.thread_time() - started < 2 * queuing
        await asyncio.wait(puts)
        assert (await asyncio.gather(client.put(np.array(7)), server.receive()))[1] == 7


async def test_a_burst_of_streams_waits_for_room(monkeypatch):
    monkeypatch.setattr(link, "_MAX_BACKLOG_BYTES", 1 << 20)
    async with pair(transport="shm") as (client, server):
        serving = asyncio.create_task(server.serve(lambda stream: stream.attributes()))
        streams = [client.stream(1, str(n), {"prompt": "x" * 60_000}) for n in range(200)]
        assert await asyncio.gather(*(s.closing_attributes() for s in streams)) == [{}] * 200
    await serving


async def test_a_peer_that_reads_none_of_a_backlog_is_lost(monkeypatch):
    monkeypatch.setattr(link, "_MAX_BACKLOG_BYTES", 1000)
    async with pair(peer_timeout=lambda rank: [0.5, 600][rank]) as (client, server):
        monkeypatch.setattr(client._links[1]._pipe, "write", lambda _: 0)
        stream = client.stream(1, "a", {"prompt": "x" * 2000})
        with pytest.raises(PeerLostError, match="has not read its frames"):
            for _ in range(500):
                server.stream(0, "alive").cancel()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stream.receive(), 0.02)


def test_a_relay_names_the_event_loop_that_it_belongs_to():
    async def misuse():
        for call in (lambda: client.put(ONE), client.receive, stream.receive, client.close):
            with pytest.raises(RuntimeError, match="event loop that connected it"):
                await asyncio.wait_for(call(), 1)
        with pytest.raises(RuntimeError, match="event loop that connected it"):
            client.stream(1, "b")

    async def open_stream():
        return client.stream(1, "a")

    with asyncio.Runner() as first:
        client, _ = first.run(world(2, transport="tcp"))
        stream = first.run(open_stream())
        asyncio.run(misuse())
    asyncio.run(misuse())
