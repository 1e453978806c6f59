"""A relay's kinds of memory, and copies between them."""

import asyncio
import contextlib
import ctypes
import importlib.util
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.pool import Pool
from tensor_relay.engine.memory.shm import SharedDirectory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Layout
from tensor_relay.errors import NativeError, check

if TYPE_CHECKING:
    from tensor_relay.engine.memory.gpu import Gpu

_LOG = logging.getLogger("tensor_relay")
# A larger host copy runs on another thread, so that the event loop goes on.
_ON_LOOP_BYTES = 1 << 20
_SHRINK_PERIOD = 2.0
_FREE_LIMIT = 5.0


class Memory:
    def __init__(
        self,
        arrays: str | None,
        device: str | None,
        transport: str,
        shared_directory: str,
        default_gpu: Callable[[], int],
        conceal: Callable[[Slab], None],
    ) -> None:
        has_torch = arrays != "numpy" and importlib.util.find_spec("torch") is not None
        if arrays == "torch" and not has_torch:
            raise NativeError("arrays is set to torch, and PyTorch is not installed")
        self.uses_torch = has_torch
        self.why_no_gpu = "PyTorch is not in use"
        self.gpu: Gpu | None = (
            self._open_gpu(str(device), default_gpu, conceal) if has_torch else None
        )
        wanted = transport == "cuda-ipc" or str(device).startswith("cuda")
        if wanted and self.gpu is None:
            raise NativeError(f"there is no GPU: {self.why_no_gpu}")
        self.device = f"cuda:{self.gpu.index}" if self.gpu else "cpu"
        self._shared: SharedDirectory | None = None
        self._why_not_shared = "tcp needs none"
        if transport != "tcp":
            try:
                self._shared = SharedDirectory(shared_directory)
            except OSError as error:
                self._why_not_shared = f"cannot use shared memory: {error}"
        self.host_pool = self.new_host_pool(conceal, lambda: True)
        # Not the event loop's own, which the application's work can fill.
        self._copiers = ThreadPoolExecutor(thread_name_prefix="tensor-relay-copy")
        self._loop = asyncio.get_running_loop()
        self._shrinker = self._loop.call_later(_SHRINK_PERIOD, self._shrink)

    def device_names(self) -> tuple[str, ...]:
        return ("cpu", "cuda", self.device) if self.gpu else ("cpu",)

    def shared(self) -> SharedDirectory:
        if self._shared is None:
            raise NativeError(self._why_not_shared)
        return self._shared

    def require_gpu(self) -> "Gpu":
        if self.gpu is None:
            raise NativeError(f"there is no GPU: {self.why_no_gpu}")
        return self.gpu

    def new_host_pool(self, conceal: Callable[[Slab], None], shared: Callable[[], bool]) -> Pool:
        def allocate(nbytes: int) -> Slab:
            if self._shared and shared():
                return self._shared.allocate(nbytes)
            return self._private_slab(nbytes)

        return Pool(allocate, conceal, self._private_slab)

    def trim(self) -> None:
        if self.gpu:
            self.gpu.torch_slabs.trim()

    def pool_bytes(self) -> int:
        return self.host_pool.taken_bytes() + (self.gpu.pool.taken_bytes() if self.gpu else 0)

    def copy(
        self,
        destination: Span,
        source: Span,
        let_go: Callable[[], None],
        failed: Callable[[str], None],
    ) -> None:
        """Copies, and calls `let_go` once neither span is in use, which may be at once.

        After an error it calls `failed` first, without waiting for that.
        """
        if destination.on_gpu or source.on_gpu:
            self.require_gpu().copy(destination, source, let_go, failed)
        elif source.nbytes <= _ON_LOOP_BYTES:
            self.copy_now(destination, source)
            let_go()
        else:
            self._copy_off_loop([(destination, source)], let_go)

    def copy_now(self, destination: Span, source: Span) -> None:
        if destination.on_gpu or source.on_gpu:
            self.require_gpu().copy_now(destination, source)
        else:
            ctypes.memmove(destination.address, source.address, source.nbytes)

    def read(self, source: Span) -> bytes:
        if not source.on_gpu:
            return source.read()
        host = Span.of(np.empty(source.nbytes, np.uint8))
        self.copy_now(host, source)
        return host.read()

    def locate(self, slab: Span, offset: int, layout: Layout | None, nbytes: int) -> Span:
        """The bytes of a peer's slab that a frame names, in one piece. All of it is untrusted."""
        room = slab.nbytes - offset
        if layout is None:
            check(offset >= 0 and nbytes <= room, "a chunk lies outside its memory")
            return slab.slice(offset, nbytes)
        run, unit, skip, runs, listed = layout
        needed = -(-(skip + nbytes) // run)
        check(offset >= 0 and needed <= runs, "a chunk lies outside its layout")
        index = np.arange(needed) if listed is None else np.frombuffer(listed, "<i4")[:needed]
        index = index.astype(np.int64)
        rows = int(index.max()) + 1
        check(int(index.min()) >= 0 and (rows - 1) * unit + run <= room, "a run is out of range")
        source = slab.slice(offset, room)
        if source.on_gpu:
            packed = self.require_gpu().gather(source, run, unit, index)
        else:
            strided = np.lib.stride_tricks.as_strided(source.array(), (rows, run), (unit, 1))
            packed = Span.of(np.ascontiguousarray(strided[index]))
        return packed.slice(skip, nbytes)

    async def close(self) -> None:
        self._shrinker.cancel()
        self._copiers.shutdown(wait=False)
        self.host_pool.close()
        if self.gpu:
            self.gpu.pool.close()
            self.gpu.torch_slabs.close()
        if self._shared:
            self._shared.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FREE_LIMIT):
                await frees.finished()

    def _copy_off_loop(self, job: list[tuple[Span, Span]], let_go: Callable[[], None]) -> None:
        def run() -> None:
            # Whoever pops the job does it. The spans go before `let_go`, which may take it that
            # the mapping is gone.
            with contextlib.suppress(IndexError):
                self.copy_now(*job.pop())
                self._loop.call_soon_threadsafe(let_go)

        try:
            self._copiers.submit(run)
        except RuntimeError:
            run()  # No thread could be started, although the job may have been queued.

    def _shrink(self) -> None:
        self._shrinker = self._loop.call_later(_SHRINK_PERIOD, self._shrink)
        self.host_pool.shrink()
        if self.gpu:
            self.gpu.pool.shrink()

    def _private_slab(self, nbytes: int, why: NativeError | None = None) -> Slab:
        if why is not None:
            _LOG.warning("Using private memory, which takes one more copy to send: %s", why)
        return Slab(Span.of(np.empty(nbytes, np.uint8)), b"")

    def _open_gpu(
        self, device: str, default_gpu: Callable[[], int], conceal: Callable[[Slab], None]
    ) -> "Gpu | None":
        import torch

        if device == "cpu" or not torch.cuda.is_available():
            self.why_no_gpu = "its device is set to cpu" if device == "cpu" else "PyTorch sees none"
            return None
        from tensor_relay.engine.memory.gpu import Gpu

        gpus = torch.cuda.device_count()
        if device == "None":
            return Gpu(default_gpu() % gpus, conceal)
        index = torch.cuda.current_device() if device == "cuda" else torch.device(device).index
        if index >= gpus:
            raise ValueError(f"there is no {device}: this host has {gpus}")
        return Gpu(index, conceal)
