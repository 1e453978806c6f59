"""Times TensorRelay beside sglang-omni's own relay, both through its relay interface.

TENSOR_RELAY_SGLANG_OMNI names a checkout. Its relay is `cuda_ipc` on a GPU, and `shm` on the host.
Each relay has two processes, and the relays take turns. One transfer runs at a time, as in a
pipeline: the put, its metadata through a socket, the get, an acknowledgement, and the put's end.

"At rest" sends a tensor that was written beforehand, and checks every byte of each trial's first
and last transfer. "Rewritten" writes the source and checks every byte for each transfer, outside
the timed span. On a GPU, its transfers so include the switch from one process to the other.
"""

import argparse
import asyncio
import contextlib
import multiprocessing
import os
import pickle
import socket
import statistics
import sys
import time
import traceback
from collections import defaultdict
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from tensor_relay.sglang_omni import OmniRelay

OURS = "TensorRelay"
SIZES = {"4 KiB": 4096, "256 MiB": 256 << 20}
TARGET = 5
ODD = 0x2545F4914F6CDD1D


class Trial(NamedTuple):
    nbytes: int
    rewritten: bool
    seconds: float


class Control:
    """Stands for a pipeline's control plane."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def tell(self, *message: object) -> None:
        data = pickle.dumps(message)
        self._writer.write(len(data).to_bytes(4) + data)

    async def hear(self) -> Any:  # noqa: ANN401
        length = int.from_bytes(await self._reader.readexactly(4))
        return pickle.loads(await self._reader.readexactly(length))

    async def ask(self, *message: object) -> None:
        self.tell(*message)
        await self.hear()


def synchronize(tensor: torch.Tensor) -> None:
    if tensor.is_cuda:
        torch.cuda.synchronize(tensor.device)


def fill(tensor: torch.Tensor, serial: int) -> torch.Tensor:
    """Every word differs from the others, and from its value for any other serial."""
    words = tensor.view(torch.int64)
    torch.arange(len(words), out=words).add_(serial << 32).mul_(ODD)
    synchronize(tensor)
    return tensor


class Sender:
    def __init__(self, relay: Any, control: Control) -> None:  # noqa: ANN401
        self._relay, self._control = relay, control
        self._sources = buffers(relay.device)
        self._serial = 0

    async def control_us(self, seconds: float) -> float:
        """What any relay's transfer takes at least."""
        times: list[int] = []
        while sum(times) < seconds * 1e9:
            start = time.perf_counter_ns()
            await self._control.ask("nothing", 0, None)
            times.append(time.perf_counter_ns() - start)
        return statistics.median(times) / 1000

    async def median_us(self, trial: Trial) -> float:
        if trial.nbytes == 0:
            return await self.control_us(trial.seconds)
        source = self._sources[trial.nbytes]
        self._rewrite(source)
        await self._transfer(source)
        await self._check(source)
        # Untimed too, since a relay may take another path once it knows its receiver.
        await self._transfer(source)
        await self._check(source)
        times: list[int] = []
        end = time.monotonic() + trial.seconds
        while len(times) < 3 or time.monotonic() < end:
            if trial.rewritten:
                self._rewrite(source)
            times.append(await self._transfer(source))
            if trial.rewritten:
                await self._check(source)
        if not trial.rewritten:
            await self._check(source)
        return statistics.median(times) / 1000

    def _rewrite(self, source: torch.Tensor) -> None:
        self._serial += 1
        fill(source, self._serial)

    async def _transfer(self, source: torch.Tensor) -> int:
        start = time.perf_counter_ns()
        put = await self._relay.put_async(source, request_id="bench", receiver_id="receiver")
        await self._control.ask("get", source.nbytes, put.metadata)
        put.mark_receiver_done()
        await put.wait_for_completion()
        return time.perf_counter_ns() - start

    async def _check(self, source: torch.Tensor) -> None:
        await self._control.ask("check", source.nbytes, self._serial)


def buffers(device: str) -> dict[int, torch.Tensor]:
    return {size: torch.zeros(size, dtype=torch.uint8, device=device) for size in SIZES.values()}


async def send(relay: Any, control: Control, orders: Connection) -> None:  # noqa: ANN401
    sender = Sender(relay, control)
    await control.hear()
    orders.send(torch.cuda.get_device_name(relay.device) if relay.device != "cpu" else "the host")
    # On a thread, so that heartbeats go on between trials.
    while (trial := await asyncio.to_thread(orders.recv)) is not None:
        orders.send(await sender.median_us(trial))
    control.tell("stop", 0, None)


async def receive(relay: Any, control: Control) -> None:  # noqa: ANN401
    destinations, expected = buffers(relay.device), buffers(relay.device)
    while True:
        control.tell()
        verb, nbytes, detail = await control.hear()
        if verb == "stop":
            return
        if verb == "nothing":
            continue
        destination = destinations[nbytes]
        if verb == "get":
            get = await relay.get_async(detail, destination, request_id="bench")
            await get.wait_for_completion()
        elif torch.equal(destination, fill(expected[nbytes], detail)):
            synchronize(destination.zero_())
        else:
            raise AssertionError(f"a tensor of {nbytes} bytes arrived with wrong bytes")


