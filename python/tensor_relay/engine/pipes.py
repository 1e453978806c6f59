"""What carries a link's frames: its socket, or two rings in shared memory."""

import asyncio
import contextlib
import socket
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from tensor_relay.engine.memory.span import Span
from tensor_relay.engine.wire import SLOT_MASK
from tensor_relay.errors import ProtocolError, check

# Of a burst of frames, about this much goes with one system call.
BATCH_BYTES = 128 << 10
_RING = 4096
# In words of 8 bytes.
_SALT, _WRITTEN, _READ, _READER_PARKED, _WRITER_PARKED, _ALL_REVOKED = 0, 16, 32, 48, 64, 80


class LaneSize(NamedTuple):
    ring_bytes: int
    slots: int

    @property
    def nbytes(self) -> int:
        return _RING + self.ring_bytes + 8 * self.slots


FULL_LANE = LaneSize(256 << 10, SLOT_MASK + 1)
SMALL_LANE = LaneSize(64 << 10, 2048)


class Lane:
    """The shared memory of one direction: a ring, its flags, and the ids that were revoked."""

    def __init__(self, memory: Span, size: LaneSize) -> None:
        view = memory.array().data
        self.words = view.cast("q")
        self.ring = view[_RING : _RING + size.ring_bytes]
        self.size = size
        self._revoked = (_RING + size.ring_bytes) // 8
        barrier = threading.Lock()
        barrier.acquire()
        self._release, self._acquire = barrier.release, barrier.acquire

    @property
    def salt(self) -> int:
        return self.words[_SALT]

    @salt.setter
    def salt(self, value: int) -> None:
        self.words[_SALT] = value

    def fence(self) -> None:
        """Python has no memory fence, but giving up a lock and taking it again makes one."""
        self._release()
        self._acquire(False)

    def revoke(self, transfer: int) -> None:
        slot = transfer & SLOT_MASK
        if slot < self.size.slots:
            self.words[self._revoked + slot] = transfer
            self.fence()

    def revoke_all(self) -> None:
        self.words[_ALL_REVOKED] = 1
        self.fence()

    def is_revoked(self, transfer: int) -> bool:
        """Whether bytes that were read from an offer's source before this call may be wrong."""
        self.fence()
        revoked = self.words[self._revoked + (transfer & SLOT_MASK)]
        return revoked >= transfer or self.words[_ALL_REVOKED] != 0


