"""Each kind of handler, and each way for a call to end."""

import asyncio
import itertools
import threading

import numpy as np
import pytest
import torch
from services import (
    HOST,
    address_of,
    collect,
    dead_address,
    fails,
    is_idle,
    new_client,
    new_server,
    serving,
)
from support import until

from tensor_relay import BlockingClient, Status, StatusError

MIB = 1 << 20


async def test_every_kind_of_handler():
    async with serving() as (server, client):

        @server.route("def")
        def plain(request, call):
            call.trailers["seen"] = call.headers["user"]
            return {"n": request["n"] + 1}

        @server.route("generator")
        def generator(request, call):
            yield from ({"n": n} for n in range(request["n"]))

        @server.route("sum", stream_requests=True)
        def total(requests, call):
            return {"n": sum(request["n"] for request in requests)}

        async def nothing(request, call):
            return None

        server.route("wrapped")(lambda request, call: nothing(request, call))
        replies = client.stream("def", {"n": 1}, headers={"user": "ada"})
        assert dict(await replies.single()) == {"n": 2}
        assert (replies.trailers, replies.server) == ({"seen": "ada"}, server.id)
        assert [r["n"] async for r in client.stream("generator", {"n": 99})] == list(range(99))
        assert (await client.call("sum", ({"n": n} for n in range(100))))["n"] == 4950
        assert (await client.call("sum", []))["n"] == 0
        assert dict(await client.call("wrapped")) == {}
        with fails(Status.INVALID_ARGUMENT, "exactly one"):
            await client.call("who", [{}, {}])
        with fails(Status.INTERNAL, "several replies"):
            await client.call("generator", {"n": 2})
        with pytest.raises(ValueError, match="cannot start with ':'"):
            await client.call("who", headers={":route": "other"})


@pytest.mark.parametrize("transport", ["tcp", "shm"])
@pytest.mark.parametrize("nbytes", [8, 100_000, 3 * MIB])
async def test_a_generator_may_reuse_its_buffer(transport, nbytes):
    async with serving(transport=transport) as (server, client):

        @server.route("fill")
        def fill(request, call):
            pooled = request["pooled"]
            buffer = (call.empty if pooled else np.empty)(nbytes, np.uint8)
            for n in range(20):
                buffer[:] = n
                yield buffer

        for pooled in (False, True):
            replies = await collect(client.stream("fill", {"pooled": pooled}))
            assert [set(reply.tensor.unique().tolist()) for reply in replies] == [
                {n} for n in range(20)
            ]


async def test_errors_become_statuses(caplog):
    errors = {
        "value": ValueError("a secret"),
        "memory": MemoryError(),
        "gpu": torch.cuda.OutOfMemoryError(),
        "exit": SystemExit(1),
        "status": StatusError(Status.NOT_FOUND, "no such model"),
    }
    async with serving(max_message_bytes=MIB) as (server, client):

        @server.route("raise")
        def raising(request, call):
            call.trailers["t"] = "1"
            yield {}
            raise errors[request["error"]]

        @server.route("nested")
        async def nested(request, call):
            return (await client.call(request["route"]))["absent"]

        server.route("large")(lambda request, call: np.zeros(2 * MIB, np.uint8))
        server.route("set")(lambda request, call: {"x": {1}})
        server.route("trailers")(lambda request, call: call.trailers.update(n=1))
        got = []
        with fails(Status.UNKNOWN) as caught:
            async for reply in client.stream("raise", {"error": "value"}):
                got.append(reply)
        assert len(got) == 1 and caught.value.message == "the handler failed with ValueError"
        assert (caught.value.trailers, caught.value.server) == ({"t": "1"}, server.id)
        assert "a secret" in caplog.text and "Traceback" in caplog.text
        for route, request, status, text in [
            ("raise", {"error": "memory"}, Status.RESOURCE_EXHAUSTED, ""),
            ("raise", {"error": "gpu"}, Status.RESOURCE_EXHAUSTED, ""),
            ("raise", {"error": "exit"}, Status.UNKNOWN, ""),
            ("raise", {"error": "status"}, Status.NOT_FOUND, "no such model"),
            ("raise", {}, Status.INVALID_ARGUMENT, "'error'"),
            ("nested", {"route": "nowhere"}, Status.UNIMPLEMENTED, "nowhere"),
            ("nested", {"route": "who"}, Status.UNKNOWN, "MissingValueError"),
            ("nowhere", np.zeros(MIB, np.uint8), Status.UNIMPLEMENTED, "nowhere"),
            ("echo", np.zeros(2 * MIB, np.uint8), Status.RESOURCE_EXHAUSTED, "max_message_bytes"),
            ("echo", [{}, np.zeros(MIB)], Status.RESOURCE_EXHAUSTED, "max_message_bytes"),
            ("large", {}, Status.RESOURCE_EXHAUSTED, "max_message_bytes"),
            ("set", {}, Status.UNKNOWN, "TypeError"),
            ("trailers", {}, Status.INTERNAL, "trailers"),
        ]:
            with fails(status, text):
                await collect(client.stream(route, request))
        assert server.stats().routes["raise"].ended[Status.RESOURCE_EXHAUSTED] == 2


