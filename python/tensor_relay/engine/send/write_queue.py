"""Starts the writes of one link's puts."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from tensor_relay.engine.memory.span import Span
from tensor_relay.engine.send.write import Write, WrittenPut
from tensor_relay.errors import NativeError

if TYPE_CHECKING:
    import torch

    from tensor_relay.engine.memory.gpu import Gpu

# Above this, the copy itself takes as long as a launch.
_SHARED_BYTES = 1 << 20
_CAPTURING = "its stream began to capture a CUDA graph while the put was waiting"


class _Copy(NamedTuple):
    put: WrittenPut
    destination: Span
    source: Span


class WriteQueue:
    """A lone put is copied at once. Those of a burst share a launch at the end of their turn.

    A copy and an event for each would hold up the model's stream for 15 microseconds a put.
    """

    def __init__(self) -> None:
        # The write that was queued last.
        self.latest: Write | None = None
        self._waiting: dict[torch.cuda.Stream, list[_Copy]] = {}

    def add(
        self, put: WrittenPut, grant: Span, source: Span, stream: "torch.cuda.Stream", gpu: "Gpu"
    ) -> None:
        copy = _Copy(put, grant, source)
        if self.latest is None or self.latest.has_ended or source.nbytes > _SHARED_BYTES:
            self._start([copy], stream, gpu)
            return
        if not self._waiting:
            asyncio.get_running_loop().call_soon(put.connection.guarded(lambda: self._flush(gpu)))
        self._waiting.setdefault(stream, []).append(copy)

    def _flush(self, gpu: "Gpu") -> None:
        waiting, self._waiting = self._waiting, {}
        for stream, copies in waiting.items():
            for put, _, _ in copies:
                if problem := put.source_problem():
                    put.fail_natively(problem)
            self._start(copies, stream, gpu)

    def _start(self, copies: list[_Copy], stream: "torch.cuda.Stream", gpu: "Gpu") -> None:
        # A copy that was captured would write into its grant on each replay.
        try:
            problem = _CAPTURING if gpu.is_capturing(stream) else None
        except NativeError as error:
            problem = str(error)
        for put, _, _ in copies:
            if problem:
                put.fail_natively(problem)
            if put.settled:
                put.on_written()
        if wanted := [copy for copy in copies if not copy.put.written]:
            self._launch(wanted, stream, gpu)

    def _launch(self, copies: list[_Copy], stream: "torch.cuda.Stream", gpu: "Gpu") -> None:
        puts = [copy.put for copy in copies]
        try:
            if len(copies) > 1 and gpu.kernels is not None:
                gpu.kernels.copy_each([copy[1:] for copy in copies], stream.cuda_stream)
            else:
                for _, destination, source in copies:
                    gpu.driver.copy(destination, source, stream.cuda_stream)
        except NativeError as error:
            for put in puts:
                put.fail_natively(str(error))
        # Even after an error, since some copies may have been queued.
        self.latest = Write(gpu.fences, stream, puts, copies)
