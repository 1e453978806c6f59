"""Memory that peers can map, cut into blocks."""

import gc
import threading
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Container

from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.errors import NativeError

SLAB_BYTES = 2 << 20
CACHE_BYTES = 256 << 20
_IDLE_CACHE_BYTES = 8 << 20
_SMALLEST_BLOCK = 512

# A block's size, and the CUDA stream that it belongs to.
_Class = tuple[int, int]


class _Block(Span):
    """Goes back to its pool with the last tensor on it, from whichever thread drops that."""

    __slots__ = ("give_back",)
    give_back: Callable[[], None]

    def __del__(self) -> None:
        self.give_back()


class Pool:
    """Blocks of a power of two in slabs of 2 MiB, and a slab for anything over 1 MiB.

    As in PyTorch's allocator, a block is reused only on the stream that it was taken on, so its
    next user's kernels come after its last one's. Thread-safe.
    """

    def __init__(
        self,
        allocate: Callable[[int], Slab],
        conceal: Callable[[Slab], None],
        fall_back: Callable[[int, NativeError], Slab] | None = None,
    ) -> None:
        self._allocate = allocate
        self._fall_back = fall_back
        self._conceal = conceal
        self._lock = threading.Lock()
        self._closed = False
        self._free: dict[_Class, list[tuple[Slab, int]]] = defaultdict(list)
        # Not under the lock, which the thread that drops a block may already hold.
        self._returned: deque[tuple[_Class, Slab, int]] = deque()
        self._taken: dict[Slab, int] = {}
        # The slabs that have had a block taken since the last `shrink`.
        self._used: set[int] = set()
        self._index: tuple[list[int], list[Slab]] = [], []

    def take(self, nbytes: int, stream: int = 0) -> Span:
        small = max(_SMALLEST_BLOCK, 1 << (nbytes - 1).bit_length())
        kind = (small if small < SLAB_BYTES else -(-nbytes // SLAB_BYTES) * SLAB_BYTES, stream)
        try:
            slab, offset = self._take(kind, self._allocate, CACHE_BYTES)
        except NativeError:
            if self._fall_back is None:
                # Tensors that were dropped in reference cycles may hold blocks.
                gc.collect()
            slab, offset = self._take(kind, self._allocate_or_fall_back, 0)
        block = _Block(slab.address + offset, nbytes, slab.on_gpu, slab)
        block.give_back = lambda: self._returned.append((kind, slab, offset))
        return block

    def find(self, span: Span) -> Slab | None:
        addresses, slabs = self._index
        at = bisect_right(addresses, span.address) - 1
        if at >= 0 and span.address + span.nbytes <= addresses[at] + slabs[at].nbytes:
            return slabs[at]
        return None

    def taken_bytes(self) -> int:
        with self._lock:
            self._collect()
            return sum(self._taken.values())

    def slab_bytes(self) -> int:
        return sum(slab.nbytes for slab in self._index[1])

    def shrink(self, keep: int = _IDLE_CACHE_BYTES) -> None:
        """Frees the slabs that have lain unused since the last call, but for `keep` bytes."""
        # Another thread may be making a large slab, which the event loop must not wait for.
        if not self._lock.acquire(blocking=False):
            return
        try:
            self._collect()
            self._trim(keep, self._used)
            self._used = {slab.id for slab, taken in self._taken.items() if taken}
        finally:
            self._lock.release()

    def close(self) -> None:
        """Forgets every slab, so that each is freed when its last tensor and peer have let go."""
        with self._lock:
            self._returned = deque(maxlen=0)
            self._free.clear()
            self._taken.clear()
            self._closed = True
            self._reindex()

    def _collect(self) -> None:
        while self._returned:
            kind, slab, offset = self._returned.popleft()
            self._free[kind].append((slab, offset))
            self._taken[slab] -= kind[0]

    def _take(self, kind: _Class, allocate: Callable[[int], Slab], keep: int) -> tuple[Slab, int]:
        with self._lock:
            if self._closed:
                # A thread may ask at any time. The slab goes with its block.
                return allocate(max(SLAB_BYTES, kind[0])), 0
            self._collect()
            if not self._free[kind]:
                self._trim(keep)
                self._add(kind, allocate(max(SLAB_BYTES, kind[0])))
            slab, offset = self._free[kind].pop()
            self._taken[slab] += kind[0]
            self._used.add(slab.id)
            return slab, offset

    def _allocate_or_fall_back(self, nbytes: int) -> Slab:
        try:
            return self._allocate(nbytes)
        except NativeError as error:
            if self._fall_back is None:
                raise
            return self._fall_back(nbytes, error)

    def _add(self, kind: _Class, slab: Slab) -> None:
        self._taken[slab] = 0
        self._free[kind] = [(slab, offset) for offset in reversed(range(0, slab.nbytes, kind[0]))]
        self._reindex()

    def _trim(self, keep: int, spared: Container[int] = ()) -> None:
        unused = [
            slab for slab, taken in self._taken.items() if not taken and slab.id not in spared
        ]
        excess = sum(slab.nbytes for slab in unused) - keep
        if excess <= 0:
            return
        for slab in unused:
            if excess > 0:
                excess -= slab.nbytes
                del self._taken[slab]
                self._conceal(slab)
        for blocks in self._free.values():
            blocks[:] = [block for block in blocks if block[0] in self._taken]
        self._reindex()

    def _reindex(self) -> None:
        slabs = sorted(self._taken, key=lambda slab: slab.address)
        self._index = [slab.address for slab in slabs], slabs
