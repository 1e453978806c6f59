"""How the bytes of agreed transfers move: behind their frames, or through a mapping."""

import contextlib
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING

from . import wire
from .errors import NativeError, ProtocolError, check
from .memory import Memory
from .span import Slab, Span
from .wire import Frame, Layout, Reader

if TYPE_CHECKING:
    from .link import Link
    from .receiver import Incoming
    from .sender import Put

_TCP_CHUNK_BYTES = 512 << 10
STAGING_SLOTS = 4


class Route:
    """The route of `tcp`, and what the others change."""

    name = "tcp"
    link: "Link"

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def lend(self, put: "Put", source: Span) -> Slab | None:
        """The slab in which the peer can read `source` where it lies, until the put is answered."""
        return None

    def send(self, put: "Put", source: Span, limit: int) -> int:
        """Starts the chunk at the put's position, and returns its size: 0 if there is no room."""
        if len(self.link.out) >= _TCP_CHUNK_BYTES:
            return 0
        nbytes = min(limit, _TCP_CHUNK_BYTES)
        payload = self.memory.read(source.slice(put.offset, nbytes))
        self.link.send(wire.chunk(put.id, put.part, put.offset, nbytes))
        self.link.send(payload)
        return nbytes

    def receive(self, incoming: "Incoming", destination: Span, frame: Reader) -> None:
        filled = 0

        def take(piece: bytes) -> None:
            nonlocal filled
            incoming.fill(destination.slice(filled, len(piece)), Span.of(piece))
            filled += len(piece)

        self.link.expect(destination.nbytes, take)

    def pull(self, incoming: "Incoming", destination: Span, slab: int, offset: int) -> None:
        raise ProtocolError("this link cannot take a location")

    def on_frame(self, kind: int, frame: Reader) -> None:
        raise ProtocolError("a frame does not belong to this transport")

    def retire(self, slab: Slab) -> None:
        """Asks the peer to unmap a slab that is to be freed."""

    def unmap_all(self) -> None:
        """Lets go of the peer's memory. No copy may be running."""

    def on_peer_let_go(self) -> None:
        """Drops what the peer could read."""


class _Import:
    """A peer's slab, which is mapped by its first use."""

    def __init__(self, handle: bytes, nbytes: int) -> None:
        self.handle = handle
        self.nbytes = nbytes
        self.mapping: Span | None = None
        self.copies = 0
        self.retired = False