class _ReadBuffer(threading.local):
    """Shared by the pipes of a thread, so that an idle one holds none. Each read is copied out."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(1 << 20))


_READ_BUFFER = _ReadBuffer()


class SocketPipe:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._loop = asyncio.get_running_loop()
        self._buffer = _READ_BUFFER.view
        self._turn: Callable[[], None] = lambda: None
        self._awaits_room = False
        self._hung_up = False

    def start(self, turn: Callable[[], None]) -> None:
        """Has `turn` called whenever there may be input, or room."""
        self._turn = turn
        self._loop.add_reader(self._socket, self._on_readable)

    def read(self) -> bytes:
        if self._hung_up:
            return b""
        try:
            count = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return b""
        except OSError:
            count = 0
        if count == 0:
            self._end_input()
        return bytes(self._buffer[:count])

    def discard(self) -> bool:
        """Drops input, and returns whether there may be more."""
        return bool(self.read())

    def write(self, data: bytes | bytearray) -> int:
        """Takes what it can, and returns how much."""
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            # The input ends too, and that is what takes the link down.
            return len(data)

    def try_write(self, frame: bytes) -> bool:
        """Writes all of a frame if that takes no system call, or else nothing."""
        return False

    def end_batch(self) -> None:
        """Makes sure that the peer hears of all that `try_write` took."""

    def await_input(self, deadline: float) -> bool:
        """Spins until there may be input, or returns False at the deadline."""
        return time.monotonic() < deadline

    def park(self, wants_room: bool) -> bool:
        """Arranges for the next turn, or returns False if one is due now."""
        if wants_room and not self._awaits_room:
            self._loop.add_writer(self._socket, self._turn)
        elif self._awaits_room and not wants_room:
            self._loop.remove_writer(self._socket)
        self._awaits_room = wants_room
        return True

    def unpark(self) -> None:
        """Says that the link will poll, and so needs no waking."""

    def has_ended(self) -> bool:
        return self._hung_up

    def end_output(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        self._socket.close()

    def _end_input(self) -> None:
        self._hung_up = True
        self._loop.remove_reader(self._socket)

    def _on_readable(self) -> None:
        self._turn()


class RingPipe(SocketPipe):
    """The socket only wakes a side that has parked, and shows that it is alive."""

    def __init__(self, connection: socket.socket, outgoing: Lane, incoming: Lane) -> None:
        super().__init__(connection)
        self._out = outgoing
        self._in = incoming
        self._size = outgoing.size.ring_bytes
        self._written = self._peer_read = self._read = self._read_published = 0
        # How much had been written when the peer was last woken, if that was in this batch.
        self._woken_at: int | None = None

    def read(self) -> bytes:
        lane = self._in
        available = lane.words[_WRITTEN] - self._read
        if available == 0:
            return b""
        if not 0 < available <= self._size:
            raise ProtocolError("the ring's write position is impossible")
        lane.fence()
        at = self._read % self._size
        data = lane.ring[at : at + available].tobytes()
        self._read += len(data)
        if self._read - self._read_published >= self._size // 4:
            self._read_published = self._read
            self._publish(lane, _READ, self._read, _WRITER_PARKED)
        return data

    def discard(self) -> bool:
        self._read = self._in.words[_WRITTEN]
        self._publish(self._in, _READ, self._read, _WRITER_PARKED)
        return False

    def write(self, data: bytes | bytearray) -> int:
        lane = self._out
        count = len(data)
        if count > self._size - self._written + self._peer_read:
            peer_read = lane.words[_READ]
            room = self._size - self._written + peer_read
            check(0 <= room <= self._size, "the ring's read position is impossible")
            self._peer_read = peer_read
            lane.fence()
            count = min(count, room)
        if count:
            at = self._written % self._size
            first = min(count, self._size - at)
            with memoryview(data) as view:
                lane.ring[at : at + first] = view[:first]
                if first < count:
                    lane.ring[: count - first] = view[first:count]
            self._written += count
            self._publish(lane, _WRITTEN, self._written, _READER_PARKED)
            self._woken_at = None
        return count

    def try_write(self, frame: bytes) -> bool:
        written = self._written + len(frame)
        at = self._written % self._size
        end = at + len(frame)
        if end > self._size or written - self._peer_read > self._size:
            return False
        self._out.ring[at:end] = frame
        self._written = written
        if self._woken_at is not None and written - self._woken_at < BATCH_BYTES:
            # A peer that is awake sees it now, and one that has parked again at the batch's end.
            self._out.fence()
            self._out.words[_WRITTEN] = written
        elif self._publish(self._out, _WRITTEN, written, _READER_PARKED):
            self._woken_at = written
        return True

    def end_batch(self) -> None:
        if self._woken_at is not None:
            if self._written > self._woken_at:
                self._wake_peer(self._out, _READER_PARKED)
            self._woken_at = None

    def await_input(self, deadline: float) -> bool:
        words, read, now = self._in.words, self._read, time.monotonic
        while now() < deadline:
            if words[_WRITTEN] != read:
                return True
        return False

    def park(self, wants_room: bool) -> bool:
        self._in.words[_READER_PARKED] = 1
        if wants_room:
            self._out.words[_WRITER_PARKED] = 1
        self._in.fence()
        if wants_room and self._written - self._out.words[_READ] < self._size:
            return False
        return self._in.words[_WRITTEN] == self._read

    def unpark(self) -> None:
        self._in.words[_READER_PARKED] = 0

    def has_ended(self) -> bool:
        return self._hung_up and self._in.words[_WRITTEN] == self._read

    def close(self) -> None:
        super().close()
        del self._in, self._out

    def _publish(self, lane: Lane, word: int, position: int, parked: int) -> bool:
        lane.fence()
        lane.words[word] = position
        return self._wake_peer(lane, parked)

    def _wake_peer(self, lane: Lane, parked: int) -> bool:
        """Returns whether it had parked."""
        lane.fence()
        if not lane.words[parked]:
            return False
        lane.words[parked] = 0
        super().write(b"\0")
        return True

    def _on_readable(self) -> None:
        super().read()
        self._turn()
