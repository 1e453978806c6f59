"""How streams end, and what their errors say about a retry."""

import asyncio
import contextlib

import pytest
import torch
from support import pair, until

from tensor_relay import (
    PeerCancelledError,
    PeerLostError,
    RejectedError,
    RelayClosedError,
    RelayTimeoutError,
)

ONE = torch.ones(1)


async def drain(stream, seen):
    async for tensor in stream:
        seen.append(tensor.item())


@contextlib.asynccontextmanager
async def served(handle, **options):
    async with pair() as (client, server):
        serving = asyncio.create_task(server.serve(handle, **options))
        yield client
    await serving


@pytest.mark.parametrize("sent", ["put", "pending-put", "unstarted-send", "send-kept-open"])
async def test_closing_in_the_middle_of_sending_cancels(sent):
    async with pair() as (client, server):
        seen, pending = [], []
        receiving = asyncio.create_task(drain(server.stream(0, "a"), seen))
        with client.stream(1, "a") as stream:
            await stream.attributes()
            if sent == "put":
                await stream.put(ONE)
            elif sent == "send-kept-open":
                await stream.send([ONE], keep_open=True)
            else:
                call = stream.put(ONE) if sent == "pending-put" else stream.send([ONE])
                pending.append(asyncio.create_task(call))
        with pytest.raises(PeerCancelledError, match="in the middle of sending"):
            await receiving
        assert seen == ([] if pending else [1])
        for task in pending:
            with pytest.raises(RelayClosedError):
                await task


async def test_a_handler_that_completes_and_a_side_that_only_received_end_normally():
    async with served(lambda stream: stream.put(ONE)) as client:
        assert [tensor.item() async for tensor in client.stream(1, "a")] == [1]
    async with pair() as (client, server):
        own, theirs = client.stream(1, "a"), server.stream(0, "a")
        await asyncio.gather(own.send([ONE]), theirs.receive())
        theirs.close()
        assert await own.closing_attributes() == {}


async def test_a_handler_that_returns_in_the_middle_of_a_send_cancels():
    sends = []

    async def handle(stream):
        sends.append(asyncio.create_task(stream.send([ONE] * 100)))
        await stream.receive()

    async with served(handle) as client:
        stream = client.stream(1, "a")
        await stream.receive()
        await stream.put(ONE)
        with pytest.raises(PeerCancelledError, match="in the middle of a send"):
            await drain(stream, [])
        with pytest.raises(RelayClosedError):
            await sends[0]


async def test_a_producer_that_throws_out_of_its_relay_has_not_finished():
    async with pair() as (client, server):
        receiving = asyncio.create_task(server.receive())
        with pytest.raises(KeyError):
            async with client:
                await client.put(ONE)
                raise KeyError
        assert await receiving == 1
        with pytest.raises(RelayClosedError, match="puts unfinished"):
            await server.receive()


@pytest.mark.parametrize("asks", [False, True], ids=["silent", "sends-and-asks"])
async def test_a_client_that_hangs_up_cancels_a_handler_that_has_sent_nothing(asks):
    cancelled = asyncio.Event()

    async def handle(stream):
        if stream.name == "next":
            return
        try:
            if asks:
                await stream.receive()
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async with served(handle, max_streams=1) as client:
        with client.stream(1, "a") as stream:
            await stream.attributes()
            if asks:
                await stream.send([ONE])
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(stream.receive(), 0.001)
        await cancelled.wait()
        assert await client.stream(1, "next").closing_attributes() == {}


async def test_a_handler_finishes_an_upload_whose_client_has_left():
    stored = asyncio.Future()

    async def handle(stream):
        first = await stream.receive()
        await stream.closing_attributes()
        await until(lambda: stream._state.finished)
        stored.set_result([first, *[tensor async for tensor in stream]])

    async with served(handle) as client:
        with client.stream(1, "a") as stream:
            await stream.send([ONE] * 3)
        assert await stored == [1, 1, 1]


