"""The channel of `shm` and `cuda-ipc`: the receiver copies out of the sender's slabs."""

import contextlib
from abc import abstractmethod
from collections.abc import Callable
from itertools import count

from tensor_relay.channel.staging import HostStaging, Slot, Slots
from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel, Chunk, Landing
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Frame, Layout, Reader
from tensor_relay.errors import NativeError, ProtocolError, check


class _Import:
    """A peer's slab, which is mapped by its first use."""

    def __init__(self, handle: bytes, nbytes: int) -> None:
        self.handle = handle
        self.nbytes = nbytes
        self.mapping: Span | None = None
        # The same for this side's GPU to write into, once part of it has been granted.
        self.writable: Span | None = None
        self.copies = 0
        self.concealed = False

    def unmap(self) -> None:
        self.mapping = self.writable = None


class MappedChannel(Channel):
    """It holds each slab that it exposed until the peer has unmapped it or let go of the link."""

    # What a CHUNK has between its length and its read id.
    _chunk_prefix = b""

    def __init__(self, memory: Memory, on_gpu: bool, connection: Connection, index: int) -> None:
        self._memory = memory
        self._connection = connection
        self.name = "cuda-ipc" if on_gpu else "shm"
        self.writes_to_gpu = on_gpu
        self._gpu = memory.require_gpu() if on_gpu else None
        self._index = index
        self._exposed: dict[int, Slab] = {}
        self._imported: dict[int, _Import] = {}
        # By read id: whom to tell when the peer has read a chunk, and its staging slot.
        self._reads: dict[int, tuple[Callable[[], None], Slot | None]] = {}
        self._read_ids = count()

    def expose(self, source: Span) -> Slab | None:
        if source.on_gpu != (self._gpu is not None):
            return None
        slab = self._find(source)
        if slab is None or not self._can_be_mapped(slab):
            return None
        if slab.id not in self._exposed:
            self._export(slab)
        return slab

    def send(
        self, chunk: Chunk, source: Span, slab: Slab | None, let_go: Callable[[], None]
    ) -> int:
        if self._connection.backlog >= wire.FRAME_BYTES:
            return 0
        if slab is None:
            return self._stage(chunk, source, let_go)
        at = source.address - slab.address + chunk.offset
        self._announce(chunk, chunk.limit, slab, at, let_go, None)
        return chunk.limit

    def is_being_read(self) -> bool:
        return True

    def receive(self, landing: Landing, destination: Span, frame: Reader) -> None:
        taken = wire.on_channel(Frame.TAKEN, self._index, frame.i64())
        slab, offset, layout = frame.i64(), frame.i64(), frame.layout()
        self._copy(landing, destination, slab, offset, layout, lambda: self._connection.send(taken))

    def pull(self, landing: Landing, destination: Span, slab: int, offset: int) -> None:
        self._copy(landing, destination, slab, offset, None, lambda: None)

    def granted(self, slab: int, offset: int, nbytes: int) -> Span:
        imported = self._imported.get(slab)
        if imported is None or not 0 <= offset <= imported.nbytes - nbytes:
            raise ProtocolError("a grant lies outside its memory")
        if imported.writable is None:
            mapping, driver = self._mapping_of(imported), self._memory.require_gpu().driver
            imported.writable = mapping if mapping.on_gpu else driver.pin(mapping)
        return imported.writable.slice(offset, nbytes)

    def on_frame(self, kind: int, frame: Reader) -> None:
        number = frame.i64()
        if kind == Frame.TAKEN:
            check(number in self._reads, "TAKEN names no chunk")
            let_go, slot = self._reads.pop(number)
            if slot is not None:
                slot.give_back()
            let_go()
        elif kind == Frame.EXPORT:
            nbytes = frame.i64()
            check(nbytes > 0 and number not in self._imported, "a slab is empty or exported twice")
            imported = self._imported[number] = _Import(frame.blob(), nbytes)
            if self._gpu is None:
                # The file may be deleted before its first use, which reports any failure.
                with contextlib.suppress(NativeError):
                    imported.mapping = self._map(imported.handle, nbytes)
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
            imported.unmap()

    def on_peer_let_go(self) -> None:
        self._exposed.clear()
        self._reads.clear()

    @abstractmethod
    def _find(self, source: Span) -> Slab | None:
        """The slab around `source`, if this peer may see it."""

    @abstractmethod
    def _stage(self, chunk: Chunk, source: Span, let_go: Callable[[], None]) -> int:
        """As `send`, for bytes that the peer cannot read where they lie."""

    def _send_through(
        self, slot: Slot, chunk: Chunk, source: Span, let_go: Callable[[], None]
    ) -> int:
        nbytes = min(chunk.limit, slot.span.nbytes)
        try:
            self._memory.copy_now(slot.span.slice(0, nbytes), source.slice(chunk.offset, nbytes))
        except NativeError:
            slot.give_back()
            raise
        self._export(slot.slab)
        self._announce(
            chunk, nbytes, slot.slab, slot.span.address - slot.slab.address, let_go, slot
        )
        return nbytes

    def _announce(
        self,
        chunk: Chunk,
        nbytes: int,
        slab: Slab,
        at: int,
        let_go: Callable[[], None],
        slot: Slot | None,
    ) -> None:
        read_id = next(self._read_ids)
        self._reads[read_id] = let_go, slot
        where = self._chunk_prefix + wire.read_from(read_id, slab.id, at)
        self._connection.send(wire.chunk(chunk.transfer, chunk.part, chunk.offset, nbytes, where))

    def _map(self, handle: bytes, nbytes: int) -> Span:
        return (self._gpu.driver if self._gpu else self._memory.shared()).open(handle, nbytes)

    def _mapping_of(self, imported: _Import) -> Span:
        if imported.mapping is None:
            imported.mapping = self._map(imported.handle, imported.nbytes)
        return imported.mapping

    def _can_be_mapped(self, slab: Slab) -> bool:
        return bool(slab.handle) and (slab.on_gpu or self._memory.shared().has(slab))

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
            mapping = self._mapping_of(imported)
            source = self._memory.locate(mapping, offset, layout, destination.nbytes)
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
            imported.unmap()
            unmapped = wire.on_channel(Frame.UNMAPPED, self._index, number)
            frees.after(lambda: self._connection.send(unmapped))


class RelayChannel(MappedChannel):
    """Between ranks, which trust each other with pools and with PyTorch's segments."""

    def __init__(self, memory: Memory, staging: Slab, connection: Connection, index: int) -> None:
        super().__init__(memory, staging.on_gpu, connection, index)
        self._staging: Slots | HostStaging | None = (
            Slots(staging)
            if staging.on_gpu
            else HostStaging(memory.shared(), staging, self.conceal)
        )

    def on_peer_let_go(self) -> None:
        super().on_peer_let_go()
        if isinstance(self._staging, HostStaging):
            self._staging.close()
        self._staging = None

    def _find(self, source: Span) -> Slab | None:
        if self._gpu is None:
            return self._memory.host_pool.find(source)
        return self._gpu.pool.find(source) or self._gpu.torch_slabs.find(source)

    def _stage(self, chunk: Chunk, source: Span, let_go: Callable[[], None]) -> int:
        assert self._staging is not None
        slot = self._staging.take(chunk.limit)
        return 0 if slot is None else self._send_through(slot, chunk, source, let_go)
