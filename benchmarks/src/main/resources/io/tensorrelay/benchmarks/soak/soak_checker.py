"""Takes in all that is sent to the Python rank, and checks every byte and each stream's end."""

import asyncio
import contextlib
import math
from types import ModuleType

import numpy as np
from soak_lines import ANY, Operation, counts, say

from tensor_relay import Message, Relay, RelayError, Stream

_RESUBSCRIBE = 0.01
# Tensors are checked in batches, because on a GPU each copy to the host waits for a time slice.
_BATCH_DELAY = 0.005


class Checker:
    def __init__(self, relay: Relay, library: ModuleType) -> None:
        self._relay = relay
        self._library = library
        self._batch: list[Message] = []

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._relay.serve(self._take_stream))
            for peer in range(self._relay.rank):
                tasks.create_task(self._take_default(peer))

    def flush(self) -> None:
        batch, self._batch = self._batch, []
        if not batch:
            return
        joined = self._library.concatenate([message.tensor.reshape(-1) for message in batch])
        actual = joined if self._library is np else joined.cpu().numpy()
        arrived, at = [], 0
        for message in batch:
            tensor, name = message.tensor, message.names[0]
            size = math.prod(tensor.shape)
            part, at = actual[at : at + size], at + size
            try:
                operation = Operation.parse(name)
            except ValueError:
                say("WRONG", f"tensor {name!r} should never have come")
                continue
            if tensor.dtype != self._library.uint8 or tuple(tensor.shape) != (operation.nbytes,):
                say("WRONG", f"tensor {name} is {tensor.dtype}{list(tensor.shape)}")
            elif (wrong := np.flatnonzero(part != operation.contents())).size:
                say("WRONG", f"tensor {name} differs at byte {wrong[0]}")
            arrived.append(str(operation.id))
        counts["PYTHON_RECEIVES"] += len(arrived)
        if arrived:
            say("ARRIVED", " ".join(arrived))

    def _add(self, message: Message) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_DELAY, self.flush)
        self._batch.append(message)

    async def _take_default(self, peer: int) -> None:
        while True:
            with contextlib.suppress(RelayError):
                while True:
                    self._add(await self._relay.receive_message(peer))
            await asyncio.sleep(_RESUBSCRIBE)

    async def _take_stream(self, stream: Stream) -> None:
        received = 0
        async for message in stream.messages():
            self._add(message)
            received += 1
        counts["STREAM_ENDS"] += 1
        if int(stream.name.split()[-1]) not in (ANY, received):
            say("WRONG", f"stream {stream.name!r} looked complete after {received}")