class MappedRoute(Route):
    """The route of `shm` and `cuda-ipc`: the receiver copies out of the sender's slabs.

    It holds each slab that it exported until the peer has unmapped it or let go of the link.
    """

    def __init__(self, memory: Memory, index: int, staging: Slab) -> None:
        super().__init__(memory)
        self.name = "cuda-ipc" if staging.on_gpu else "shm"
        self._gpu = memory.require_gpu() if staging.on_gpu else None
        self._pool = self._gpu.pool if self._gpu else memory.host_pool
        self._index = index
        self._staging = [staging]
        self._slot_bytes = staging.nbytes // STAGING_SLOTS
        self._slots = list(range(0, staging.nbytes, self._slot_bytes))
        self._exported: dict[int, Slab] = {}
        self._imported: dict[int, _Import] = {}
        self._loans: dict[int, tuple[Put, int | None]] = {}
        self._loan_numbers = count()

    def lend(self, put: "Put", source: Span) -> Slab | None:
        if source.on_gpu != (self._gpu is not None):
            return None
        slab = self._pool.find(source)
        if slab is None and self._gpu:
            slab = self._gpu.borrowed.find(source)
        if slab is None or not self._can_be_mapped(slab):
            return None
        if slab.id not in self._exported:
            self._export(slab)
        slab.uses += 1
        put.lent.append(slab)
        return slab

    def send(self, put: "Put", source: Span, limit: int) -> int:
        if len(self.link.out) >= wire.FRAME_BYTES:
            return 0
        slot = None
        # What could not be lent for its first chunk cannot be for the rest.
        staged = put.offset > 0 and put.staged
        slab = None if staged else self.lend(put, source)
        put.staged = slab is None
        if slab is not None:
            nbytes, at = limit, source.address - slab.address + put.offset
        elif self._has_slot():
            slab = self._staging[0]
            nbytes, at = min(limit, self._slot_bytes), self._slots[-1]
            self.memory.copy_now(slab.slice(at, nbytes), source.slice(put.offset, nbytes))
            slot = self._slots.pop()
            self._export(slab)
        else:
            return 0
        number = next(self._loan_numbers)
        self._loans[number] = put, slot
        put.loans += 1
        where = wire.loan(number, slab.id, at)
        self.link.send(wire.chunk(put.id, put.part, put.offset, nbytes, where))
        return nbytes

    def receive(self, incoming: "Incoming", destination: Span, frame: Reader) -> None:
        taken = wire.routed(Frame.TAKEN, self._index, frame.i64())
        slab, offset, layout = frame.i64(), frame.i64(), frame.layout()
        self._copy(incoming, destination, slab, offset, layout, lambda: self.link.send(taken))

    def pull(self, incoming: "Incoming", destination: Span, slab: int, offset: int) -> None:
        self._copy(incoming, destination, slab, offset, None, lambda: None)

    def on_frame(self, kind: int, frame: Reader) -> None:
        number = frame.i64()
        if kind == Frame.TAKEN:
            check(number in self._loans, "TAKEN names no chunk")
            put, slot = self._loans.pop(number)
            if slot is not None:
                self._slots.append(slot)
            self.link.sender.on_taken(put)
        elif kind == Frame.EXPORT:
            nbytes = frame.i64()
            check(nbytes > 0 and number not in self._imported, "a slab is empty or exported twice")
            imported = self._imported[number] = _Import(frame.blob(), nbytes)
            if self._gpu is None:
                # The file may be deleted before its first use, which reports any failure.
                with contextlib.suppress(NativeError):
                    imported.mapping = self.memory.shared().open(imported.handle, nbytes)
        elif kind == Frame.UNEXPORT:
            check(number in self._imported, "a frame names an unknown slab")
            imported = self._imported.pop(number)
            imported.retired = True
            self._unmap_if_due(number, imported)
        else:
            check(self._exported.pop(number, None) is not None, "a frame names an unknown slab")

    def retire(self, slab: Slab) -> None:
        if slab.id in self._exported:
            self.link.send(wire.routed(Frame.UNEXPORT, self._index, slab.id))

    def unmap_all(self) -> None:
        for imported in self._imported.values():
            imported.mapping = None

    def on_peer_let_go(self) -> None:
        self._exported.clear()
        self._loans.clear()
        self._staging.clear()

    def _can_be_mapped(self, slab: Slab) -> bool:
        return bool(slab.handle) and (slab.on_gpu or self.memory.shared().has(slab))

    def _has_slot(self) -> bool:
        """Whether a staging slot is free. If their file is gone, it replaces them when all are."""
        staging = self._staging[0]
        if self._slots and not self._can_be_mapped(staging):
            if len(self._slots) < STAGING_SLOTS:
                return False
            # Without room for new ones, the peer may well have mapped these.
            with contextlib.suppress(NativeError):
                self._staging[0] = self.memory.shared().allocate(staging.nbytes)
                self.retire(staging)
        return bool(self._slots)

    def _export(self, slab: Slab) -> None:
        if slab.id not in self._exported:
            slab.exported = True
            self._exported[slab.id] = slab
            fields = wire.i64(slab.nbytes) + wire.blob(slab.handle)
            self.link.send(wire.routed(Frame.EXPORT, self._index, slab.id, fields))

    def _copy(
        self,
        incoming: "Incoming",
        destination: Span,
        number: int,
        offset: int,
        layout: Layout | None,
        then: Callable[[], None],
    ) -> None:
        check(number in self._imported, "a frame names an unknown slab")
        imported = self._imported[number]
        if incoming.dropped:
            # Packing its runs would start a kernel that nothing waits for.
            then()
            return
        try:
            if imported.mapping is None:
                mapper = self._gpu.driver if self._gpu else self.memory.shared()
                imported.mapping = mapper.open(imported.handle, imported.nbytes)
            source = self.memory.locate(imported.mapping, offset, layout, destination.nbytes)
        except NativeError as error:
            then()
            incoming.fail(str(error))
            return

        def let_go() -> None:
            imported.copies -= 1
            then()
            self._unmap_if_due(number, imported)

        imported.copies += 1
        incoming.fill(destination, source, let_go)

    def _unmap_if_due(self, number: int, imported: _Import) -> None:
        if imported.retired and imported.copies == 0:
            imported.mapping = None
            self.link.send(wire.routed(Frame.UNMAPPED, self._index, number))