async def test_a_generator_keeps_the_clients_pace_and_is_closed_on_its_thread():
    made, threads = [], []
    async with serving(prefetch=2) as (server, client):

        @server.route("endless")
        def endless(request, call):
            threads.append(threading.get_ident())
            try:
                for n in itertools.count():
                    made.append(n)
                    yield {"n": n}
            finally:
                threads.append(threading.get_ident())

        replies = client.stream("endless")
        async for _ in replies:
            for _ in range(20):
                await client.call("who")
            break
        await until(lambda: len(threads) == 2)
        assert threads[0] == threads[1] != threading.get_ident() and len(made) <= 6


@pytest.mark.parametrize("ending", ["cancel", "deadline", "close"])
async def test_an_ending_reaches_a_handler_at_once(ending):
    started, stopped = [], []
    async with serving() as (server, client):

        @server.route("async")
        async def sleeping(request, call):
            started.append(call)
            try:
                await asyncio.Event().wait()
            finally:
                stopped.append(call.cancelled.is_set())

        @server.route("def")
        def blocking(request, call):
            started.append(call)
            stopped.append(call.cancelled.wait(20))

        @server.route("reading", stream_requests=True)
        def reading(requests, call):
            started.append(call)
            with pytest.raises(StatusError):
                list(requests)
            stopped.append(call.cancelled.wait(20))

        async def silent():
            await asyncio.Event().wait()
            yield {}

        await client.health()
        timeout = 0.3 if ending == "deadline" else None
        calls = [
            asyncio.create_task(client.call(route, request, timeout=timeout))
            for route, request in [("async", {}), ("def", {}), ("reading", silent())]
        ]
        await until(lambda: len(started) == 3)
        if ending == "close":
            await client.close()
        for call in calls:
            if ending == "cancel":
                call.cancel()
            else:
                with fails(Status.DEADLINE_EXCEEDED if timeout else Status.CANCELLED):
                    await call
        await until(lambda: stopped == [True] * 3, lambda: stopped)


async def test_a_route_queues_refuses_and_holds_a_slot_until_its_thread_returns():
    gate, seen = threading.Event(), []
    async with serving() as (server, client):

        @server.route("slow", max_calls=1, queue=1)
        def slow(request, call):
            seen.append(request["n"])
            gate.wait(20)

        def meters():
            return server.stats().routes["slow"][:2]

        first = asyncio.create_task(client.call("slow", {"n": 1}))
        await until(lambda: seen)
        first.cancel()
        with fails(Status.DEADLINE_EXCEEDED):
            await client.call("slow", {"n": 2}, timeout=0.05)
        await until(lambda: meters() == (1, 0))
        queued = asyncio.create_task(client.call("slow", {"n": 3, "x": np.ones(3)}))
        await until(lambda: meters() == (1, 1))
        with fails(Status.RESOURCE_EXHAUSTED, address_of(server)):
            await client.call("slow", {"n": 4})
        gate.set()
        await queued
        assert seen == [1, 3]


async def test_threads_are_not_capped_below_max_calls():
    barrier = threading.Barrier(64)
    async with serving() as (server, client):
        server.route("meet")(lambda request, call: {"n": barrier.wait(15)})
        replies = await asyncio.gather(*(client.call("meet") for _ in range(64)))
        assert {reply["n"] for reply in replies} == set(range(64))


