"""The channel of `shm` and `cuda-ipc`: the receiver copies out of the sender's slabs."""

import contextlib
from collections.abc import Callable
from itertools import count

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel, Chunk, Landing
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Frame, Layout, Reader
from tensor_relay.errors import NativeError, check

STAGING_SLOTS = 4


class _Import:
    """A peer's slab, which is mapped by its first use."""

    def __init__(self, handle: bytes, nbytes: int) -> None:
        self.handle = handle
        self.nbytes = nbytes
        self.mapping: Span | None = None
        self.copies = 0
        self.concealed = False


class MappedChannel(Channel):
    """It holds each slab that it exposed until the peer has unmapped it or let go of the link."""

    receiver_reads = True

    def __init__(self, memory: Memory, staging: Slab, connection: Connection, index: int) -> None:
        self._memory = memory
        self._connection = connection
        self.name = "cuda-ipc" if staging.on_gpu else "shm"
        self._gpu = memory.require_gpu() if staging.on_gpu else None
        self._pool = self._gpu.pool if self._gpu else memory.host_pool
        self._index = index
        self._staging = [staging]
        self._slot_bytes = staging.nbytes // STAGING_SLOTS
        self._slots = list(range(0, staging.nbytes, self._slot_bytes))
        self._exposed: dict[int, Slab] = {}
        self._imported: dict[int, _Import] = {}
        # By read id: whom to tell when the peer has read a chunk, and its staging slot.
        self._reads: dict[int, tuple[Callable[[], None], int | None]] = {}
        self._read_ids = count()

    def expose(self, source: Span) -> Slab | None:
        if source.on_gpu != (self._gpu is not None):
            return None
        slab = self._pool.find(source)
        if slab is None and self._gpu:
            slab = self._gpu.torch_slabs.find(source)
        if slab is None or not self._can_be_mapped(slab):
            return None
        if slab.id not in self._exposed:
            self._export(slab)
        return slab

    def send(
        self, chunk: Chunk, source: Span, slab: Slab | None, let_go: Callable[[], None]
    ) -> int:
        if len(self._connection.out) >= wire.FRAME_BYTES:
            return 0
        transfer, part, offset, limit = chunk
        slot = None
        if slab is not None:
            nbytes, at = limit, source.address - slab.address + offset
        elif self._has_slot():
            slab = self._staging[0]
            nbytes, at = min(limit, self._slot_bytes), self._slots[-1]
            self._memory.copy_now(slab.slice(at, nbytes), source.slice(offset, nbytes))
            slot = self._slots.pop()
            self._export(slab)
        else:
            return 0
        read_id = next(self._read_ids)
        self._reads[read_id] = let_go, slot
        where = wire.read_from(read_id, slab.id, at)
        self._connection.send(wire.chunk(transfer, part, offset, nbytes, where))
        return nbytes

    def receive(self, landing: Landing, destination: Span, frame: Reader) -> None:
        taken = wire.on_channel(Frame.TAKEN, self._index, frame.i64())
        slab, offset, layout = frame.i64(), frame.i64(), frame.layout()
        self._copy(landing, destination, slab, offset, layout, lambda: self._connection.send(taken))

    def pull(self, landing: Landing, destination: Span, slab: int, offset: int) -> None:
        self._copy(landing, destination, slab, offset, None, lambda: None)

    def on_frame(self, kind: int, frame: Reader) -> None:
        number = frame.i64()
        if kind == Frame.TAKEN:
            check(number in self._reads, "TAKEN names no chunk")
            let_go, slot = self._reads.pop(number)
            if slot is not None:
                self._slots.append(slot)
            let_go()
        elif kind == Frame.EXPORT:
            nbytes = frame.i64()
            check(nbytes > 0 and number not in self._imported, "a slab is empty or exported twice")
            imported = self._imported[number] = _Import(frame.blob(), nbytes)
            if self._gpu is None:
                # The file may be deleted before its first use, which reports any failure.
                with contextlib.suppress(NativeError):
                    imported.mapping = self._memory.shared().open(imported.handle, nbytes)
        elif kind == Frame.UNEXPORT:
            check(number in self._imported, "a frame names an unknown slab")
            imported = self._imported.pop(number)
            imported.concealed = True
            self._unmap_if_due(number, imported)
        else:
            check(self._exposed.pop(number, None) is not None, "a frame names an unknown slab")

    def conceal(self, slab: Slab) -> None:
        if slab.id in self._exposed:
            self._connection.send(wire.on_channel(Frame.UNEXPORT, self._index, slab.id))

    def let_go(self) -> None:
        for imported in self._imported.values():
            imported.mapping = None

    def on_peer_let_go(self) -> None:
        self._exposed.clear()
        self._reads.clear()
        self._staging.clear()

    def _can_be_mapped(self, slab: Slab) -> bool:
        return bool(slab.handle) and (slab.on_gpu or self._memory.shared().has(slab))

    def _has_slot(self) -> bool:
        """Whether a staging slot is free. If their file is gone, it replaces them when all are."""
        staging = self._staging[0]
        if self._slots and not self._can_be_mapped(staging):
            if len(self._slots) < STAGING_SLOTS:
                return False
            # Without room for new ones, the peer may well have mapped these.
            with contextlib.suppress(NativeError):
                self._staging[0] = self._memory.shared().allocate(staging.nbytes)
                self.conceal(staging)
        return bool(self._slots)

    def _export(self, slab: Slab) -> None:
        if slab.id not in self._exposed:
            slab.exposed = True
            self._exposed[slab.id] = slab
            fields = wire.i64(slab.nbytes) + wire.blob(slab.handle)
            self._connection.send(wire.on_channel(Frame.EXPORT, self._index, slab.id, fields))

    def _copy(
        self,
        landing: Landing,
        destination: Span,
        number: int,
        offset: int,
        layout: Layout | None,
        then: Callable[[], None],
    ) -> None:
        check(number in self._imported, "a frame names an unknown slab")
        imported = self._imported[number]
        if landing.dropped:
            # Packing its runs would start a kernel that nothing waits for.
            then()
            return
        try:
            if imported.mapping is None:
                mapper = self._gpu.driver if self._gpu else self._memory.shared()
                imported.mapping = mapper.open(imported.handle, imported.nbytes)
            source = self._memory.locate(imported.mapping, offset, layout, destination.nbytes)
        except NativeError as error:
            then()
            landing.fail(str(error))
            return

        def let_go() -> None:
            imported.copies -= 1
            then()
            self._unmap_if_due(number, imported)

        imported.copies += 1
        landing.fill(destination, source, let_go)

    def _unmap_if_due(self, number: int, imported: _Import) -> None:
        if imported.concealed and imported.copies == 0:
            imported.mapping = None
            self._connection.send(wire.on_channel(Frame.UNMAPPED, self._index, number))
