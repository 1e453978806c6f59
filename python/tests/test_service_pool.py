"""Balancing, failing over, readiness and draining."""

import asyncio
import contextlib
import hashlib
import random
import socket
from collections import Counter

import numpy as np
import pytest
from services import HOST, address_of, collect, dead_address, fails, is_idle, new_client, new_server
from support import until

from tensor_relay import Client, Server, Status, StatusError
from tensor_relay.engine import net
from tensor_relay.engine.wire import Farewell
from tensor_relay.errors import closed


@contextlib.asynccontextmanager
async def servers(names):
    async with asyncio.timeout(20), contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(new_server(id=name)) for name in names]


def add_gated(server, gate, **limits):
    @server.route("gated", stream_requests=True, **limits)
    async def gated(requests, call):
        count = len(await collect(requests))
        await gate.wait()
        return {"id": server.id, "count": count}


def running(server):
    return server.stats().routes["gated"].running


async def who(client, **options):
    return (await client.call("who", **options))["id"]


async def test_ties_go_round_and_a_busy_server_is_passed_over():
    gate = asyncio.Event()
    async with servers("abc") as pool, new_client(*pool, dead_address()) as client:
        assert Counter([await who(client) for _ in range(9)]) == dict.fromkeys("abc", 3)
        for server in pool:
            add_gated(server, gate)
        held = asyncio.create_task(client.call("gated"))
        await until(lambda: any(map(running, pool)))
        others = Counter([await who(client) for _ in range(8)])
        gate.set()
        assert (await held)["id"] not in others and set(others.values()) == {4}


async def test_affinity_follows_the_protocol():
    async with servers("abc") as pool, new_client(*pool) as client:
        for key in map(str, range(20)):
            weights = {s.id: hashlib.sha256(f"{key}\n{address_of(s)}".encode()) for s in pool}
            assert await who(client, affinity=key) == max(
                weights, key=lambda s: weights[s].digest()
            )


async def test_a_refused_call_moves_with_all_its_requests():
    gate = asyncio.Event()
    async with servers("ab") as pool, new_client(*pool) as client:
        for server in pool:
            add_gated(server, gate, max_calls=1, queue=0)
        calls = [
            asyncio.create_task(client.call("gated", iter([{}] * 5), affinity="k")) for _ in "12"
        ]
        await until(lambda: all(map(running, pool)))
        with fails(Status.RESOURCE_EXHAUSTED):
            await client.call("gated")
        gate.set()
        assert {(r["id"], r["count"]) for r in await asyncio.gather(*calls)} == {("a", 5), ("b", 5)}


@pytest.mark.parametrize("farewell", [Farewell.CUT_SHORT, Farewell.BROKEN])
async def test_only_a_farewell_moves_a_call_that_was_not_joined(farewell):
    gate = asyncio.Event()
    async with servers("ab") as pool, new_client(*pool) as client:
        for server in pool:
            add_gated(server, gate, max_calls=1)
        joined, queued = [asyncio.create_task(client.call("gated", affinity="k")) for _ in "12"]
        await until(lambda: any(server.stats().routes["gated"].queued for server in pool))
        (first,) = filter(running, pool)
        for link in first._calls.links.pools:
            link.leave(farewell, closed("a test cut it"))
        with fails(Status.UNAVAILABLE):
            await joined
        gate.set()
        with fails(Status.UNAVAILABLE) if farewell is Farewell.BROKEN else contextlib.nullcontext():
            assert (await queued)["id"] != first.id


async def test_readiness_and_dialling_on_demand():
    address = dead_address()
    async with asyncio.timeout(20), new_client(address) as client:
        for _ in range(8):
            with fails(Status.UNAVAILABLE, f"{address}: connection refused"):
                await who(client)
        server = await new_server(address).bind()
        # The back-off is at its longest by now.
        with fails(Status.UNAVAILABLE, "it is not ready"):
            await who(client, timeout=1)
        assert (await client.health())[address][:2] == (False, server.id)
        with fails(Status.DEADLINE_EXCEEDED, "it is not ready"):
            await who(client, wait_for_ready=True, timeout=0.02)
        waiting = asyncio.create_task(who(client, wait_for_ready=True))
        await asyncio.to_thread(server.set_ready, True)
        assert await waiting == server.id
        await server.drain()


async def test_a_drain_finishes_running_calls_and_hands_queued_ones_to_its_replacement():
    gate = asyncio.Event()
    async with servers("a") as (old,), new_client(old) as client:
        add_gated(old, gate, max_calls=1)
        calls = [
            asyncio.create_task(client.call("gated", np.ones(99_999), wait_for_ready=True))
            for _ in "12"
        ]
        await until(lambda: old.stats().routes["gated"].queued)
        draining = asyncio.create_task(old.drain(10))
        await asyncio.sleep(0)
        new = new_server(address_of(old), id="b")
        add_gated(new, gate)
        async with new:
            await until(lambda: running(new))
            assert not draining.done()
            gate.set()
            assert [reply["id"] for reply in await asyncio.gather(*calls)] == ["a", "b"]
            await draining


