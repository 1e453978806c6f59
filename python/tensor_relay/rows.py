"""Sends each row of a batch to a stream or a call of its own."""

import asyncio
import sys
import time
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensor_relay.engine.memory.arrays import Packed
from tensor_relay.engine.memory.fences import EAGER_POLLING, LAZY_POLL, Fences
from tensor_relay.engine.send.outbox import Outbox
from tensor_relay.engine.send.put import Put
from tensor_relay.engine.send.stock import Grant
from tensor_relay.engine.send.write import Write, WrittenPut
from tensor_relay.engine.sink import Sink
from tensor_relay.errors import NativeError
from tensor_relay.message import AnyArray

if TYPE_CHECKING:
    import torch

    from tensor_relay.engine.memory.row_kernel import Receipt, RowKernel

# How long a step polls the GPU before the event loop has its next turn.
_SPIN = 100e-6
_NOT_RUN = "the graph that was replayed is not the one in which these rows were captured"


class Step:
    """Rows on their way. Awaiting it gives, for each row, whether it went.

    A row that went has been copied out of the batch. It arrives, or else its stream or call fails.
    The rows go whether or not this is awaited.
    """

    def __init__(self, puts: list[Put | None], write: Write | None) -> None:
        self._puts = puts
        self._write = write

    def __await__(self) -> Generator[Any, None, list[bool]]:
        # Always one turn, or a loop that is never kept waiting would hear of no demand.
        yield
        if (write := self._write) is not None:
            patient = time.monotonic() + EAGER_POLLING
            while not write.spin((now := time.monotonic()) + _SPIN):
                yield from asyncio.sleep(0 if now < patient else LAZY_POLL).__await__()
            if write.problem is not None:
                raise NativeError(write.problem)
        return [put is not None and put.failure is None for put in self._puts]


class _Plan(NamedTuple):
    """Where the rows of one step go."""

    # The sinks that have room, and None for the others.
    sinks: list[Sink | None]
    # For each row that goes, a grant or else a spare tensor, which is then sent as any other.
    places: list[Any]
    addresses: list[int]
    receipt: "Receipt"
    # Of a row that is written into a grant.
    row: Packed | None


class _RowsWrite(Write):
    def __init__(
        self,
        fences: Fences,
        stream: "torch.cuda.Stream",
        puts: Sequence[Put],
        plan: _Plan,
        kernel: "RowKernel",
    ) -> None:
        super().__init__(fences, stream, puts, plan)
        self._receipt = plan.receipt
        self._kernel = kernel

    def check(self) -> None:
        if not self._kernel.redeem(self._receipt):
            self._fail(_NOT_RUN)


