import asyncio
import gc
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import Jvm, ask, echo, free_rendezvous, pair, until, world

import tensor_relay
from tensor_relay import (
    MismatchError,
    PeerCancelledError,
    PeerLostError,
    RejectedError,
    RelayTimeoutError,
)
from tensor_relay.engine.handshake import authenticate


async def works(relay):
    try:
        return (await echo(relay, torch.arange(3))).tensor.tolist() == [0, 1, 2]
    except PeerLostError:
        return False


async def test_only_the_right_secret_joins():
    with Jvm(secret="sesame ☃") as jvm:
        # A JVM that is still starting may find the wrong card first, and count as the newcomer.
        await (await jvm.connect(secret="sesame ☃")).close()
        for secret in ("wrong", None):
            with pytest.raises(MismatchError, match="same secret"):
                await jvm.connect(secret=secret)
        async with await jvm.connect(secret="sesame ☃") as relay:
            assert await works(relay)
            assert relay.transport(0) == "shm"
            assert "sesame" not in repr(relay.settings)


@pytest.mark.parametrize("rank", [0, 1], ids=["jvm-hosts-store", "python-hosts-store"])
async def test_a_killed_jvm_fails_operations_and_is_linked_again_when_back(rank):
    with Jvm(rank=rank, secret="s") as first:
        async with await first.connect(secret="s") as relay:
            await relay.put(torch.arange(4))
            assert len(await relay.receive()) == 4
            await relay.put(torch.arange(5))
            await until(lambda: relay.stats().incoming == 1)
            stream = ask(relay, "hold")
            waiting = asyncio.gather(
                stream.receive(), stream.put(relay.empty(9, np.int8)), return_exceptions=True
            )
            await stream.attributes()
            first.process.kill()
            assert [type(error) for error in await waiting] == [PeerLostError] * 2
            with Jvm(first.rendezvous, rank, secret="s"):
                await until(lambda: works(relay))
                assert len(await relay.receive()) == 5


async def test_a_silent_jvm_is_lost_and_linked_again_when_it_goes_on():
    with Jvm(peer_timeout=2) as jvm:
        async with await jvm.connect(peer_timeout=2) as relay:
            jvm.process.send_signal(signal.SIGSTOP)
            try:
                with pytest.raises(PeerLostError, match="silent for 2 s"):
                    await ask(relay, "hold").receive()
            finally:
                jvm.process.send_signal(signal.SIGCONT)
            await until(lambda: works(relay))


async def test_numpy_arrays_and_what_they_cannot_hold():
    with Jvm() as jvm:
        async with await jvm.connect(arrays="numpy", max_message_bytes=1 << 20) as relay:
            array = relay.empty((2, 3), np.float32)
            array[:] = 1.5
            back = (await echo(relay, array)).tensor
            assert isinstance(back, np.ndarray) and np.array_equal(back, array)
            with pytest.raises(PeerCancelledError, match="NumPy has no dtype bfloat16"):
                await echo(relay, torch.zeros(2, dtype=torch.bfloat16))
            with pytest.raises(PeerCancelledError, match="over max_message_bytes"):
                await echo(relay, np.zeros(1 << 20))


