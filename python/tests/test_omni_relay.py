"""The relay for sglang-omni, through its interface alone. `engines/` has the real pipeline."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess

import pytest
import torch
from services import python
from support import until

from tensor_relay import (
    MismatchError,
    PeerLostError,
    RejectedError,
    RelayClosedError,
    RelayTimeoutError,
)
from tensor_relay.sglang_omni import OmniRelay

ONES = torch.ones(8, dtype=torch.uint8)
SENDER = """
import asyncio, json, torch
from tensor_relay.sglang_omni import OmniRelay

async def main():
    relay = OmniRelay("other")
    put = await relay.put_async(torch.ones(8, dtype=torch.uint8))
    print(json.dumps(put.metadata), flush=True)
    await put.wait_for_completion(90)

asyncio.run(main())
"""


@contextlib.asynccontextmanager
async def relays(**options):
    sender, receiver = OmniRelay("sender", **options), OmniRelay("receiver", **options)
    try:
        yield sender, receiver
        assert sender.held_bytes() == receiver.held_bytes() == 0
    finally:
        await asyncio.gather(sender.aclose(), receiver.aclose())


async def get(relay, metadata, timeout=20):
    destination = torch.zeros(metadata["transfer_info"]["size"], dtype=torch.uint8)
    await (await relay.get_async(metadata, destination)).wait_for_completion(timeout)
    return destination


async def take(relay, put):
    data = await get(relay, json.loads(json.dumps(put.metadata)))
    put.mark_receiver_done()
    await put.wait_for_completion()
    return data


@pytest.mark.parametrize("count", [0, 1, 1000, 3 << 20])
async def test_a_get_has_the_bytes_as_they_were_at_the_put(count):
    async with relays() as (sender, receiver):
        source = torch.randn(count, 2).to(torch.bfloat16)[:, 0]
        expected = source.clone()
        put = await sender.put_async(source, "request", receiver_id="next")
        source.zero_()
        assert torch.equal((await take(receiver, put)).view(torch.bfloat16), expected)


async def test_many_puts_are_taken_at_once_in_any_order():
    async with relays() as (sender, receiver):
        sources = [torch.full((1 + 499 * n,), n, dtype=torch.uint8) for n in range(200)]
        puts = await asyncio.gather(*(sender.put_async(each, "same") for each in sources))
        taken = await asyncio.gather(*(take(receiver, put) for put in reversed(puts)))
        assert all(map(torch.equal, taken, reversed(sources)))


@pytest.mark.parametrize("end", ["timeout", "cancel", "receiver"])
async def test_a_put_that_fails_costs_no_other(end):
    async with relays() as (sender, receiver):
        lost, kept = await sender.put_async(ONES, "a"), await sender.put_async(ONES, "b")
        waiting = asyncio.create_task(lost.wait_for_completion(0.01 if end == "timeout" else 60))
        await asyncio.sleep(0)
        if end == "cancel":
            waiting.cancel()
        elif end == "receiver":
            lost.mark_receiver_failed(LookupError())
        errors = {"timeout": TimeoutError, "cancel": asyncio.CancelledError}
        with pytest.raises(errors.get(end, LookupError)):
            await waiting
        with pytest.raises(RejectedError, match="the put has ended"):
            await get(receiver, lost.metadata)
        assert torch.equal(await take(receiver, kept), ONES)


async def test_a_stalled_receiver_holds_up_only_its_own_puts():
    async with relays(slot_size_mb=1, credits=1, timeout=0.05) as (sender, receiver):
        large = await sender.put_async(torch.zeros(1 << 20), receiver_id="stalled")
        with pytest.raises(RelayTimeoutError, match="stalled has not taken"):
            await sender.put_async(ONES, receiver_id="stalled")
        assert torch.equal(await take(receiver, await sender.put_async(ONES)), ONES)
        waiting = asyncio.create_task(sender.put_async(ONES, receiver_id="stalled"))
        await asyncio.sleep(0)
        assert not waiting.done()
        large.mark_receiver_done()
        assert torch.equal(await take(receiver, await waiting), ONES)


async def test_a_stopped_or_dead_sender_fails_only_the_gets_from_it():
    async with relays() as (sender, receiver):
        with python("-c", SENDER) as other:
            try:
                metadata = json.loads(await asyncio.to_thread(other.stdout.readline))
                assert torch.equal(await get(receiver, metadata), ONES)
                other.send_signal(signal.SIGSTOP)
                await asyncio.to_thread(os.waitpid, other.pid, os.WUNTRACED)
                with pytest.raises(RelayTimeoutError, match="a get from other"):
                    await get(receiver, metadata, 0.05)
                under_way = asyncio.create_task(get(receiver, metadata))
                assert torch.equal(await take(receiver, await sender.put_async(ONES)), ONES)
            finally:
                other.kill()
        for attempt in (under_way, get(receiver, metadata)):
            with pytest.raises(PeerLostError, match="a get from other"):
                await attempt
        assert torch.equal(await take(receiver, await sender.put_async(ONES)), ONES)
        assert len(receiver._clients) == 1


async def let_heartbeats_pass(monkeypatch):
    """Moves the event loop's clock past the usual peer timeout, a beat at a time."""
    loop = asyncio.get_running_loop()
    for _ in range(10):
        monkeypatch.setattr(loop, "time", lambda earlier=loop.time: earlier() + 3.1)
        beaten = asyncio.Event()
        loop.call_later(0, beaten.set)
        await beaten.wait()


