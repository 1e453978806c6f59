"""The soak's Python rank. It takes the commands of a Java Worker, and answers in the same lines."""

import asyncio
import gc
import importlib
import os
import random
import sys
import threading
import time
import traceback
from typing import Any

import numpy as np
from soak_checker import Checker
from soak_lines import report_counts, say
from soak_sender import Sender

import tensor_relay

# Operation.ROUND_BYTES and Worker.JOIN_LIMIT.
_ROUND_BYTES = 21 << 20
_JOIN_LIMIT = 60.0


class Rank:
    def __init__(self, arguments: list[str]) -> None:
        self._rendezvous, self._folder, self._transport, self._device = arguments[:4]
        self._seed, self._patience = int(arguments[4]), float(arguments[5])
        self._on_gpu = self._device != "cpu"
        self._library = importlib.import_module("torch") if self._on_gpu else np
        self._commands: asyncio.Queue[list[str]] = asyncio.Queue()
        # Memory from outside the pool takes another path.
        if self._on_gpu:
            self._foreign = self._library.zeros(
                _ROUND_BYTES, dtype=self._library.uint8, device=self._device
            )
            # Loads the kernels, so that a spare holds as much of the GPU as a rank.
            self._library.concatenate([self._foreign[:1], self._foreign[1:3]]).cpu()
        else:
            self._foreign = np.zeros(_ROUND_BYTES, np.uint8)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(_halt)
        threading.Thread(target=self._listen, args=(loop,), daemon=True).start()
        again = True
        while again:
            say("WARM")
            _, rank = await self._commands.get()
            async with await self._join(int(rank)) as relay, asyncio.TaskGroup() as tasks:
                checker = Checker(relay, self._library)
                checking = tasks.create_task(checker.run())
                again = await self._work(relay, checker)
                checking.cancel()
            checker.flush()

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        """Only the coordinator holds the other end of this pipe, so it closes however that dies."""
        # Not sys.stdin, whose lock the interpreter takes when it exits.
        with open(os.dup(0)) as lines:
            for line in lines:
                loop.call_soon_threadsafe(self._commands.put_nowait, line.split())
        os._exit(1)

    async def _join(self, rank: int) -> tensor_relay.Relay:
        return await tensor_relay.connect(
            self._rendezvous,
            rank=rank,
            world_size=rank + 1,
            host_store=False,
            transport=self._transport,
            device=self._device,
            arrays="torch" if self._on_gpu else "numpy",
            shared_memory_directory=self._folder,
            prefetch=64,
            timeout=max(_JOIN_LIMIT, 10 * self._patience),
            # A close that lets the puts finish would leave none to overwrite.
            close_timeout=0,
        )

    async def _work(self, relay: tensor_relay.Relay, checker: Checker) -> bool:
        """Returns whether it has closed the relay in a drill, and is to join again."""
        pooled = relay.empty(_ROUND_BYTES, self._library.uint8)
        idle = tensor_relay.Stats(pool_bytes=relay.stats().pool_bytes)
        choices = random.Random(self._seed)
        say("JOINED")
        while True:
            command, *words = await self._commands.get()
            if command == "send":
                sender = Sender(relay, choices.choice([pooled, self._foreign]), words, self._seed)
                outcomes = await sender.run(self._patience)
                report_counts()
                say("SENT", f"{sender.first_id} {outcomes}")
                if sender.drill == "RELAY_CLOSE":
                    return True
            elif command == "measure":
                await self._await_idle(relay, checker, idle)
                report_counts()
                say("MEASURED")
            else:
                return False

    async def _await_idle(
        self, relay: tensor_relay.Relay, checker: Checker, idle: tensor_relay.Stats
    ) -> None:
        deadline = time.monotonic() + self._patience
        while (stats := relay.stats()) != idle:
            if time.monotonic() > deadline:
                say("LEAKED", f"it holds {stats}, not {idle}")
                break
            gc.collect()
            await asyncio.sleep(0.01)
        checker.flush()
        if self._on_gpu:
            # What PyTorch keeps for reuse would count as growth of the whole GPU.
            self._library.cuda.empty_cache()


def _halt(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """An error that nobody awaits would otherwise be only a line in the log."""
    print(context["message"], file=sys.stderr, flush=True)
    if "exception" in context:
        traceback.print_exception(context["exception"])
    os._exit(1)


if __name__ == "__main__":
    asyncio.run(Rank(sys.argv[1:]).run())
