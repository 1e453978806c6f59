"""Many small puts in one turn of the event loop, which share writes, wake-ups and a timer."""

import asyncio
import time

import numpy as np
import pytest
from support import pair, until

from tensor_relay import Message, RelayTimeoutError
from tensor_relay.engine import wire
from tensor_relay.engine.pipes import SocketPipe
from tensor_relay.engine.wire import Frame

QUIET = {"arrays": "numpy", "peer_timeout": 600}


def body(n, size):
    return bytes([n]) * size


async def open_streams(client, server, count):
    """Pairs of ends, whose receivers have asked for more."""
    ends = [(client.stream(1, str(n)), server.stream(0, str(n))) for n in range(count)]
    for own, theirs in ends:
        await asyncio.gather(own.put({}), theirs.receive_message())
    return ends


@pytest.mark.parametrize("transport", ["shm", "tcp"])
async def test_a_burst_takes_few_system_calls_although_the_peer_keeps_parking(
    transport, monkeypatch
):
    async with pair(transport=transport, **QUIET) as (client, server):
        ends = await open_streams(client, server, 40)
        own, theirs, write, writes = client._links[1], server._links[0], SocketPipe.write, []

        def counted(pipe, data):
            writes.append(pipe)
            return write(pipe, data)

        async def put(n):
            # As a peer does that reads each frame at once, and then sleeps.
            theirs.connection._turn()
            await ends[n][0].put({"data": body(n, 100)})

        monkeypatch.setattr(SocketPipe, "write", counted)
        await asyncio.gather(*map(put, range(40)))
        for n, (_, end) in enumerate(ends):
            assert (await end.receive_message())["data"] == body(n, 100)
        assert 1 <= writes.count(own._pipe) <= 4


async def test_a_peer_that_parks_in_the_middle_of_a_batch_is_woken_at_its_end():
    async with pair(transport="shm", **QUIET) as (client, server):
        own, theirs = client._links[1], server._links[0]
        ping, heard = wire.frame(Frame.PING), []
        theirs.handle(Frame.PING, lambda *_: heard.append(True))
        theirs.connection._turn()
        heard.clear()
        own.connection.send_now(ping)
        theirs._pipe._on_readable()
        own.connection.send_now(ping)
        assert len(heard) == 1
        await until(lambda: len(heard) == 2)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("size", [0, 8192, wire.INLINE_BYTES, wire.INLINE_BYTES + 1])
async def test_a_burst_that_outgrows_the_pipe_arrives_without_what_was_cancelled(transport, size):
    async with pair(transport=transport, prefetch=200, **QUIET) as (client, server):
        ((own, theirs),) = await open_streams(client, server, 1)
        puts = [asyncio.create_task(own.put({"data": body(n, size)})) for n in range(200)]
        await asyncio.sleep(0)
        cancelled = {n for n in range(100, 200, 3) if puts[n].cancel()}
        assert len(cancelled) == 34
        await asyncio.wait(puts)
        await own.end()
        arrived = [message["data"] async for message in theirs.messages()]
        assert arrived == [body(n, size) for n in range(200) if n not in cancelled]


async def test_bytes_arrive_after_their_offer_was_parked():
    async with pair(transport="shm", **QUIET) as (client, server):
        ((own, theirs),) = await open_streams(client, server, 1)
        theirs._state.inbox.window = 0
        putting = asyncio.create_task(own.put({"data": b"parked"}))
        await until(lambda: theirs._state.inbox.waiting)
        assert (await theirs.receive_message())["data"] == b"parked"
        await putting


async def test_a_dict_is_described_as_its_message_is():
    async with pair(**QUIET) as (client, _):
        for values in ({"a": b"123"}, {"a": np.ones(2)}, {"a": b"", "b": 1}, {"é": "x"}, {}):
            for element in (False, True):
                short, long = (
                    client._arrays.pack(each, None, element)
                    for each in (values, Message.of(values))
                )
                assert (short.description, short.nbytes) == (long.description, long.nbytes)
        with pytest.raises(ValueError, match="cannot start with ':'"):
            client.put({":a": b""})


async def test_puts_that_share_a_timer_each_get_their_whole_timeout():
    async with pair(**QUIET) as (client, server):
        link = client._links[1]
        link._timeouts.stop()
        link._timeouts = type(link._timeouts)(0.2, "rank 1")

        async def time_to_fail(delay, timeout=0.2):
            await asyncio.sleep(delay)
            started = time.monotonic()
            with pytest.raises(RelayTimeoutError):
                await client.stream(1, f"{delay} {timeout}").put({}, timeout=timeout)
            return time.monotonic() - started

        # Its timer is left behind for the others.
        first = asyncio.create_task(client.put({}, timeout=0.2))
        await asyncio.sleep(0)
        first.cancel()
        times = await asyncio.gather(time_to_fail(0.05), time_to_fail(0.1), time_to_fail(0, 0.3))
        assert times[0] >= 0.2 and times[1] >= 0.2 and times[2] >= 0.3
        assert await time_to_fail(0) >= 0.2


@pytest.mark.parametrize(("kind", "length"), [(Frame.DONE, 7), (Frame.LIMIT, 16)])
async def test_a_frame_is_not_read_past_its_end(kind, length):
    async with pair(**QUIET) as (client, server):
        link = server._links[0]
        client._links[1].connection.send(wire.frame(kind, bytes(length)) + wire.frame(Frame.PING))
        await link.went_down.wait()
        assert "a frame ends inside a field" in str(link.down())
