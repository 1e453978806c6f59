"""The few calls of the CUDA driver that PyTorch does not expose."""

import ctypes
import os
import struct
from collections.abc import Callable
from ctypes import addressof, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from functools import partial

from tensor_relay.engine import forks
from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.errors import NativeError

# The process, the address and the allocation's id, then the driver's handle.
_HANDLE = struct.Struct(">16sQQ64s")
_LAZY_ENABLE_PEER_ACCESS = 1
_BUFFER_ID = 7
_CAPTURE_MODE_RELAXED = 2
_STREAM_NON_BLOCKING = 1
_PORTABLE_AND_MAPPED = 3


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class Relaxed:
    """Puts this thread in the relaxed capture mode for a `with` block, as NCCL does.

    While any thread captures a graph in the default mode, CUDA fails the queries and allocations
    of all others that are not in this mode, and the capture with them.
    """

    __slots__ = ("_exchange", "_mode")

    def __init__(self, exchange: Callable[[object], int]) -> None:
        self._exchange = exchange
        self._mode = byref(c_int(_CAPTURE_MODE_RELAXED))

    def __enter__(self) -> None:
        self._exchange(self._mode)

    def __exit__(self, *_: object) -> None:
        self._exchange(self._mode)


class Driver:
    """Calls the driver in the primary context of one GPU, which PyTorch uses too."""

    def __init__(self, index: int) -> None:
        path = os.environ.get("TENSOR_RELAY_CUDA_LIBRARY", "libcuda.so.1")
        try:
            self._library = ctypes.CDLL(path)
            # It never blocks, so it keeps the interpreter's lock.
            self._exchange = ctypes.PyDLL(path).cuThreadExchangeStreamCaptureMode
        except OSError as error:
            raise NativeError(f"cannot load the CUDA driver: {error}") from None
        self.relaxed = partial(Relaxed, self._exchange)
        device = c_int()
        self._context = c_void_p()
        self._check("cuInit", self._library.cuInit(0))
        self._check("cuDeviceGet", self._library.cuDeviceGet(byref(device), index))
        with self.relaxed():
            retained = self._library.cuDevicePrimaryCtxRetain(byref(self._context), device)
        self._check("cuDevicePrimaryCtxRetain", retained)

    def ask_relaxed(self, query: Callable[[], bool]) -> bool:
        """As a call within `relaxed()`, but quicker. Every put from a GPU makes one."""
        mode = byref(c_int(_CAPTURE_MODE_RELAXED))
        self._exchange(mode)
        try:
            return query()
        finally:
            self._exchange(mode)

    def create_stream(self) -> int:
        """A stream of high priority that does not wait for the legacy default stream."""
        stream = c_void_p()
        self._call("cuStreamCreateWithPriority", byref(stream), _STREAM_NON_BLOCKING, -1)
        return stream.value or 0

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        self._call("cuStreamIsCapturing", c_void_p(stream), byref(status))
        return status.value != 0

    def allocate(self, nbytes: int) -> Slab:
        address = c_uint64()
        # The driver would wait for them too, and it may need their room.
        frees.wait()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(nbytes))
        slab = Slab(Span(address.value, nbytes, True, None), b"")
        slab.free = partial(self._release, os.getpid(), "cuMemFree_v2", address)
        slab.handle = self.export(address.value)
        return slab

    def allocation_id(self, address: int) -> int:
        """A number that no other allocation of this process ever has, or 0. Needs no context."""
        value = c_uint64()
        self._library.cuPointerGetAttribute(byref(value), _BUFFER_ID, c_uint64(address))
        return value.value

    def allocation(self, address: int) -> tuple[int, int]:
        """The start and the size of the allocation around an address."""
        start, size = c_uint64(), c_size_t()
        self._call("cuMemGetAddressRange_v2", byref(start), byref(size), c_uint64(address))
        return start.value, size.value

    def export(self, start: int) -> bytes:
        handle = _IpcHandle()
        self._call("cuIpcGetMemHandle", byref(handle), c_uint64(start))
        raw = ctypes.string_at(addressof(handle), 64)
        return _HANDLE.pack(forks.process_name, start, self.allocation_id(start), raw)

    def open(self, handle: bytes, nbytes: int) -> Span:
        """Maps a peer's allocation until the span is dropped. The handle is untrusted."""
        if len(handle) != _HANDLE.size:
            raise NativeError(f"a cuda-ipc handle has {_HANDLE.size} bytes, not {len(handle)}")
        process, _, _, raw = _HANDLE.unpack(handle)
        if process == forks.process_name:
            raise NativeError("cuda-ipc cannot join two relays within one Python process")
        address = c_uint64()
        ipc = _IpcHandle.from_buffer_copy(raw)
        self._call("cuIpcOpenMemHandle_v2", byref(address), ipc, _LAZY_ENABLE_PEER_ACCESS)
        unmap = partial(self._release, os.getpid(), "cuIpcCloseMemHandle", address)
        mapping = Slab(Span(address.value, nbytes, True, None), handle, unmap)
        start, size = self.allocation(address.value)
        if nbytes > start + size - address.value:
            raise NativeError(f"a cuda-ipc handle does not cover the {nbytes} bytes claimed")
        return mapping

    def pin(self, host: Span) -> Span:
        """Host memory as the GPU addresses it, until the span is dropped."""
        start, address = c_uint64(host.address), c_uint64()
        self._call("cuMemHostRegister_v2", start, c_size_t(host.nbytes), _PORTABLE_AND_MAPPED)
        unpin = partial(self._release, os.getpid(), "cuMemHostUnregister", start, host)
        pinned = Slab(Span(0, host.nbytes, False, host), b"", unpin)
        self._call("cuMemHostGetDevicePointer_v2", byref(address), start, 0)
        pinned.address = address.value
        return pinned

    def load_kernels(self, ptx: bytes, *names: bytes) -> list[int]:
        module, kernels = c_void_p(), [c_void_p() for _ in names]
        self._call("cuModuleLoadData", byref(module), ptx)
        for kernel, name in zip(kernels, names, strict=True):
            self._call("cuModuleGetFunction", byref(kernel), module, name)
        return [kernel.value or 0 for kernel in kernels]

    def launch(
        self,
        kernel: int,
        grid: tuple[int, int],
        threads: int,
        parameter: "ctypes.Array[c_uint64]",
        stream: int,
    ) -> None:
        """Launches a kernel that has one parameter."""
        shape, listed = (*grid, 1, threads, 1, 1), byref(c_void_p(addressof(parameter)))
        self._call("cuLaunchKernel", c_void_p(kernel), *shape, 0, c_void_p(stream), listed, None)

    def write_word(self, address: int, value: int, stream: int) -> None:
        self._call(
            "cuStreamWriteValue64_v2", c_void_p(stream), c_uint64(address), c_uint64(value), 0
        )

    def copy(self, destination: Span, source: Span, stream: int) -> None:
        self._call(
            "cuMemcpyAsync",
            c_uint64(destination.address),
            c_uint64(source.address),
            c_size_t(source.nbytes),
            c_void_p(stream),
        )

    def zero(self, span: Span, stream: int) -> None:
        """Returns when it is done."""
        address, nbytes = c_uint64(span.address), c_size_t(span.nbytes)
        self._call("cuMemsetD8Async", address, ctypes.c_ubyte(0), nbytes, c_void_p(stream))
        self._call("cuStreamSynchronize", c_void_p(stream))

    def _release(
        self, process: int, function: str, address: c_uint64, held: Span | None = None
    ) -> None:
        # A failure is ignored, since the driver may have shut down before the interpreter.
        if os.getpid() == process:
            frees.start(lambda: (self._invoke(function, address), held))

    def _call(self, function: str, *arguments: object) -> None:
        self._check(function, self._invoke(function, *arguments))

    def _invoke(self, function: str, *arguments: object) -> int:
        status: int = self._library.cuCtxPushCurrent_v2(self._context)
        if status == 0:
            with self.relaxed():
                status = getattr(self._library, function)(*arguments)
            self._library.cuCtxPopCurrent_v2(byref(c_void_p()))
        return status

    def _check(self, function: str, status: int) -> None:
        if status != 0:
            name = c_char_p()
            self._library.cuGetErrorName(status, byref(name))
            raise NativeError(f"{function} failed with {(name.value or b'?').decode()} ({status})")