async def run_side(name: str, device: str, peer: socket.socket, orders: Connection | None) -> None:
    if device != "cpu":
        torch.cuda.set_device(device)
    engine_id = "sender" if orders else "receiver"
    if name == OURS:
        relay = OmniRelay(engine_id, device=device)
    else:
        sys.path.insert(0, os.environ["TENSOR_RELAY_SGLANG_OMNI"])
        import_module(f"sglang_omni.relay.{name}")
        base = import_module("sglang_omni.relay.base")
        relay = base.create_relay(name, engine_id=engine_id, device=device)
    control = Control(*await asyncio.open_connection(sock=peer))
    try:
        await (send(relay, control, orders) if orders else receive(relay, control))
    finally:
        relay.close()
        if name == OURS:
            await relay.aclose()


def side(name: str, device: str, peer: socket.socket, orders: Connection | None) -> None:
    try:
        asyncio.run(run_side(name, device, peer, orders))
    except Exception:
        sys.exit(f"The {'sender' if orders else 'receiver'} of {name}: {traceback.format_exc()}")


class Contender:
    """One relay's two processes. After a failure it answers None, and the other relay goes on."""

    def __init__(self, name: str, device: str) -> None:
        self.name = name
        self.problem = ""
        context = multiprocessing.get_context("spawn")
        self._orders, far_end = context.Pipe()
        one, other = socket.socketpair()
        with one, other, far_end:
            self._processes = [
                context.Process(target=side, args=(name, device, *ends), daemon=True)
                for ends in ((one, far_end), (other, None))
            ]
            for process in self._processes:
                process.start()

    def ask(self, trial: Trial | None, patience: float) -> Any:  # noqa: ANN401
        """Without a trial, waits until it has started."""
        if not self.problem:
            try:
                if trial is not None:
                    self._orders.send(trial)
                if self._orders.poll(patience):
                    return self._orders.recv()
                self.problem = f"it did not answer within {patience:g} s"
                self._kill()
            except (EOFError, OSError):
                self.problem = "a process failed, as it says above"
        return None

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self._orders.send(None)

    def join(self) -> None:
        deadline = time.monotonic() + 3
        for process in self._processes:
            process.join(max(0, deadline - time.monotonic()))
        self._kill()

    def _kill(self) -> None:
        for process in self._processes:
            process.kill()


def describe(medians: list[float]) -> str:
    if not medians:
        return "none"
    return f"{statistics.median(medians):,.0f} ({min(medians):,.0f} to {max(medians):,.0f})"


def compare(contenders: list[Contender], trial: Trial, rounds: int, patience: float) -> str:
    medians: dict[Contender, list[float]] = defaultdict(list)
    for number in range(rounds):
        for contender in contenders[:: -1 if number % 2 else 1]:
            if (median := contender.ask(trial, patience + trial.seconds)) is not None:
                medians[contender].append(median)
    ours, theirs = (medians[contender] for contender in contenders)
    ratio = statistics.median(theirs) / statistics.median(ours) if ours and theirs else None
    return f"{describe(ours):34}{describe(theirs):34}{f'{ratio:.2f}' if ratio else 'none'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.25, help="the span of one trial")
    parser.add_argument("--patience", type=float, default=12, help="when a trial counts as hung")
    arguments = parser.parse_args()
    device, patience = arguments.device, arguments.patience
    if min(arguments.rounds, arguments.seconds, patience) <= 0:
        parser.error("--rounds, --seconds and --patience must be positive")
    if not os.environ.get("TENSOR_RELAY_SGLANG_OMNI"):
        parser.error("TENSOR_RELAY_SGLANG_OMNI must name a checkout of sglang-omni")
    theirs = "shm" if device == "cpu" else "cuda_ipc"
    contenders = [Contender(OURS, device), Contender(theirs, device)]
    try:
        places = [contender.ask(None, 2 * patience) for contender in contenders]
        print(f"On {next(filter(None, places), device)}, with PyTorch {torch.__version__}.")
        print(f"Medians of {arguments.rounds} rounds' medians in us, with their range.")
        print(f"{'':20}{OURS:34}{theirs:34}times as quick (the target on a GPU is {TARGET})")
        for label, nbytes in SIZES.items():
            for case in ("at rest", "rewritten"):
                trial = Trial(nbytes, case == "rewritten", arguments.seconds)
                row = compare(contenders, trial, arguments.rounds, patience)
                print(f"{f'{label}, {case}':20}{row}", flush=True)
        alone = compare(contenders, Trial(0, False, arguments.seconds), arguments.rounds, patience)
        print(f"{'control alone':20}{alone}")
    finally:
        for contender in contenders:
            contender.stop()
        for contender in contenders:
            contender.join()
    if failed := [f"{each.name} failed: {each.problem}" for each in contenders if each.problem]:
        sys.exit("\n".join(failed))


if __name__ == "__main__":
    main()