async def test_disagreements_are_named():
    for text, options in [
        ("world size", {"world_size": lambda rank: 2 + rank}),
        ("asks for transport", {"transport": lambda rank: ["tcp", "shm"][rank]}),
        ("topologies disagree", {"send_to": lambda rank: [1 - rank]}),
    ]:
        errors = await world(2, timeout=1, **options)
        assert any(isinstance(error, MismatchError) and text in str(error) for error in errors)
    with pytest.raises(RelayTimeoutError, match="no store answers"):
        await tensor_relay.connect(free_rendezvous(), rank=1, world_size=2, timeout=0.1)
    with pytest.raises(RelayTimeoutError, match="rank 1 has not joined"):
        await tensor_relay.connect(free_rendezvous(), rank=0, world_size=2, timeout=0.5)
    for bad in ({"rank": 2}, {"transport": "nccl"}, {"prefetch": 0}, {"device": "tpu"}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            await tensor_relay.connect(free_rendezvous(), **{"rank": 0, "world_size": 2} | bad)


async def test_sources_are_merged_and_shared_memory_is_removed(tmp_path):
    (tmp_path / f"tensorrelay-{'0' * 16}-{'1' * 16}").mkdir()
    (tmp_path / f"tensorrelay-{'0' * 16}-{'1' * 16}" / "lock").touch()
    sink, *sources = await world(
        3,
        shared_memory_directory=str(tmp_path),
        send_to=lambda rank: [0] if rank else [],
        receive_from=lambda rank: [] if rank else [1, 2],
    )

    async def send(relay):
        async with relay:
            for n in range(50):
                await relay.put(torch.tensor(n))

    sending = asyncio.gather(*map(send, sources))
    seen = [(message.source, message.tensor.item()) async for message in sink.messages()]
    await asyncio.gather(sending, sink.close())
    for rank in (1, 2):
        assert [n for source, n in seen if source == rank] == list(range(50))
    assert os.listdir(tmp_path) == []


async def test_auto_falls_back_to_tcp_and_shm_by_name_does_not(tmp_path):
    apart = {"shared_memory_directory": lambda rank: ["/dev/shm", str(tmp_path)][rank]}
    async with pair(**apart) as relays:
        assert [relay.transport(1 - relay.rank) for relay in relays] == ["tcp", "tcp"]
    assert all("shm cannot link" in str(e) for e in await world(2, transport="shm", **apart))


async def test_serve_limits_fails_and_cancels_its_handlers():
    client, server = await world(2)
    cancelled = asyncio.Event()

    async def handle(stream):
        if stream.name == "bad":
            raise ValueError("no such model")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    serving = asyncio.create_task(server.serve(handle, max_streams=1))
    with pytest.raises(PeerCancelledError, match="no such model"):
        await client.stream(1, "bad").receive()
    first = client.stream(1, "first")
    await first.attributes()
    with pytest.raises(RejectedError, match="limit of 1") as caught:
        await client.stream(1, "second").receive()
    assert caught.value.retryable
    first.cancel()
    await cancelled.wait()
    await asyncio.gather(client.close(), server.close(), serving)


@pytest.mark.parametrize("end", ["cancel", "close"])
@pytest.mark.parametrize("pause", [0, 3600], ids=["in-a-put", "in-the-producer"])
async def test_a_stopped_handler_frees_its_tensors_without_the_garbage_collector(end, pause):
    client, server = await world(2)

    async def produce():
        cache = server.empty(100, torch.uint8)
        while True:
            yield cache
            await asyncio.sleep(pause)

    serving = asyncio.create_task(server.serve(lambda stream: stream.send(produce())))
    gc.disable()
    try:
        stream = client.stream(1, "request")
        await stream.receive()
        await until(lambda: pause or client.stats().incoming == client.settings.prefetch)
        assert server.stats().pool_bytes > 0
        getattr(stream, end)()
        await until(lambda: server.stats() == tensor_relay.Stats(), server.stats)
    finally:
        gc.enable()
    await asyncio.gather(client.close(), server.close(), serving)


async def test_stray_bytes_cost_only_their_connection_and_a_bad_frame_only_the_link():
    one, other = await world(2, transport="tcp")
    card = one._meeting._card
    reader, writer = await asyncio.open_connection(card.address, card.port)
    writer.write(b"GET ")
    assert await reader.read() == b""
    writer.close()
    stream = one.stream(1, "a")
    other._links[0].connection.send(b"\x01\0\0\0\x63")
    with pytest.raises(PeerLostError, match="frame type 99"):
        await stream.receive()
    await until(lambda: one._links[1].down is None and other._links[0].down is None)
    assert (await asyncio.gather(one.put(torch.tensor(7)), other.receive()))[1] == 7
    await asyncio.gather(one.close(), other.close())


def test_it_works_where_pytorch_cannot_be_imported():
    script = """
import asyncio, sys
sys.modules["torch"] = None
import numpy, tensor_relay

async def main():
    async with await tensor_relay.connect(sys.argv[1], rank=1, world_size=2) as relay:
        await relay.put(numpy.arange(3))
        print(repr(await relay.receive()))

asyncio.run(main())
"""
    with Jvm() as jvm:
        command = [sys.executable, "-c", script, jvm.rendezvous]
        assert subprocess.check_output(command, text=True, timeout=60) == "array([0, 1, 2])\n"


@pytest.mark.parametrize(
    ("theirs", "shared"),
    [(None, set()), ("", set()), ("destinations,channel:ucx", set()), ("new,ours", {"ours"})],
)
def test_only_a_feature_that_both_sides_list_is_used(theirs, shared, monkeypatch):
    monkeypatch.setattr(authenticate, "FEATURES", frozenset({"ours", "only-ours"}))
    own = authenticate.Hello.new("a", "auto", {})
    assert own.fields["features"] == "only-ours,ours"
    heard = {k: v for k, v in (own.fields | {"features": theirs}).items() if v is not None}
    assert authenticate.Greeting(None, own, authenticate.Hello.read(heard)).features == shared
