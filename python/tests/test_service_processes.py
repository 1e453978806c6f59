"""`python -m tensor_relay listen`, signals, and transports between real processes."""

import asyncio
import signal
import socket
import subprocess
import time

import pytest
import torch
from conftest import LINKS
from services import collect, fails, is_idle, listening, new_client, process, python
from support import until

from tensor_relay import Status

STUCK = """
import threading, tensor_relay
server = tensor_relay.Server("127.0.0.1:0", arrays="numpy", drain_timeout=0.05)
@server.route("stuck")
def stuck(request, call):
    yield {}
    threading.Event().wait()
server.run(on_bound=lambda: print(f"listening on 127.0.0.1:{server.port}", flush=True))
"""

WORKER = """
import contextlib, sys, torch, tensor_relay
server = tensor_relay.Server("127.0.0.1:0", transport=sys.argv[1], device=sys.argv[2])
@server.route("count")
def count(request, call):
    x = request["x"]
    with torch.cuda.stream(torch.cuda.Stream()) if x.is_cuda else contextlib.nullcontext():
        out = call.empty(x.shape, x.dtype) if request["pooled"] else torch.empty_like(x)
        for step in range(3):
            if x.is_cuda:
                torch.cuda._sleep(20_000_000)
            yield {"x": torch.add(x, step, out=out), "host": [torch.full((20_000,), step)]}
@server.route("exports")
async def exports(request, call):
    links = server._calls.links.pools
    slabs = [s for k in links for c in k.channels for s in getattr(c, "_exposed", {}).values()]
    return {"torch": any(slab.from_torch for slab in slabs)}
server.run(on_bound=lambda: print(f"listening on 127.0.0.1:{server.port}", flush=True))
"""


@pytest.mark.parametrize("link", LINKS)
async def test_tensors_are_read_behind_the_handlers_stream(link):
    transport, device = link
    async with (
        process("-c", WORKER, transport, device) as (_, address),
        new_client(address, transport=transport, device=device) as client,
    ):
        for size in (1, 5000, 6_000_000):
            x = torch.arange(size, dtype=torch.int32, device=device)
            for pooled in (False, True):
                replies = await collect(client.stream("count", {"x": x, "pooled": pooled}))
                assert len(replies) == 3
                for step, reply in enumerate(replies):
                    assert reply["x"].equal(x + step) and reply["host"][0].eq(step).all()
        assert not (await client.call("exports"))["torch"]
        await until(lambda: is_idle(client))


async def test_echo_and_ticks():
    async with listening("--id", "one") as (_, address), new_client(address) as client:
        for dtype in (torch.bfloat16, torch.float8_e5m2, torch.float4_e2m1fn_x2, torch.int64):
            sent = torch.randint(0, 256, (3, 40_000), dtype=torch.uint8).view(dtype)
            back = (await client.call("echo", {"x": [sent]}))["x"][0]
            assert back.dtype == dtype and back.view(torch.uint8).equal(sent.view(torch.uint8))
        for request, count in [({}, 1), ({"count": 0}, 0), ({"count": "3", "every_ms": "20.5"}, 3)]:
            started, replies = time.monotonic(), client.stream("ticks", request)
            assert [dict(r) async for r in replies] == [{"tick": n} for n in range(count)]
            assert replies.server == "one" and time.monotonic() - started > 0.0205 * (count - 1)
        for name in ("count", "every_ms"):
            for bad in (-1, "many", True, float("nan"), "NaN", 2e9, None, b"1", torch.ones(1)):
                with fails(Status.INVALID_ARGUMENT, name):
                    await client.call("ticks", {name: bad})
        with fails(Status.INVALID_ARGUMENT, "1.5"):
            await client.call("ticks", {"count": 1.5})


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP])
async def test_a_signal_in_the_middle_of_a_call(number):
    async with listening() as (child, address), new_client(address, peer_timeout=1) as client:
        replies = client.stream("ticks", {"count": 20, "every_ms": 10}, timeout=20)
        await anext(replies)
        child.send_signal(number)
        if number == signal.SIGTERM:
            assert len(await collect(replies)) == 19
            assert await asyncio.to_thread(child.wait, 10) == 0
        else:
            with fails(Status.UNAVAILABLE, "lost server"):
                await collect(replies)


async def test_a_stuck_thread_does_not_keep_the_process():
    async with process("-c", STUCK) as (child, address), new_client(address) as client:
        replies = client.stream("stuck", timeout=20)
        await anext(replies)
        child.terminate()
        with fails(Status.UNAVAILABLE, "shut down"):
            await anext(replies)
        assert await asyncio.to_thread(child.wait, 10) == 0


def test_bad_input_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, text in [
            (f"127.0.0.1:{taken.getsockname()[1]}", "in use"),
            ("127.0.0.1", "HOST:PORT"),
            ("127.0.0.1:0 --drain-timeout soon", "soon"),
            ("127.0.0.1:0 --tls-cert absent --tls-key absent", "absent"),
        ]:
            command = ["-m", "tensor_relay", "listen", "--device", "cpu", *arguments.split()]
            child = python(*command, stderr=subprocess.PIPE)
            out, error = child.communicate(timeout=30)
            assert (child.returncode, out, error.count("\n")) == (2, "", 1) and text in error