class Rows:
    """Sends row `i` of a batch to sink `i`, which is a `Stream`, a server's `Call`, or None.

    On a GPU that takes one launch on the current stream, which may then overwrite the batch. A row
    whose sink has ended, or has no room, does not go and holds up no other. Call it on the
    event loop of the sinks.

    With a `name`, each row is a message with one tensor of that name.
    """

    def __init__(self, device: object, name: str = "") -> None:
        """`device` is where the batches are. For a GPU, this may wait for its work so far."""
        self._name = name
        self._kernel: RowKernel | None = None
        self._device = str(device)
        if self._device != "cpu":
            import torch

            from tensor_relay.engine.memory import row_kernel

            named = torch.device(self._device)
            if named.type != "cuda":
                raise ValueError(f"rows are on cpu or cuda, not {device}")
            self._index = torch.cuda.current_device() if named.index is None else named.index
            self._device = f"cuda:{self._index}"
            self._kernel = row_kernel.RowKernel(self._index)
        self._fences: Fences | None = None
        self._captured: torch.Tensor | None = None
        self._replayed_on: torch.cuda.Stream | None = None
        self._last_row: tuple[object, Packed] | None = None

    def send(self, batch: AnyArray, sinks: Sequence[Sink | None]) -> Step:
        """Sends the rows behind the current stream's work. Rows on the host are copied at once."""
        self._check(batch)
        if self._kernel is None:
            return self._send_from_host(batch, sinks)
        kernel, stream = self._kernel, self._current_stream(capturing=False)
        rows = self._with_dense_rows(batch, kernel)
        plan = self._plan(rows, sinks, kernel)
        launch = partial(kernel.launch, rows, plan.addresses, plan.receipt, stream.cuda_stream)
        return self._start(plan, stream, kernel, launch)

    def capture(self, batch: "torch.Tensor") -> None:
        """Adds the launch to the CUDA graph that the current stream captures.

        It sends nothing unless `replay` replays that graph. Each graph needs its own `Rows`.
        """
        self._check(batch)
        if self._kernel is None or self._captured is not None:
            raise ValueError("a Rows is captured once, and only on a GPU")
        stream = self._current_stream(capturing=True)
        rows = self._with_dense_rows(batch, self._kernel)
        self._kernel.capture(rows, stream.cuda_stream)
        self._captured = rows

    def replay(self, graph: "torch.cuda.CUDAGraph", sinks: Sequence[Sink | None]) -> Step:
        """Replays the graph of `capture` on the current stream, with its rows going to `sinks`."""
        if self._kernel is None or self._captured is None:
            raise ValueError("these rows have not been captured")
        kernel, stream = self._kernel, self._current_stream(capturing=False)
        if self._replayed_on is not None and self._replayed_on != stream:
            with kernel.driver.relaxed():
                stream.wait_stream(self._replayed_on)
        self._replayed_on = stream
        plan = self._plan(self._captured, sinks, kernel)

        def armed() -> None:
            kernel.arm(plan.addresses, plan.receipt, stream.cuda_stream)
            graph.replay()

        try:
            return self._start(plan, stream, kernel, armed)
        finally:
            kernel.disarm(stream.cuda_stream)

    def _check(self, batch: AnyArray) -> None:
        library = sys.modules.get("torch")
        if not isinstance(batch, (np.ndarray, library.Tensor if library else np.ndarray)):
            raise TypeError(f"a batch is a tensor, not a {type(batch).__name__}")
        if batch.ndim == 0 or batch.shape[0] == 0:
            raise ValueError(f"a batch of shape {list(batch.shape)} has no rows")
        if (device := str(getattr(batch, "device", "cpu"))) != self._device:
            raise ValueError(f"the batch is on {device}, and these rows on {self._device}")

    def _current_stream(self, capturing: bool) -> "torch.cuda.Stream":
        assert self._kernel is not None
        stream: torch.cuda.Stream = sys.modules["torch"].cuda.current_stream(self._index)
        if self._kernel.driver.is_capturing(stream.cuda_stream) != capturing:
            raise ValueError("capture(), and nothing else, is for a stream that captures a graph")
        return stream

    @staticmethod
    def _with_dense_rows(batch: Any, kernel: "RowKernel") -> "torch.Tensor":  # noqa: ANN401
        if batch.is_conj() or batch.is_neg() or not batch[0].is_contiguous():
            with kernel.driver.relaxed():
                batch = batch.resolve_conj().resolve_neg().contiguous()
        rows: torch.Tensor = batch
        return rows

    def _with_room(self, batch: AnyArray, sinks: Sequence[Sink | None]) -> list[Sink | None]:
        """Raises before anything has changed, if these rows cannot go to these sinks."""
        if len(sinks) != batch.shape[0]:
            raise ValueError(f"there are {batch.shape[0]} rows for {len(sinks)} sinks")
        try:
            links = {sink._link for sink in sinks if sink is not None}
        except AttributeError:
            raise TypeError("a sink is a Stream, a server's Call, or None") from None
        for link in links:
            link.guard.check()
            link.arrays.check_device(self._device)
        chosen: list[Sink | None] = []
        room: dict[Outbox, int] = {}
        for sink in sinks:
            if sink is not None:
                outbox = sink._state.outbox
                left = room[outbox] = room.get(outbox, outbox.room()) - 1
            chosen.append(sink if sink is not None and left >= 0 else None)
        return chosen

    def _pack(self, sink: Sink, row: AnyArray) -> Packed:
        return sink._link.arrays.pack({self._name: row} if self._name else row, None, True)

    def _send_from_host(self, batch: Any, sinks: Sequence[Sink | None]) -> Step:  # noqa: ANN401
        chosen = self._with_room(batch, sinks)
        rows = batch.copy() if isinstance(batch, np.ndarray) else batch.detach().clone()
        puts: list[Put | None] = []
        for at, sink in enumerate(chosen):
            put = None
            if sink is not None:
                put = Put(
                    self._pack(sink, rows[at, ...]), sink._link.connection, sink._state.outbox
                )
                sink._take_row(put)
            puts.append(put)
        return Step(puts, None)

    def _describe(self, sink: Sink, rows: "torch.Tensor") -> Packed:
        form = type(rows), rows.dtype, rows.shape[1:]
        if self._last_row is None or self._last_row[0] != form:
            packed = self._pack(sink, rows[0])
            self._last_row = form, Packed(packed.description, [], packed.nbytes, None)
        return self._last_row[1]

    def _plan(
        self, rows: "torch.Tensor", sinks: Sequence[Sink | None], kernel: "RowKernel"
    ) -> _Plan:
        chosen = self._with_room(rows, sinks)
        first = next(filter(None, chosen), None)
        row = None if first is None else self._describe(first, rows)
        nbytes = row.nbytes if row else 0
        places: list[Any] = []
        try:
            for sink in chosen:
                places.append(None if sink is None else sink._state.outbox.take_grant(nbytes))
            addresses = [0 if grant is None else grant.memory.address for grant in places]
            if places.count(None) > chosen.count(None):
                self._add_spares(rows, chosen, places, addresses, kernel)
            return _Plan(chosen, places, addresses, kernel.new_receipt(), row)
        except BaseException:
            for sink, place in zip(chosen, places, strict=False):
                if sink is not None and type(place) is Grant:
                    sink._link.sender.stock.waive(place.number)
            raise

    @staticmethod
    def _add_spares(
        rows: "torch.Tensor",
        sinks: list[Sink | None],
        places: list[Any],
        addresses: list[int],
        kernel: "RowKernel",
    ) -> None:
        missing = [at for at, sink in enumerate(sinks) if sink is not None and places[at] is None]
        with kernel.driver.relaxed():
            spares = rows.new_empty((len(missing), *rows.shape[1:]))
        for at, spare in zip(missing, spares, strict=True):
            places[at], addresses[at] = spare, spare.data_ptr()

    def _start(
        self,
        plan: _Plan,
        stream: "torch.cuda.Stream",
        kernel: "RowKernel",
        launch: Callable[[], None],
    ) -> Step:
        """The puts are made after the launch, while the GPU works."""
        going: list[Put] = []
        if self._fences is None or not self._fences.is_of_this_loop():
            self._fences = Fences(kernel.driver.relaxed)
        try:
            launch()
        finally:
            # Also after an error, since the kernel may have been queued. If not, the puts fail.
            write = _RowsWrite(self._fences, stream, going, plan, kernel)
            puts = [
                None if sink is None else self._put(sink, place, plan)
                for sink, place in zip(plan.sinks, plan.places, strict=True)
            ]
            going += filter(None, puts)
            for link in {sink._link for sink in plan.sinks if sink is not None}:
                link.sender.stock.ask()
        return Step(puts, write)

    def _put(self, sink: Sink, place: "Grant | torch.Tensor", plan: _Plan) -> Put:
        link, outbox = sink._link, sink._state.outbox
        if isinstance(place, Grant):
            assert plan.row is not None
            put: Put = WrittenPut(plan.row, link.connection, outbox, link.sender.stock, place)
        else:
            put = Put(self._pack(sink, place), link.connection, outbox)
            put.ready = put.written = False
        sink._take_row(put)
        return put
