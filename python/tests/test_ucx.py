"""What is particular to `ucx`. The tests of transfers and streams run over it too."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import torch
from services import python
from support import Jvm, free_rendezvous, pair, until, world

from tensor_relay import NativeError, PeerLostError, Stats
from tensor_relay.channel import ucx
from tensor_relay.engine.handshake import authenticate

LARGE = (24 << 20) + 3
HANGS_UP = """
import signal
from tensor_relay.channel.ucp import load_ucx

signal.signal(signal.SIGHUP, lambda *_: print("heard"))
load_ucx()
signal.raise_signal(signal.SIGHUP)
"""
FORKS = """
import asyncio, os, sys, tensor_relay

def link(rendezvous):
    options = {"world_size": 2, "device": "cpu", "arrays": "numpy", "transport": "ucx"}
    return asyncio.gather(*(tensor_relay.connect(rendezvous, rank=n, **options) for n in (0, 1)))

async def child():
    try:
        await link(sys.argv[2])
    except tensor_relay.NativeError as error:
        print(error, flush=True)
    os._exit(0)

async def parent():
    relays = await link(sys.argv[1])
    if os.fork() == 0:
        asyncio.run(child())
    os.wait()
    await asyncio.gather(*(relay.close() for relay in relays))

asyncio.run(parent())
"""


def test_a_missing_library_is_named_without_waiting_for_a_peer(tmp_path):
    script = "import asyncio, tensor_relay as t; asyncio.run(t.connect(*sys.argv[1:], **options))"
    options = {"rank": 1, "world_size": 2, "transport": "ucx", "arrays": "numpy"}
    ran = subprocess.run(
        [sys.executable, "-c", f"import sys; options = {options}; {script}", free_rendezvous()],
        env=os.environ | {"TENSOR_RELAY_UCX_LIBRARY": f"{tmp_path}/none"},
        capture_output=True,
        text=True,
        timeout=30,
    )
    assert f"NativeError: cannot load UCX: {tmp_path}/none" in ran.stderr


@pytest.mark.ucx
async def test_a_peer_that_does_not_list_it_is_named(monkeypatch):
    monkeypatch.setattr(authenticate, "FEATURES", frozenset())
    with Jvm(transport="ucx") as jvm, pytest.raises(NativeError):
        await jvm.connect()
    for error in await world(2, transport="ucx"):
        assert "do not both have ucx" in str(error)


@pytest.mark.ucx
async def test_a_cancelled_put_drains_and_the_next_arrives_whole():
    async with pair(transport="ucx", spin=0) as (sender, receiver):
        arriving = asyncio.ensure_future(receiver.receive())
        doomed = torch.zeros(8 * LARGE, dtype=torch.uint8)
        put = asyncio.ensure_future(sender.put(doomed))
        await until(lambda: receiver.stats() != Stats())
        assert put.cancel()
        tensor = torch.randint(0, 256, (LARGE,), dtype=torch.uint8)
        await sender.put(tensor)
        assert torch.equal(await arriving, tensor)
        await until(lambda: sender.stats() == Stats(), sender.stats)


@pytest.mark.ucx
async def test_a_jvm_that_is_killed_while_chunks_move_both_ways_leaves_nothing_held():
    with Jvm(transport="ucx") as jvm:
        async with await jvm.connect(transport="ucx", spin=0) as relay:
            tensor = torch.ones(LARGE, dtype=torch.uint8)
            puts = asyncio.gather(*(relay.put(tensor) for _ in range(40)), return_exceptions=True)
            assert torch.equal(await relay.receive(), tensor)
            jvm.process.kill()
            assert isinstance((await puts)[-1], PeerLostError)
            with pytest.raises(PeerLostError):
                while True:
                    assert torch.equal(await relay.receive(), tensor)
            await until(lambda: relay.stats() == Stats(), relay.stats)


@pytest.mark.ucx
def test_loading_it_leaves_sighup_to_the_application():
    with python("-c", HANGS_UP) as child:
        assert child.communicate(timeout=60)[0] == "heard\n"


@pytest.mark.ucx
def test_a_child_that_is_forked_after_its_use_is_told_why_it_cannot_have_it():
    with python("-c", FORKS, free_rendezvous(), free_rendezvous()) as parent:
        assert "UCX does not survive a fork" in parent.communicate(timeout=60)[0]


@pytest.mark.ucx
async def test_a_peer_may_be_stopped_amid_chunks_for_as_long_as_the_peer_timeout(monkeypatch):
    with Jvm(transport="ucx", peer_timeout=600) as jvm:
        async with await jvm.connect(transport="ucx", spin=0, peer_timeout=600) as relay:
            channel = relay._links[0].channels[0]
            send, ahead = channel.send, [0]
            clock = SimpleNamespace(monotonic=lambda: time.monotonic() + ahead[0])
            monkeypatch.setattr(ucx, "time", clock)

            def stop_and_send(*arguments):
                channel.send = send
                jvm.process.send_signal(signal.SIGSTOP)
                os.waitpid(jvm.process.pid, os.WUNTRACED)
                return send(*arguments)

            def has_waited():
                ahead[0] += 10 * (channel.send is send)
                return ahead[0] > 500

            channel.send = stop_and_send
            tensor = torch.ones(LARGE, dtype=torch.uint8)
            put = asyncio.ensure_future(relay.put(tensor))
            await until(has_waited)
            jvm.process.send_signal(signal.SIGCONT)
            await put
            assert torch.equal(await relay.receive(), tensor)