@pytest.mark.parametrize("end", ["cancel", "cleanup", "timeout", "task-group"])
@pytest.mark.parametrize("transport", ["tcp", "shm", pytest.param("ucx", marks=pytest.mark.ucx)])
async def test_a_source_may_be_overwritten_once_its_put_is_taken_back(end, transport):
    async with pair(transport=transport, spin=0) as (client, server):
        source = client.empty(1 << 20, torch.int32)
        for turns in range(12):
            own, theirs = client.stream(1, str(turns)), server.stream(0, str(turns))
            receiving = asyncio.create_task(theirs.receive())
            await until(lambda own=own: own._state.outbox.limit)
            source.fill_(1)
            with contextlib.suppress(ExceptionGroup):  # noqa: F821 (since Python 3.11)
                async with asyncio.TaskGroup() as group:
                    timeout = 1e-4 * (turns + 1) if end == "timeout" else None
                    group.create_task(own.put(source, timeout=timeout))
                    for _ in range(turns + 1):
                        await asyncio.sleep(0)
                    if end == "task-group":
                        raise KeyError
                    if end != "timeout":
                        own.cancel() if end == "cancel" else client.cleanup(own.name)
                        source.fill_(-1)
            source.fill_(-1)
            own.cancel()
            with contextlib.suppress(PeerCancelledError):
                assert (await receiving == 1).all()


@pytest.mark.parametrize("when", ["before", "as-it-starts"])
async def test_a_send_that_never_takes_an_element_still_closes_its_generator(when):
    async with pair() as (client, _):
        steps, stream = (ONE for _ in range(3)), client.stream(1, "a")
        sending = asyncio.create_task(stream.send(steps))
        if when == "as-it-starts":
            await asyncio.sleep(0)
        stream.cancel()
        with pytest.raises(RelayClosedError):
            await sending
        assert steps.gi_frame is None


@pytest.mark.parametrize("joined", [False, True])
async def test_a_lost_stream_is_not_safe_to_retry(joined):
    async with pair() as (client, server):
        stream = client.stream(1, "a")
        if joined:
            await asyncio.gather(server.stream(0, "a").put(ONE), stream.receive())
        client._links[1].lose("a test cut it")
        for call in (stream.receive, lambda: stream.put(ONE), lambda: stream.send([ONE])):
            with pytest.raises(PeerLostError) as caught:
                await call()
            assert caught.value.retryable and not caught.value.safe_to_retry
        with pytest.raises(PeerLostError) as caught:
            client.stream(1, "never-opened")
        assert caught.value.safe_to_retry


async def test_a_timeout_that_ends_a_stream_is_not_safe_to_retry():
    async with pair() as (client, server):
        server.stream(0, "a")
        with pytest.raises(RelayTimeoutError) as caught, client.stream(1, "a") as stream:
            await stream.put(ONE, timeout=0.01)
        assert not caught.value.may_have_arrived and not caught.value.safe_to_retry


async def test_a_stream_that_no_handler_had_is_safe_to_retry():
    async with served(lambda _: asyncio.Event().wait(), max_streams=1) as client:
        await client.stream(1, "first").attributes()
        with pytest.raises(RejectedError) as caught, client.stream(1, "second") as stream:
            await stream.send([ONE])
        assert caught.value.safe_to_retry


async def test_a_peer_that_has_closed_has_no_transport_and_may_come_back():
    async with pair() as (client, server):
        assert client.transport(1) == "shm"
        await server.close()
        assert client.transport(1) is None
        with pytest.raises(RelayClosedError) as caught:
            client.stream(1, "a")
        assert caught.value.safe_to_retry


@pytest.mark.parametrize("quitter", [0, 1])
async def test_a_cancel_is_heard_when_both_sides_open_the_stream_at_once(quitter):
    async with pair() as ranks:
        waiting = ranks[1 - quitter].stream(quitter, "a")
        ranks[quitter].stream(1 - quitter, "a").cancel("no")
        with pytest.raises(PeerCancelledError, match="no$"):
            await asyncio.wait_for(waiting.receive(), 10)
