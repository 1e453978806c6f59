"""What is particular to `ucx`. The tests of transfers and streams run over it too."""

import asyncio
import os
import subprocess
import sys

import pytest
import torch
from support import Jvm, free_rendezvous, pair, until, world

from tensor_relay import NativeError, PeerLostError, Stats
from tensor_relay.engine.handshake import authenticate

LARGE = (24 << 20) + 3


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
