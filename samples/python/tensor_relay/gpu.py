"""A relay's GPU: its stream, its fences, and PyTorch's memory as a peer sees it."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .cuda import Driver
from .errors import NativeError
from .pool import CACHE_BYTES, Pool
from .span import Exposed, Slab, Span

# Gets what went wrong, or None.
Done = Callable[[str | None], None]

_EAGER_POLLING = 0.002
_LAZY_POLL = 0.001
_LINGER = 1.0
# Not public, but what Triton calls: `torch.cuda.current_stream` makes a new object each time.
_current_handle: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)


class Gpu:
    def __init__(self, index: int, retire: Callable[[Slab], None]) -> None:
        self.index = index
        self.device = torch.device("cuda", index)
        self.driver = Driver(index)
        self.pool = Pool(self.driver.allocate, retire)
        self.borrowed = Borrowed(self.driver, retire)
        self._stream = torch.cuda.Stream(self.device, priority=-1)
        self._fences = _Fences()
        self._last: tuple[int, torch.cuda.Stream] = (self._stream.cuda_stream, self._stream)

    def current_stream(self) -> torch.cuda.Stream:
        if _current_handle is None:
            return torch.cuda.current_stream(self.index)
        handle, last = _current_handle(self.index), self._last
        if handle != last[0]:
            last = self._last = handle, torch.cuda.current_stream(self.index)
        return last[1]

    def after(self, stream: torch.cuda.Stream, done: Done) -> None:
        """Calls back when the work queued on a stream so far has finished."""
        self._fences.add(stream, done)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """A tensor that this relay's stream may write at once."""
        with torch.cuda.stream(self._stream):
            return torch.empty(shape, dtype=dtype, device=self.device)

    def view(self, span: Span) -> torch.Tensor:
        return torch.as_tensor(Exposed(span, "__cuda_array_interface__"))

    def copy(self, destination: Span, source: Span, done: Done) -> None:
        self.driver.copy(destination, source, self._stream.cuda_stream)

        def finish(problem: str | None, _held: object = (destination, source)) -> None:
            done(problem)

        self.after(self._stream, finish)

    def copy_now(self, destination: Span, source: Span) -> None:
        self.driver.copy(destination, source, self._stream.cuda_stream)
        try:
            self._stream.synchronize()
        except RuntimeError as error:
            raise NativeError(str(error)) from None

    def gather(self, source: Span, run: int, unit: int, index: NDArray[np.int64]) -> Span:
        """Packs runs with one kernel, on this relay's stream."""
        try:
            with torch.cuda.stream(self._stream):
                rows = self.view(source).as_strided((int(index.max()) + 1, run), (unit, 1))
                packed = rows[torch.from_numpy(index).to(rows.device)].to(self.device).contiguous()
        except RuntimeError as error:
            raise NativeError(str(error)) from None
        return Span(packed.data_ptr(), packed.numel(), True, (packed, source))


class _Fences:
    """Polls events from the event loop, so that nothing blocks on the GPU."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._streams: dict[int, deque[tuple[Any, Done]]] = {}
        self._changed = 0.0
        self._poller: asyncio.Handle | None = None

    def add(self, stream: torch.cuda.Stream, done: Done) -> None:
        try:
            event = stream.record_event()
        except RuntimeError as error:
            raise NativeError(str(error)) from None
        self._streams.setdefault(stream.cuda_stream, deque()).append((event, done))
        self._changed = self._loop.time()
        if self._poller is not None:
            self._poller.cancel()
        self._poller = self._loop.call_soon(self._poll)

    def _poll(self) -> None:
        due: list[tuple[Done, str | None]] = []
        for handle, fences in list(self._streams.items()):
            try:
                while fences and fences[0][0].query():
                    due.append((fences.popleft()[1], None))
            except RuntimeError as error:
                due.append((fences.popleft()[1], str(error)))
            if not fences:
                del self._streams[handle]
        if due:
            self._changed = self._loop.time()
        if not self._streams:
            self._poller = None
        elif self._loop.time() - self._changed < _EAGER_POLLING:
            self._poller = self._loop.call_soon(self._poll)
        else:
            self._poller = self._loop.call_later(_LAZY_POLL, self._poll)
        for done, problem in due:
            done(problem)


class Borrowed:
    """Allocations of PyTorch's own that are shown to peers, so that sending takes no copy here.

    A copy would cost far more than its bytes: processes that share a GPU take turns on it. One
    tensor of each allocation is held until peers have unmapped it, so PyTorch cannot free it.
    """

    def __init__(self, driver: Driver, retire: Callable[[Slab], None]) -> None:
        self._driver = driver
        self._retire = retire
        self._slabs: dict[int, Slab] = {}
        self._recent: set[int] = set()
        self._nbytes = 0
        self._sweeper: asyncio.TimerHandle | None = None

    def find(self, span: Span) -> Slab | None:
        """The allocation around a tensor, unless it is of a kind that cannot be shared."""
        key = self._driver.allocation_id(span.address)
        slab = self._slabs.get(key) or self._borrow(key, span)
        if slab is None or span.address + span.nbytes > slab.address + slab.nbytes:
            return None
        self._recent.add(key)
        return slab

    def trim(self) -> None:
        """Gives back what is idle, if it is much."""
        if self._nbytes > CACHE_BYTES:
            self._drop(lambda _: self._nbytes > CACHE_BYTES)

    def close(self) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        self._slabs.clear()

    def _borrow(self, key: int, span: Span) -> Slab | None:
        if key == 0 or not isinstance(span.owner, torch.Tensor):
            return None
        try:
            start, nbytes = self._driver.allocation(span.address)
            handle = self._driver.export(start)
        except NativeError:
            return None
        slab = Slab(Span(start, nbytes, True, span.owner.untyped_storage()), handle)
        slab.borrowed = True
        self._slabs[key] = slab
        self._nbytes += nbytes
        if self._sweeper is None:
            self._sweeper = asyncio.get_running_loop().call_later(_LINGER, self._sweep)
        return slab

    def _sweep(self) -> None:
        self._drop(lambda key: key not in self._recent)
        self._recent.clear()
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(_LINGER, self._sweep) if self._slabs else None

    def _drop(self, wanted: Callable[[int], bool]) -> None:
        for key, slab in list(self._slabs.items()):
            if slab.uses == 0 and wanted(key):
                del self._slabs[key]
                self._nbytes -= slab.nbytes
                self._retire(slab)