async def test_a_get_outlasts_a_pause_of_its_sender(monkeypatch):
    async with relays() as (_, receiver):
        with python("-c", SENDER) as other:
            try:
                metadata = json.loads(await asyncio.to_thread(other.stdout.readline))
                await get(receiver, metadata)
                other.send_signal(signal.SIGSTOP)
                await asyncio.to_thread(os.waitpid, other.pid, os.WUNTRACED)
                under_way = asyncio.create_task(get(receiver, metadata, 60))
                await let_heartbeats_pass(monkeypatch)
                other.send_signal(signal.SIGCONT)
                assert torch.equal(await under_way, ONES)
            finally:
                other.kill()


async def test_a_put_can_still_be_taken_after_cleanup():
    async with relays() as (sender, receiver):
        put = await sender.put_async(ONES, "request")
        getting = asyncio.create_task(take(receiver, put))
        await asyncio.sleep(0)
        sender.cleanup("request")
        receiver.cleanup("request")
        assert torch.equal(await getting, ONES)


async def test_cleanup_drops_what_nobody_takes():
    async with relays(timeout=0.01) as (sender, receiver):
        names = ["a", "a:stream:one:two:0:0", "ab"]
        *dropped, other = [await sender.put_async(ONES, name) for name in names]
        sender.cleanup("a")
        await until(lambda: sender.held_bytes() == ONES.nbytes)
        for put in dropped:
            with pytest.raises(RelayTimeoutError):
                await put.wait_for_completion()
        assert torch.equal(await take(receiver, other), ONES)


async def test_a_get_is_checked_before_it_writes():
    async with relays() as (sender, receiver):
        put = await sender.put_async(ONES)
        for destination in (torch.zeros(1), torch.zeros(8, 2)[:, 0]):
            with pytest.raises(MismatchError, match="at least 8 bytes"):
                await receiver.get_async(put.metadata, destination)
        with pytest.raises(MismatchError, match="another relay"):
            await get(receiver, {"engine_id": "old", "transfer_info": {"size": 8}})
        with pytest.raises(MismatchError, match="8 bytes, not 9"):
            await get(receiver, put.metadata | {"transfer_info": {"size": 9, "key": put.key}})
        put.mark_receiver_done()


async def test_closing_fails_what_is_open():
    async with relays() as (sender, receiver):
        put = await sender.put_async(ONES)
        getting = asyncio.create_task(get(receiver, put.metadata))
        await asyncio.sleep(0)
        receiver.close()
        sender.close()
        for operation in (getting, put.wait_for_completion(), sender.put_async(ONES)):
            with pytest.raises(RelayClosedError):
                await operation


async def test_a_relay_that_was_closed_outside_its_loop_can_be_awaited():
    async with asyncio.timeout(20), relays() as (sender, receiver):
        await take(receiver, await sender.put_async(ONES))
        await asyncio.to_thread(sender.close)
        await sender.aclose()


def test_the_package_imports_neither_torch_nor_sglang_omni():
    code = "import sys, tensor_relay; print({'torch', 'sglang_omni'} & set(sys.modules))"
    with python("-c", code) as child:
        assert child.communicate(timeout=60)[0] == "set()\n"


async def acquaint(sender, receiver):
    """After a first get, puts for "next" go straight to the receiver."""
    await take(receiver, await sender.put_async(ONES, receiver_id="next"))


