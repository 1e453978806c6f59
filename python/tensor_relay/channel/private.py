"""`shm` and `cuda-ipc` for peers that do not trust each other, and may be idle by the thousand."""

from collections.abc import Callable
from typing import NamedTuple

from tensor_relay.channel.mapped import MappedChannel
from tensor_relay.channel.staging import STAGING_SLOTS, Slot
from tensor_relay.channel.tcp import TcpChannel
from tensor_relay.engine.channel import Chunk, Landing
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.pool import Pool
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Reader
from tensor_relay.errors import NativeError


class Folders(NamedTuple):
    """The folders of shared memory that the two sides have named, each with a final slash."""

    own: bytes
    peer: bytes


class _PrivateChannel(MappedChannel):
    """Shows the peer only its link's own pool, from which it also takes its staging slots."""

    def __init__(
        self, memory: Memory, pool: Pool, on_gpu: bool, connection: Connection, index: int
    ) -> None:
        super().__init__(memory, on_gpu, connection, index)
        self._pool = pool
        self._staged: set[Span] = set()

    def on_peer_let_go(self) -> None:
        super().on_peer_let_go()
        self._staged.clear()

    def _find(self, source: Span) -> Slab | None:
        return self._pool.find(source)

    def _take_slot(self, nbytes: int, stream: int = 0) -> Slot | None:
        if len(self._staged) >= STAGING_SLOTS:
            return None
        block = self._pool.take(nbytes, stream)
        assert isinstance(block.owner, Slab)
        self._staged.add(block)
        return Slot(block.owner, block, lambda: self._staged.discard(block))


class PrivateCudaIpcChannel(_PrivateChannel):
    def __init__(self, memory: Memory, pool: Pool, connection: Connection, index: int) -> None:
        super().__init__(memory, pool, True, connection, index)

    def _stage(self, chunk: Chunk, source: Span, let_go: Callable[[], None]) -> int:
        # Not a block of the application's streams, on which kernels may still be queued.
        slot = self._take_slot(4 << 20, self._memory.require_gpu().copy_stream_key)
        return 0 if slot is None else self._send_through(slot, chunk, source, let_go)


class PrivateShmChannel(_PrivateChannel):
    """Sends through the socket while shared memory is full, or its folder is gone."""

    _chunk_prefix = b"\0"

    def __init__(
        self, memory: Memory, pool: Pool, folders: Folders, connection: Connection, index: int
    ) -> None:
        super().__init__(memory, pool, False, connection, index)
        self._folders = folders
        self._socket = TcpChannel(connection, memory, chunk_suffix=b"\1")
        self._used_socket = False

    def send(
        self, chunk: Chunk, source: Span, slab: Slab | None, let_go: Callable[[], None]
    ) -> int:
        self._used_socket = False
        return super().send(chunk, source, slab, let_go)

    def is_being_read(self) -> bool:
        return not self._used_socket

    def receive(self, landing: Landing, destination: Span, frame: Reader) -> None:
        if frame.u8():
            self._socket.receive(landing, destination, frame)
        else:
            super().receive(landing, destination, frame)

    def _stage(self, chunk: Chunk, source: Span, let_go: Callable[[], None]) -> int:
        slot = self._take_slot(1 << 20)
        if slot is None:
            return 0
        if self._can_be_mapped(slot.slab):
            return self._send_through(slot, chunk, source, let_go)
        slot.give_back()
        self._used_socket = True
        return self._socket.send(chunk, source, None, let_go)

    def _can_be_mapped(self, slab: Slab) -> bool:
        return slab.handle.startswith(self._folders.own) and super()._can_be_mapped(slab)

    def _map(self, handle: bytes, nbytes: int) -> Span:
        if not handle.startswith(self._folders.peer):
            raise NativeError("the peer named a file outside its own folder")
        return super()._map(handle, nbytes)
