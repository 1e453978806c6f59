"""Rows go to their own streams and calls, over every link."""

import asyncio
import os
import signal

import numpy as np
import pytest
import torch
from services import collect, serving
from support import Jvm, ask, noise, pair, subscribed, until

from tensor_relay import RejectedError, RelayError, Rows


@pytest.mark.parametrize("width", [1, 8192, 70_001])
async def test_each_row_reaches_its_stream_although_the_batch_is_overwritten(relay, width):
    rows = Rows(relay.device)
    streams = [ask(relay, "echo") for _ in range(3)]
    for _ in range(4):
        batch = noise(relay, 4, width + 3)[:, 3:]
        expected = batch.clone()
        step = rows.send(batch, [streams[2], None, streams[0], streams[1]])
        batch.zero_()
        assert await step == [True, False, True, True]
        for stream, row in zip(streams, [2, 3, 0], strict=True):
            assert torch.equal(await stream.receive(), expected[row])
    for stream in streams:
        stream.cancel()


async def test_a_stalled_or_cancelled_stream_holds_up_no_other(relay):
    rows = Rows(relay.device, "hidden")
    stalled, cancelled, live = ask(relay, "stall", count=2), ask(relay, "echo"), ask(relay, "echo")
    await subscribed(stalled, cancelled, live)
    went = []
    for step in range(8):
        if step == 1:
            cancelled.cancel()
        batch = noise(relay, 3, 2, 50).transpose(1, 2)
        went.append(await rows.send(batch, [stalled, cancelled, live]))
        assert torch.equal((await live.receive_message())["hidden"], batch[2])

    assert went == [[True] * 3] + [[True, False, True]] * 5 + [[False, False, True]] * 2
    assert stalled.is_open and not stalled.has_room and not cancelled.is_open
    stalled.cancel()
    live.cancel()


async def test_rows_for_one_stream_go_as_far_as_it_has_room(relay):
    stream = ask(relay, "stall", count=2)
    await subscribed(stream)
    assert await Rows(relay.device).send(noise(relay, 7, 8), [stream] * 7) == [True] * 6 + [False]
    stream.cancel()


async def test_few_rows_wait_for_a_stopped_receiver_that_has_asked_for_all():
    with Jvm(peer_timeout=600) as jvm:
        async with await jvm.connect(peer_timeout=600, close_timeout=1) as relay:
            rows, stream = Rows("cpu"), ask(relay, "eager")
            await subscribed(stream)
            jvm.process.send_signal(signal.SIGSTOP)
            os.waitpid(jvm.process.pid, os.WUNTRACED)
            went = [n for n in range(1000) if await rows.send(np.array([n]), [stream]) == [True]]
            jvm.process.send_signal(signal.SIGCONT)

            assert went == [*range(64 + 256)]
            assert [int(await stream.receive()) for _ in went] == went
            assert stream.has_room
            stream.cancel()


async def test_a_row_that_is_refused_fails_its_stream_on_both_sides():
    async with pair(max_message_bytes=1 << 20) as (a, b):
        out, into = a.stream(1, "s"), b.stream(0, "s")
        receiving = asyncio.create_task(into.receive())
        await subscribed(out)
        await Rows("cpu").send(np.zeros((1, 2 << 20), np.uint8), [out])
        with pytest.raises(RejectedError, match="max_message_bytes"):
            await out.end()
        with pytest.raises(RelayError):
            await receiving


async def test_one_loop_answers_calls_that_come_and_go():
    async with serving() as (server, client):
        running = {}

        @server.route("count")
        async def count(request, call):
            done = asyncio.Event()
            running[call] = list(range(request["to"])), done
            try:
                await done.wait()
            finally:
                del running[call]

        async def decode():
            rows = Rows("cpu", "n")
            while True:
                await until(lambda: any(left for left, _ in running.values()))
                work = [(call, left, done) for call, (left, done) in running.items() if left]
                batch = np.array([left[0] for _, left, _ in work])
                went = await rows.send(batch, [call for call, _, _ in work])
                for (_, left, done), gone in zip(work, went, strict=True):
                    if gone and left.pop(0) is not None and not left:
                        done.set()

        loop = asyncio.create_task(decode())
        sizes = [3, 40, 1]
        answers = await asyncio.gather(*(collect(client.stream("count", {"to": n})) for n in sizes))
        loop.cancel()

    assert [[int(reply["n"]) for reply in each] for each in answers] == [[*range(n)] for n in sizes]


@pytest.mark.parametrize(
    ("batch", "sinks", "error", "text"),
    [
        (np.zeros((2, 3)), [None], ValueError, "2 rows for 1 sinks"),
        (np.zeros(()), [], ValueError, "has no rows"),
        (np.zeros((1, 3)), ["stream"], TypeError, "a sink is"),
        ([[1.0]], [None], TypeError, "not a list"),
        (torch.zeros(1, device="meta"), [None], ValueError, "is on meta"),
    ],
)
def test_bad_input_is_named(batch, sinks, error, text):
    with pytest.raises(error, match=text):
        Rows("cpu").send(batch, sinks)
