"""Times puts from Python to a JVM on a GPU, beside torch.multiprocessing and hand-written CUDA.

Sources rotate among four tensors that were filled beforehand, and one of each size is sent back
and checked afterwards. The floor needs `nvcc`. `--device cpu` runs the same over `shm`. In the
bundle, the command is `./tensor-relay`.
"""

import argparse
import asyncio
import json
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing as mp

import tensor_relay

SMALL, LARGE = 4096, 256 << 20
SOURCES = 4
WARM_UP = 1.5
PUT_SMALL = "4 KiB torch tensor, to the JVM"
PIPE_SMALL = "4 KiB, torch.multiprocessing"
PUT_LARGE = "256 MiB from the pool, to the JVM"
FLOOR_LARGE = "256 MiB, native floor"

Transfer = Callable[[torch.Tensor], Awaitable[object]]


def synchronize(device: str) -> None:
    if device != "cpu":
        torch.cuda.current_stream(device).synchronize()


def receive_by_pipe(pipe: Connection, device: str) -> None:
    destination = torch.empty(SMALL, dtype=torch.uint8, device=device)
    while (shared := pipe.recv()) is not None:
        destination.copy_(shared)
        synchronize(device)
        del shared
        pipe.send(None)


@contextmanager
def multiprocessing_peer(device: str) -> Iterator[Transfer]:
    """A tensor through a pipe, a copy by the receiver, and a word back."""
    context = mp.get_context("spawn")
    pipe, far_end = context.Pipe()
    receiver = context.Process(target=receive_by_pipe, args=(far_end, device), daemon=True)
    receiver.start()
    far_end.close()

    async def transfer(tensor: torch.Tensor) -> None:
        pipe.send(tensor)
        pipe.recv()

    yield transfer
    pipe.send(None)
    receiver.join()


async def median_us(transfer: Transfer, sources: Sequence[torch.Tensor], seconds: float) -> float:
    """One transfer at a time, each until the sender knows that it has arrived."""
    times: list[int] = []
    end = time.monotonic() + seconds
    while len(times) < 3 or time.monotonic() < end:
        source = sources[len(times) % SOURCES]
        start = time.perf_counter_ns()
        await transfer(source)
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1000


async def floor_us(launcher: str, transport: str, seconds: float) -> float:
    options = f"--transport {transport} --bytes {LARGE} --warmup 0.3 --seconds {seconds}"
    command = [launcher, "bench", *options.split(), "--floor", "--json"]
    output = await asyncio.to_thread(subprocess.check_output, command)
    return float(json.loads(output)["floor"]["p50_us"])


async def check(relay: tensor_relay.Relay, source: torch.Tensor) -> None:
    with relay.stream(0, "check") as stream:
        _, back = await asyncio.gather(stream.send([source]), stream.receive())
    if not torch.equal(back, source):
        sys.exit("benchmark: a tensor came back with wrong bytes")


async def measure(
    rendezvous: str, launcher: str, transport: str, device: str, rounds: int, seconds: float
) -> dict[str, list[float]]:
    def noise(size: int) -> torch.Tensor:
        return torch.randint(1, 256, (size,), dtype=torch.uint8, device=device)

    with multiprocessing_peer(device) as by_pipe:
        async with await tensor_relay.connect(
            rendezvous, rank=1, world_size=2, transport=transport, device=device, timeout=120
        ) as relay:
            small = [noise(SMALL) for _ in range(SOURCES)]
            large = [relay.empty(LARGE, torch.uint8) for _ in range(SOURCES)]
            for source in large:
                # On the host this takes long enough to hold up the heartbeats.
                source.copy_(await asyncio.to_thread(noise, LARGE))
            synchronize(device)
            trials = {
                PUT_SMALL: partial(median_us, relay.put, small),
                PIPE_SMALL: partial(median_us, by_pipe, small),
                PUT_LARGE: partial(median_us, relay.put, large),
            }
            for trial in trials.values():
                await trial(WARM_UP)
            trials[FLOOR_LARGE] = partial(floor_us, launcher, transport)
            medians: dict[str, list[float]] = {name: [] for name in trials}
            for _ in range(rounds):
                for name, trial in trials.items():
                    medians[name].append(await trial(seconds))
            for source in (small[0], large[0]):
                await check(relay, source)
    return medians


def report(medians: dict[str, list[float]], device: str) -> None:
    print(torch.cuda.get_device_name(device) if device != "cpu" else "Host memory, over shm")
    middle = {name: statistics.median(values) for name, values in medians.items()}
    for name, values in medians.items():
        print(f"{name:36}{middle[name]:10.1f} us  ({min(values):.1f} to {max(values):.1f})")
    speedup, share = middle[PIPE_SMALL] / middle[PUT_SMALL], middle[FLOOR_LARGE] / middle[PUT_LARGE]
    print(f"4 KiB is {speedup:.1f}x as quick as torch.multiprocessing; the target on a GPU is 5x")
    print(f"256 MiB reaches {share:.0%} of the floor; the target on a GPU is 80%")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher", help="bin/tensor-relay, or the bundle's tensor-relay")
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu to go over shm")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="the span of one trial")
    arguments = parser.parse_args()
    launcher, device = arguments.launcher, arguments.device
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    if device != "cpu" and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU")
    transport = "shm" if device == "cpu" else "cuda-ipc"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        rendezvous = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    options = f"--rendezvous {rendezvous} --transport {transport} --device {device} --timeout 2m"
    with subprocess.Popen([launcher, "echo", "--drain", *options.split()]) as jvm:
        try:
            measuring = measure(
                rendezvous, launcher, transport, device, arguments.rounds, arguments.seconds
            )
            report(asyncio.run(measuring), device)
        finally:
            jvm.terminate()


if __name__ == "__main__":
    main()