@pytest.mark.parametrize("count", [0, 1, 1000, 3 << 20])
async def test_a_known_receiver_has_the_bytes_and_the_sender_no_copy(count):
    async with relays() as (sender, receiver):
        await acquaint(sender, receiver)
        source = torch.randn(count)
        expected = source.clone()
        put = await sender.put_async(source, receiver_id="next")
        source.zero_()
        assert put.data is None
        assert (await get(receiver, put.metadata)).numpy().tobytes() == expected.numpy().tobytes()
        with pytest.raises(RejectedError, match="next has already had"):
            await get(receiver, put.metadata)
        put.mark_receiver_done()


@pytest.mark.parametrize("end", ["failure", "acknowledgement", "close"])
async def test_a_receiver_drops_what_it_never_takes(end):
    async with relays(timeout=0.01) as (sender, receiver):
        await acquaint(sender, receiver)
        put = await sender.put_async(ONES, receiver_id="next")
        await until(lambda: receiver.held_bytes() == ONES.nbytes)
        if end == "failure":
            put.mark_receiver_failed(LookupError())
        elif end == "acknowledgement":
            put.mark_receiver_done()
        else:
            sender.close()
        await until(lambda: receiver.held_bytes() == 0)


async def test_what_has_arrived_outlives_its_sender():
    async with relays() as (sender, receiver):
        await acquaint(sender, receiver)
        put = await sender.put_async(ONES, receiver_id="next")
        await sender.aclose()
        assert torch.equal(await get(receiver, put.metadata), ONES)


async def test_a_receiver_that_starts_again_gets_the_later_puts():
    async with relays() as (sender, receiver), relays() as (_, successor):
        await acquaint(sender, receiver)
        lost = await sender.put_async(ONES, receiver_id="next")
        await receiver.aclose()
        later = await sender.put_async(ONES, receiver_id="next")
        with pytest.raises(RejectedError, match="next has already had"):
            await get(successor, lost.metadata)
        assert torch.equal(await take(successor, later), ONES)
        lost.mark_receiver_failed(LookupError())


RECEIVER = """
import asyncio, json, sys, torch
from tensor_relay.sglang_omni import OmniRelay

async def main():
    relay = OmniRelay("other", device=sys.argv[1])
    while line := await asyncio.to_thread(sys.stdin.readline):
        metadata = json.loads(line)
        data = torch.zeros(metadata["transfer_info"]["size"], dtype=torch.uint8, device=sys.argv[1])
        await (await relay.get_async(metadata, data)).wait_for_completion()
        print(json.dumps([data.min().item(), data.max().item(), data.numel()]), flush=True)
    await relay.aclose()

asyncio.run(main())
"""


async def test_a_sender_keeps_its_links_through_a_pause_of_the_receiver(monkeypatch):
    async with relays() as (sender, _):
        with python("-c", RECEIVER, "cpu", stdin=subprocess.PIPE) as other:
            try:
                put = await sender.put_async(ONES)
                print(json.dumps(put.metadata), file=other.stdin, flush=True)
                await asyncio.to_thread(other.stdout.readline)
                put.mark_receiver_done()
                other.send_signal(signal.SIGSTOP)
                await asyncio.to_thread(os.waitpid, other.pid, os.WUNTRACED)
                await let_heartbeats_pass(monkeypatch)
                assert len(sender._outlets) == sender._server.stats().clients == 1
            finally:
                other.kill()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
async def test_a_source_can_be_reused_whether_or_not_its_receiver_is_stopped(device):
    sender = OmniRelay("sender", device=device)
    source = torch.empty(1 << 20, dtype=torch.uint8, device=device)

    async def put(value):
        operation = await sender.put_async(source.fill_(value), receiver_id="next")
        source.zero_()
        return operation

    async def check(operation, value):
        print(json.dumps(operation.metadata), file=other.stdin, flush=True)
        line = await asyncio.to_thread(other.stdout.readline)
        assert json.loads(line) == [value, value, len(source)]
        operation.mark_receiver_done()

    with python("-c", RECEIVER, device, stdin=subprocess.PIPE) as other:
        try:
            for value in range(1, 20):
                await check(await put(value), value)
            other.send_signal(signal.SIGSTOP)
            await asyncio.to_thread(os.waitpid, other.pid, os.WUNTRACED)
            kept = {value: await put(value) for value in range(20, 25)}
            assert all(operation.data is not None for operation in kept.values())
            other.send_signal(signal.SIGCONT)
            for value, operation in kept.items():
                await check(operation, value)
            await check(await put(25), 25)
            other.stdin.close()
            assert await asyncio.to_thread(other.wait, 30) == 0
        finally:
            other.kill()
            await sender.aclose()
