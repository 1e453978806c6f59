"""A relay's GPU: its stream, its fences, and PyTorch's memory as a peer sees it."""

import asyncio
import itertools
import threading
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress

import numpy as np
import torch
from numpy.typing import NDArray

from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.cuda import Driver
from tensor_relay.engine.memory.fences import Fences
from tensor_relay.engine.memory.kernels import Kernels
from tensor_relay.engine.memory.pool import CACHE_BYTES, Pool
from tensor_relay.engine.memory.span import ArrayInterface, Slab, Span, StorageSpan
from tensor_relay.errors import NativeError

_LEGACY_STREAM = 0
# This one handle names a different stream on each thread.
_PER_THREAD_STREAM = 2
_LINGER = 1.0
# Not public, but what Triton calls: `torch.cuda.current_stream` makes a new object each time.
_current_handle: Callable[[int], int] | None = getattr(torch._C, "_cuda_getCurrentRawStream", None)
# One for each GPU, kept for good, since PyTorch's allocator remembers the stream of each block.
# Those that `torch.cuda.Stream` gives are shared, so another thread could be capturing on one.
_copy_streams: dict[int, torch.cuda.Stream] = {}
_thread_keys = itertools.count(-1, -1)


class _ThreadKey(threading.local):
    """A negative number for each thread, which no later thread gets again."""

    def __init__(self) -> None:
        self.value = next(_thread_keys)