async def test_a_drain_ends_what_is_left_at_its_deadline():
    async with servers("a") as (server,), new_client(server) as client:
        add_gated(server, asyncio.Event())
        call = asyncio.create_task(client.call("gated"))
        await until(lambda: running(server))
        await server.drain(0.02)
        with fails(Status.UNAVAILABLE, "shut down"):
            await call
        assert is_idle(server) and server.stats().clients == 0


async def test_a_server_that_leaves_the_list_keeps_its_calls():
    gate, lists = asyncio.Event(), asyncio.Queue()

    async def source():
        while True:
            yield await lists.get()

    async with servers("ab") as (a, b), Client(source(), **HOST) as client:
        add_gated(a, gate)
        call = asyncio.create_task(client.call("gated"))
        lists.put_nowait([address_of(a)])
        await until(lambda: running(a))
        lists.put_nowait(["nonsense"])
        lists.put_nowait([address_of(b)])
        await until(lambda: address_of(b) in client.stats().servers)
        assert await who(client) == "b"
        gate.set()
        assert (await call)["id"] == "a"
        await until(lambda: a.stats().clients == 0)


async def test_a_name_is_resolved_again_and_a_failed_lookup_keeps_the_last_answer(monkeypatch):
    resolve, answers, lookups = net.resolve, [None], []

    async def fake(host, port):
        if host != "workers.test":
            return await resolve(host, port)
        lookups.append(answers[0])
        if answers[0] is None:
            raise socket.gaierror("no such name")
        return await resolve(answers[0], port)

    monkeypatch.setattr(net, "resolve", fake)
    monkeypatch.setattr("tensor_relay.service.client.names._PERIOD", 0.02)
    monkeypatch.setattr("tensor_relay.service.client.names._PERIOD_WHEN_STARVED", 0.01)
    async with (
        servers("a") as (a,),
        new_server(f"127.0.0.2:{a.port}", id="b"),
        new_client(f"workers.test:{a.port}") as client,
    ):
        with fails(Status.UNAVAILABLE, "no such name"):
            await who(client)
        answers[0] = "127.0.0.1"
        assert await who(client) == "a"
        answers[0] = None
        await until(lambda: lookups[-1] is None)
        assert await who(client) == "a"
        answers[0] = "127.0.0.2"
        await until(lambda: f"127.0.0.2:{a.port}" in client.stats().servers)
        assert await who(client) == "b"


async def test_a_silent_address_delays_the_first_call_only_briefly():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        async with (
            servers("a") as (a,),
            new_client(f"127.0.0.1:{silent.getsockname()[1]}", a) as client,
        ):
            assert await who(client, timeout=5) == "a"


async def test_off_loopback_a_server_needs_protection():
    with pytest.raises(ValueError, match="off loopback"):
        await Server("0.0.0.0:0", secret=None, trusted_network=False, **HOST).bind()


async def test_replacing_servers_under_load_with_hang_ups_loses_and_repeats_nothing(caplog):
    runs, numbers, chance = Counter(), iter(range(1 << 30)), random.Random(1)
    stop = False

    def make(address):
        server = new_server(address, drain_timeout=10)

        def count(request, call):
            runs[request["n"]] += 1
            for step in range(4):
                yield {"step": step, "x": request["x"]}

        async def count_on_loop(request, call):
            for reply in count(request, call):
                yield reply

        server.route("0", max_calls=2)(count)
        server.route("1", max_calls=2)(count_on_loop)
        return server.__aenter__()

    async def work(client):
        while not stop:
            n, limit = next(numbers), chance.choice([None, None, chance.random() / 50])
            x = np.full(chance.choice([1, 9000, 200_000]), n)
            own_deadline = limit if n % 4 < 2 else None
            try:
                async with asyncio.timeout(None if own_deadline else limit):
                    replies = await collect(
                        client.stream(str(n % 2), {"n": n, "x": x}, timeout=own_deadline)
                    )
            except (TimeoutError, StatusError) as error:
                assert limit and getattr(error, "status", 4) == 4, error
            else:
                assert [reply["step"] for reply in replies] == [0, 1, 2, 3]
                assert all(np.array_equal(reply["x"], x) for reply in replies)

    pool = [await make("127.0.0.1:0") for _ in range(3)]
    async with asyncio.timeout(40), new_client(*pool) as client:
        async with asyncio.TaskGroup() as group:
            for _ in range(16):
                group.create_task(work(client))
            for index in [0, 1, 2, 0, 1, 2]:
                before = len(runs)
                await until(lambda before=before: len(runs) > before + 60)
                await pool[index].drain()
                assert pool[index].stats().held[:3] == (0, 0, 0)
                pool[index] = await make(address_of(pool[index]))
            stop = True
        await until(lambda: all(map(is_idle, [client, *pool])))
    await asyncio.gather(*(server.drain() for server in pool))
    assert set(runs.values()) == {1} and "ERROR" not in caplog.text
