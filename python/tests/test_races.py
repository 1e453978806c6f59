"""Orders of events that are rare against a JVM, forced between two Python ranks."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import pair, until

from tensor_relay import PeerCancelledError, RelayClosedError

ONE = torch.ones(1)


def flush(relay):
    """Sends its frames without a turn of the event loop, so the peer's next put reads them."""
    relay._links[1 - relay.rank].poll()


async def test_a_handler_is_cancelled_when_its_own_put_reads_the_cancel():
    async with pair() as (client, server):
        cleaned = asyncio.Event()

        async def handle(_):
            try:
                request.cancel()
                flush(client)
                await server.put(ONE)
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                cleaned.set()

        receiving = asyncio.create_task(client.receive())
        serving = asyncio.create_task(server.serve(handle))
        request = client.stream(1, "request")
        await cleaned.wait()
    await asyncio.gather(serving, receiving, return_exceptions=True)


@pytest.mark.parametrize("end", ["cancel", "close"])
async def test_a_producers_cleanup_may_await_when_its_own_put_reads_the_end(end):
    async with pair() as (client, server):
        theirs, own = client.stream(1, "a"), server.stream(0, "a")
        await asyncio.gather(own.put(ONE), theirs.receive())
        cleaned = []

        async def produce():
            try:
                getattr(theirs, end)()
                flush(client)
                yield ONE
            finally:
                await asyncio.sleep(0)
                cleaned.append(True)

        with pytest.raises(PeerCancelledError):
            await own.send(produce())
        assert cleaned


async def test_a_plain_generator_is_closed_when_the_receiver_stops():
    async with pair() as (client, server):
        theirs, own = client.stream(1, "a"), server.stream(0, "a")
        steps = (ONE for _ in range(1000))
        sending = asyncio.create_task(own.send(steps))
        await theirs.receive()
        theirs.close()
        with pytest.raises(PeerCancelledError):
            await sending
        assert steps.gi_frame is None


async def test_ending_during_a_send_delivers_the_element_that_was_taken():
    async with pair() as (client, server):
        theirs, own = client.stream(1, "a"), server.stream(0, "a")
        sending = asyncio.create_task(own.send(map(torch.tensor, range(3))))
        await until(lambda: server.stats().outgoing == 1)
        ending = asyncio.create_task(own.end())
        assert [tensor.item() async for tensor in theirs] == [0]
        with pytest.raises(RelayClosedError, match="ended by this side"):
            await sending
        await ending


async def test_large_tensors_arrive_while_the_applications_threads_are_busy():
    loop, free = asyncio.get_running_loop(), threading.Event()
    async with pair(transport="shm") as (client, server):
        loop.set_default_executor(ThreadPoolExecutor(1))
        busy = loop.run_in_executor(None, free.wait)
        try:
            tensor = client.empty(4 << 20, torch.uint8).fill_(7)
            _, back = await asyncio.gather(client.put(tensor), server.receive())
            assert torch.equal(back, tensor)
        finally:
            free.set()
            loop.set_default_executor(ThreadPoolExecutor())
            await busy


async def test_chunks_go_on_when_a_full_socket_empties_within_a_turn(monkeypatch):
    # No heartbeat comes in time to wake the link.
    async with pair(transport="tcp", peer_timeout=600, spin=0) as (client, server):
        pipe = client._links[1]._pipe
        write, backlog, refusals = pipe.write, bytearray(), [0, 0]

        def full_twice_and_then_boundless(data):
            if refusals and len(data) > 512 << 10:
                return refusals.pop()
            backlog.extend(data)
            drain()
            return len(data)

        def drain():
            del backlog[: write(backlog)]
            if backlog:
                asyncio.get_running_loop().call_soon(drain)

        monkeypatch.setattr(pipe, "write", full_twice_and_then_boundless)
        tensor = torch.arange(1 << 18)
        _, back = await asyncio.gather(client.put(tensor), server.receive())
        assert not refusals and torch.equal(back, tensor)


async def test_a_cancel_overtakes_a_burst_of_requests_and_the_rest_are_all_served():
    async with pair() as (client, server):
        started = []

        async def handle(stream):
            if not started:
                requests[-1].cancel()
                flush(client)
            started.append(stream.name)

        serving = asyncio.create_task(server.serve(handle))
        requests = [client.stream(1, str(n)) for n in range(500)]
        await asyncio.gather(*(request.closing_attributes() for request in requests[:-1]))
        assert started == [request.name for request in requests[:-1]]
    await serving


async def test_requests_that_were_cancelled_in_line_hold_back_no_other():
    async with pair() as (client, server):
        loop = asyncio.get_running_loop()
        turns = 0

        def count():
            nonlocal turns, counting
            turns += 1
            counting = loop.call_soon(count)

        async def handle(stream):
            served[stream.name] = turns

        served = {}
        counting = loop.call_soon(count)
        serving = asyncio.create_task(server.serve(handle))
        first = client.stream(1, "first")
        for request in [client.stream(1, str(n)) for n in range(1000)]:
            request.cancel()
        await asyncio.gather(
            first.closing_attributes(), client.stream(1, "last").closing_attributes()
        )
        counting.cancel()
        # At 16 a turn, they would take over 60.
        assert served["last"] - served["first"] < 20
    await serving