class Gpu:
    """Every call to PyTorch that can reach the driver is made in the relaxed capture mode.

    So transfers succeed while another thread captures a graph, and so does the capture. A put
    raises `ValueError` if the current stream is capturing, or off the event loop's thread if it
    is the per-thread default stream, handle 2.
    """

    def __init__(self, index: int, conceal: Callable[[Slab], None]) -> None:
        self.index = index
        self.device = torch.device("cuda", index)
        self.driver = Driver(index)
        self.pool = Pool(self.driver.allocate, conceal)
        self.torch_slabs = TorchSlabs(self.driver, conceal)
        self.fences = Fences(self.driver.relaxed)
        # Loaded now, since loading blocks while a kernel of NCCL's waits for its peer.
        self.kernels: Kernels | None = None
        with suppress(NativeError):
            self.kernels = Kernels(index)
        with self.driver.relaxed():
            self._legacy_stream = torch.cuda.default_stream(self.device)
            if index not in _copy_streams:
                handle = self.driver.create_stream()
                _copy_streams[index] = torch.cuda.ExternalStream(handle, self.device)
        self._stream = _copy_streams[index]
        # As `stream_key`, for blocks that only this side's own copies write.
        self.copy_stream_key: int = self._stream.cuda_stream
        self._last: tuple[int, torch.cuda.Stream] = (self._stream.cuda_stream, self._stream)
        self._loop_thread = threading.get_ident()
        self._thread_key = _ThreadKey()

    def make_current(self) -> None:
        """Gives the calling thread this GPU, which a new thread does not inherit."""
        with self.driver.relaxed():
            torch.cuda.set_device(self.index)

    def as_on_this_thread(self) -> AbstractContextManager[object]:
        """Gives another thread the stream that is current here, for a `with` block."""
        return torch.cuda.stream(self.source_stream())

    def current_stream(self) -> torch.cuda.Stream:
        if _current_handle is None:
            return torch.cuda.current_stream(self.index)
        handle, last = _current_handle(self.index), self._last
        if handle != last[0]:
            last = self._last = handle, torch.cuda.current_stream(self.index)
        return last[1]

    def source_stream(self) -> torch.cuda.Stream:
        """The current stream, for a put to wait for from the event loop's thread."""
        stream = self.current_stream()
        if stream.cuda_stream == _PER_THREAD_STREAM and threading.get_ident() != self._loop_thread:
            raise ValueError(
                "the relay cannot wait for the per-thread default stream of another thread: "
                "call put on its event loop, or use a torch.cuda.Stream"
            )
        if self.is_capturing(stream):
            raise ValueError(
                "a put cannot be part of the CUDA graph that its stream captures: use Rows.capture"
            )
        return stream

    def is_capturing(self, stream: torch.cuda.Stream) -> bool:
        handle = stream.cuda_stream
        return handle != _LEGACY_STREAM and self.driver.is_capturing(handle)

    def stream_key(self) -> int:
        """A number that names the current stream on every thread."""
        handle = self.current_stream().cuda_stream
        return self._thread_key.value if handle == _PER_THREAD_STREAM else handle

    def is_idle(self, stream: torch.cuda.Stream) -> bool:
        """Whether the work queued on a stream is known to have finished."""
        try:
            return self.driver.ask_relaxed(stream.query)
        except RuntimeError:
            return False  # The fence that the caller adds reports it.

    def hand_over(self, tensor: torch.Tensor) -> None:
        """Has a received tensor's memory reused only after the current stream's kernels."""
        stream = self.current_stream()
        if stream.cuda_stream == _PER_THREAD_STREAM:
            # PyTorch would wait for the stream of whichever thread drops the tensor. The legacy
            # stream waits for those of all threads.
            stream = self._legacy_stream
        tensor.record_stream(stream)

    def hand_over_all(self, tensors: Iterable[object]) -> None:
        """As `hand_over`, for a thread that has taken a message from the event loop."""
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor) and tensor.is_cuda:
                self.hand_over(tensor)

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        """A tensor that this relay's stream may write at once."""
        with self.driver.relaxed(), torch.cuda.stream(self._stream):
            return torch.empty(shape, dtype=dtype, device=self.device)

    def allocate_zeroed(self, nbytes: int) -> Slab:
        """Within a process, the driver hands out freed memory with its last user's bytes in it."""
        slab = self.driver.allocate(nbytes)
        self.driver.zero(slab, self._stream.cuda_stream)
        return slab

    def view(self, span: Span) -> torch.Tensor:
        with self.driver.relaxed():
            return torch.as_tensor(ArrayInterface(span, "__cuda_array_interface__"))

    def copy(
        self,
        destination: Span,
        source: Span,
        let_go: Callable[[], None],
        failed: Callable[[str], None],
    ) -> None:
        """As `Memory.copy`."""
        if frees.running:
            frees.after(lambda: self.copy(destination, source, let_go, failed))
            return
        spans = [destination, source]

        def passed() -> None:
            spans.clear()
            let_go()

        try:
            self.driver.copy(destination, source, self._stream.cuda_stream)
        except NativeError as error:
            failed(str(error))
        # Even after an error, since the kernel that packs the source may be running.
        self.fences.add(self._stream, passed, failed)

    def copy_now(self, destination: Span, source: Span) -> None:
        self.driver.copy(destination, source, self._stream.cuda_stream)
        try:
            with self.driver.relaxed():
                self._stream.synchronize()
        except RuntimeError as error:
            spans = [destination, source]
            self.fences.add(self._stream, spans.clear, lambda _: None)
            raise NativeError(str(error)) from None

    def gather(self, source: Span, run: int, unit: int, index: NDArray[np.int64]) -> Span:
        """Packs runs with one kernel, on this relay's stream."""
        try:
            with self.driver.relaxed(), torch.cuda.stream(self._stream):
                rows = self.view(source).as_strided((int(index.max()) + 1, run), (unit, 1))
                packed = rows[torch.from_numpy(index).to(rows.device)].to(self.device).contiguous()
        except RuntimeError as error:
            raise NativeError(str(error)) from None
        return Span(packed.data_ptr(), packed.numel(), True, (packed, source))


class TorchSlabs:
    """Allocations of PyTorch's own that are shown to peers, so that sending takes no copy here.

    A copy would cost far more than its bytes: processes that share a GPU get time slices of it. One
    tensor of each allocation is held until peers have unmapped it, so PyTorch cannot free it.

    It is held for up to 2 s after its last put, and for at most 256 MiB of idle allocations.
    """

    def __init__(self, driver: Driver, conceal: Callable[[Slab], None]) -> None:
        self._driver = driver
        self._conceal = conceal
        self._slabs: dict[int, Slab] = {}
        self._recent: set[int] = set()
        self._nbytes = 0
        self._sweeper: asyncio.TimerHandle | None = None

    def find(self, span: Span) -> Slab | None:
        """The allocation around a tensor, unless it is of a kind that cannot be shared."""
        key = self._driver.allocation_id(span.address)
        slab = self._slabs.get(key) or self._adopt(key, span)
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

    def _adopt(self, key: int, span: Span) -> Slab | None:
        if key == 0 or not isinstance(span, StorageSpan):
            return None
        try:
            start, nbytes = self._driver.allocation(span.address)
            handle = self._driver.export(start)
        except NativeError:
            return None
        slab = Slab(Span(start, nbytes, True, span.owner), handle)
        slab.from_torch = True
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
                self._conceal(slab)
