"""The Python side of `bench --case decode`: a decode loop, with and without sending its rows.

Usage: decode_loop.py FOLDER services|streams TRANSPORT
"""

import asyncio
import socket
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import torch

import tensor_relay

Sinks = Sequence[tensor_relay.Stream] | Sequence[tensor_relay.Call]
# Queues a step, and gives what to await for its end.
Stepper = Callable[[], Awaitable[Any]]

WIDTH = 4096
# Short, so that every way of sending meets the same clocks of the GPU.
BLOCK_STEPS = 30


class Model:
    """256 products of [rows, 4096] by [4096, 4096], and an output that a receiver can check.

    Word `j` of row `r` is `r + 31 * j`, plus the number of rows for each step so far.
    """

    def __init__(self, rows: int, row_bytes: int) -> None:
        def draw(height: int) -> torch.Tensor:
            return torch.randn(height, WIDTH, device="cuda", dtype=torch.bfloat16)

        self._weights = [draw(WIDTH) / 64 for _ in range(64)]
        self._input = draw(rows)
        words = 31 * torch.arange(row_bytes // 4)
        self.output = (torch.arange(rows)[:, None] + words).to("cuda", torch.int32)
        self.rows = tensor_relay.Rows("cuda")
        self._forward()
        torch.cuda.synchronize()
        self.graph, self.sending_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self._forward()
        with torch.cuda.graph(self.sending_graph):
            self.rows.capture(self._forward())

    def _forward(self) -> torch.Tensor:
        hidden = self._input
        for weight in self._weights * 4:
            hidden = hidden @ weight
        return self.output.add_(len(self.output))


class Trial:
    def __init__(self, model: Model, sinks: Sinks) -> None:
        self._model = model
        self._sinks = sinks
        self.sent = self.left_behind = 0
        self.steppers: dict[str, Stepper] = {
            "nothing": self._nothing,
            "send": self._send,
            "replay": self._replay,
        }
        self._streams = [sink for sink in sinks if isinstance(sink, tensor_relay.Stream)]
        if self._streams:
            self.steppers["puts"] = self._puts

    async def measure(self, seconds: float) -> dict[str, float]:
        """The median over blocks of each way's mean step, in nanoseconds."""
        took: dict[str, list[float]] = {}
        while not took or sum(took["awaited_nothing"]) * BLOCK_STEPS < seconds * 1e9:
            for pace, ahead in {"awaited": 0, "overlapped": 1}.items():
                for way, stepper in self.steppers.items():
                    took.setdefault(f"{pace}_{way}", []).append(await self._block(stepper, ahead))
        return {name: statistics.median(each) for name, each in took.items()}

    @staticmethod
    async def _block(stepper: Stepper, ahead: int) -> float:
        await stepper()
        started = time.perf_counter_ns()
        queued = [stepper() for _ in range(ahead)]
        for _ in range(BLOCK_STEPS - ahead):
            queued.append(stepper())
            await queued.pop(0)
        for step in queued:
            await step
        return (time.perf_counter_ns() - started) / BLOCK_STEPS

    def _nothing(self) -> Awaitable[None]:
        self._model.graph.replay()
        end = torch.cuda.current_stream().record_event()

        async def ended() -> None:
            end.synchronize()

        return ended()

    def _send(self) -> Awaitable[None]:
        self._model.graph.replay()
        return self._count(self._model.rows.send(self._model.output, self._sinks))

    def _replay(self) -> Awaitable[None]:
        return self._count(self._model.rows.replay(self._model.sending_graph, self._sinks))

    def _puts(self) -> Awaitable[object]:
        self._model.graph.replay()
        self.sent += len(self._streams)
        # A put's source must stay as it is until it has arrived.
        rows = zip(self._streams, self._model.output.clone(), strict=True)
        return asyncio.gather(*(stream.put(row) for stream, row in rows))

    async def _count(self, step: tensor_relay.Step) -> None:
        went = (await step).count(True)
        self.sent += went
        self.left_behind += len(self._sinks) - went


async def run_trial(model: Model, sinks: Sinks, warmup: float, seconds: float) -> None:
    trial = Trial(model, sinks)
    await trial.measure(warmup)
    # A JVM that is still compiling falls behind.
    trial.left_behind = 0
    figures = await trial.measure(seconds) | {"sent": trial.sent}
    if trial.left_behind:
        raise RuntimeError(f"{trial.left_behind} rows did not go: give it a longer --warmup")
    print("result", *(f"{name}={value:.0f}" for name, value in figures.items()), flush=True)


def announce(folder: Path, port: int) -> None:
    (folder / "port.draft").write_text(str(port))
    (folder / "port.draft").rename(folder / "port")


async def read_plan() -> tuple[Model, float, float]:
    print("result", flush=True)
    words = (await asyncio.to_thread(sys.stdin.readline)).split()
    model = await asyncio.to_thread(Model, int(words[7]), int(words[1]))
    return model, int(words[3]) / 1e9, int(words[4]) / 1e9


async def as_service(folder: Path, transport: str) -> None:
    server = tensor_relay.Server("127.0.0.1:0", transport=transport, device="cuda")
    calls: asyncio.Queue[tensor_relay.Call] = asyncio.Queue()
    over = asyncio.Event()

    @server.route("generate", max_calls=4096)
    async def generate(_request: object, call: tensor_relay.Call) -> None:
        calls.put_nowait(call)
        await over.wait()

    async with server:
        announce(folder, server.port)
        model, warmup, seconds = await read_plan()
        await run_trial(model, [await calls.get() for _ in model.output], warmup, seconds)
        over.set()
        await asyncio.to_thread(sys.stdin.read)


async def as_rank(folder: Path, transport: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    announce(folder, port)
    async with await tensor_relay.connect(
        f"tcp://127.0.0.1:{port}", rank=0, world_size=2, transport=transport, device="cuda"
    ) as relay:
        model, warmup, seconds = await read_plan()
        streams = [relay.stream(1, f"call-{row}") for row in range(len(model.output))]
        await run_trial(model, streams, warmup, seconds)
        await asyncio.gather(*(stream.end() for stream in streams))
        await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    play = as_rank if sys.argv[2] == "streams" else as_service
    asyncio.run(play(Path(sys.argv[1]), sys.argv[3]))
