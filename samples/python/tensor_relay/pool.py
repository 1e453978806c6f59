"""Memory that peers can map, cut into blocks."""

import threading
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable

from .span import Slab, Span

SLAB_BYTES = 2 << 20
CACHE_BYTES = 256 << 20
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

    def __init__(self, allocate: Callable[[int], Slab], retire: Callable[[Slab], None]) -> None:
        self._allocate = allocate
        self._retire = retire
        self._lock = threading.Lock()
        self._free: dict[_Class, list[tuple[Slab, int]]] = defaultdict(list)
        # Not under the lock, which the thread that drops a block may already hold.
        self._returned: deque[tuple[_Class, Slab, int]] = deque()
        self._taken: dict[Slab, int] = {}
        self._index: tuple[list[int], list[Slab]] = [], []

    def take(self, nbytes: int, stream: int = 0) -> Span:
        small = max(_SMALLEST_BLOCK, 1 << (nbytes - 1).bit_length())
        kind = (small if small < SLAB_BYTES else -(-nbytes // SLAB_BYTES) * SLAB_BYTES, stream)
        with self._lock:
            self._collect()
            if not self._free[kind]:
                self._grow(kind)
            slab, offset = self._free[kind].pop()
            self._taken[slab] += kind[0]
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

    def close(self) -> None:
        with self._lock:
            self._collect()
            self._trim(0)

    def _collect(self) -> None:
        while self._returned:
            kind, slab, offset = self._returned.popleft()
            self._free[kind].append((slab, offset))
            self._taken[slab] -= kind[0]

    def _grow(self, kind: _Class) -> None:
        self._trim(CACHE_BYTES)
        slab = self._allocate(max(SLAB_BYTES, kind[0]))
        self._taken[slab] = 0
        self._free[kind] = [(slab, offset) for offset in reversed(range(0, slab.nbytes, kind[0]))]
        self._reindex()

    def _trim(self, keep: int) -> None:
        unused = [slab for slab, taken in self._taken.items() if taken == 0]
        excess = sum(slab.nbytes for slab in unused) - keep
        if excess <= 0:
            return
        for slab in unused:
            if excess > 0:
                excess -= slab.nbytes
                del self._taken[slab]
                self._retire(slab)
        for blocks in self._free.values():
            blocks[:] = [block for block in blocks if block[0] in self._taken]
        self._reindex()

    def _reindex(self) -> None:
        slabs = sorted(self._taken, key=lambda slab: slab.address)
        self._index = [slab.address for slab in slabs], slabs