async def test_a_batch_survives_a_bad_request_and_a_cancel():
    batches, gate = [], threading.Event()
    async with serving() as (server, client):

        @server.route("invert", batch_size=4, batch_delay=60)
        def invert(requests):
            batches.append([request["n"] for request in requests])
            gate.wait(20)
            return [{"n": 1 / request["n"]} for request in requests]

        @server.route("soon", batch_size=4, batch_delay=0.01)
        async def soon(requests):
            return requests

        def start(n):
            return asyncio.create_task(client.call("invert", {"n": n}))

        left = start(9)
        await until(lambda: server.stats().routes["invert"].running)
        left.cancel()
        await until(lambda: is_idle(server))
        calls = [start(n) for n in (1, 0, 2, 4)]
        await until(lambda: batches)
        calls[2].cancel()
        await until(lambda: server.stats().routes["invert"].running == 3)
        gate.set()
        assert [(await calls[n])["n"] for n in (0, 3)] == [1, 0.25]
        with fails(Status.UNKNOWN, "ZeroDivisionError"):
            await calls[1]
        assert batches == [[1, 0, 2, 4], [1], [0], [4]]
        assert (await client.call("soon", {"n": 5}))["n"] == 5


async def test_nested_calls_inherit_the_deadline_the_trace_and_the_hang_up():
    waiting = []
    async with serving() as (server, client):
        blocking = BlockingClient(address_of(server), **HOST)

        @server.route("inner")
        async def inner(request, call):
            if request["wait"]:
                waiting.append(call)
                await asyncio.Event().wait()
            return {"left": call.time_left, "headers": call.headers}

        @server.route("async")
        async def outer(request, call):
            return await client.call("inner", request, timeout=99)

        server.route("def")(lambda request, call: blocking.call("inner", request))
        trace = {"traceparent": "00-1-2-01", "tracestate": "a=b"}
        for route in ("async", "def"):
            reply = await client.call(route, {"wait": 0}, timeout=9, headers=trace | {"x": "y"})
            assert 0 < reply["left"] < 9 and reply["headers"] == trace
            call = asyncio.create_task(client.call(route, {"wait": 1}))
            await until(lambda: waiting)
            call.cancel()
            await until(waiting.pop().cancelled.is_set)
        assert dict(await client.call("inner", {"wait": 0})) == {"left": None, "headers": {}}
        await asyncio.to_thread(blocking.close)


async def test_a_blocking_client_streams_both_ways():
    async with serving() as (server, _):

        def script():
            with BlockingClient(address_of(server), **HOST) as client:
                replies = client.stream("echo", ({"n": n} for n in range(30)))
                assert [reply["n"] for reply in replies] == list(range(30))
                for _ in client.stream("echo", ({} for _ in itertools.count())):
                    break
                assert client.health()[address_of(server)].ready
            with fails(Status.UNAVAILABLE, "closed"):
                client.call("who")

        await asyncio.to_thread(script)


async def test_a_failing_source_raises_at_the_caller():
    def source():
        yield {}
        raise KeyError("mine")

    async with serving() as (server, client):
        with pytest.raises(KeyError, match="mine"):
            await collect(client.stream("echo", source()))
        await until(lambda: server.stats().routes["echo"].ended == {Status.CANCELLED: 1})


async def test_interceptors_wrap_calls_on_both_sides():
    log = []

    async def guard(call, proceed):
        if call.headers.get("token") != "open":
            raise StatusError(Status.UNAUTHENTICATED)
        await proceed()
        call.trailers["checked"] = "yes"

    async def sign(call, proceed):
        call.headers.setdefault("token", "open")
        try:
            await proceed()
            log.append(call.trailers)
        except StatusError as error:
            log.append(error.status)
            raise

    async with (
        new_server(interceptors=[guard]) as server,
        new_client(server, interceptors=[sign]) as client,
    ):
        await client.call("who")
        with fails(Status.UNAUTHENTICATED):
            await client.call("who", headers={"token": "shut"})
    assert log == [{"checked": "yes"}, Status.UNAUTHENTICATED]


async def test_a_blocking_call_that_races_with_close_ends_with_a_status():
    client = BlockingClient(dead_address(), **HOST)
    thread, begun = client._loop_thread(), threading.Event()

    async def unfinished():
        begun.set()
        await asyncio.Event().wait()

    step = asyncio.create_task(asyncio.to_thread(thread.run, unfinished()))
    await until(begun.is_set)
    await asyncio.to_thread(client.close)
    with fails(Status.UNAVAILABLE, "the client is closed"):
        await step
