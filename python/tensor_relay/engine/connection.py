"""The frames of one link, and the turns of the event loop in which they move."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from struct import Struct

from tensor_relay.engine import wire
from tensor_relay.engine.pipes import BATCH_BYTES, Lane, SocketPipe
from tensor_relay.engine.wire import Reader
from tensor_relay.errors import ProtocolError

# How long puts that finish while spinning may keep the event loop from its next turn.
_MAX_HOLD = 0.002

FrameHandlers = Mapping[int, Callable[[int, Reader], None]]
# For the frames that come with every put: their fields, and what takes those as arguments.
FixedHandlers = Mapping[int, tuple[Struct, Callable[..., None]]]


class Connection:
    """Calls `work` in a turn whenever there may be some, and again while that returns True."""

    def __init__(
        self,
        pipe: SocketPipe,
        lanes: tuple[Lane, Lane] | None,
        work: Callable[[], bool],
        on_error: Callable[[Exception], None],
    ) -> None:
        self.pipe = pipe
        self._revocable_slots = lanes[0].size.slots if lanes else 0
        # The bytes that wait to be written: first those that found no room, and then newer ones.
        self.backlog = 0
        self._unsent = bytearray()
        # Joined once, since a growing buffer would copy them again and again.
        self._queued: list[bytes] = []
        self.bytes_heard = self.bytes_written = 0
        self._lanes = lanes
        self._work = work
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._unparsed = b""
        self._payload: tuple[int, Callable[[bytes], None]] | None = None
        self._turn_is_due = self._stopped = self._closed = False
        self._held_since = 0.0
        self._flush_at = BATCH_BYTES

    def start(self) -> None:
        self.pipe.start(self._turn)
        self.wake()

    def send(self, data: bytes) -> None:
        """Queues bytes, which leave with the others of this turn."""
        if not self._stopped:
            self._queued.append(data)
            self.backlog += len(data)
        if not self._turn_is_due:
            self.wake()

    def send_now(self, frame: bytes) -> None:
        """As `send`, but it leaves before the turn if that is free, or a batch is full."""
        if not self._turn_is_due:
            self.wake()
        if self._stopped or (not self.backlog and self.pipe.try_write(frame)):
            return
        self._queued.append(frame)
        self.backlog += len(frame)
        if self.backlog >= self._flush_at:
            # The peer works on these while the rest are made.
            self.flush_now()

    def flush_now(self) -> None:
        """Flushes outside a turn, which meets any error again."""
        if self.backlog and not self._closed:
            with contextlib.suppress(ProtocolError):
                self.flush()

    def expect(self, nbytes: int, take: Callable[[bytes], None]) -> None:
        """Gives `take` the bytes that follow the current frame, piece by piece."""
        self._payload = nbytes, take

    def can_revoke(self, transfer: int) -> bool:
        """Whether the lanes have a word for this offer. No other may be read before ACCEPT."""
        return (transfer & wire.SLOT_MASK) < self._revocable_slots

    def revoke(self, transfer: int) -> None:
        if self._lanes is not None:
            self._lanes[0].revoke(transfer)

    def is_revoked(self, transfer: int) -> bool:
        return self._lanes is None or self._lanes[1].is_revoked(transfer)

    def hold_turn(self, now: float) -> bool:
        """Whether the caller may poll, or else has kept the event loop from its turn too long."""
        if not self._held_since:
            self._held_since = now
            self.pipe.unpark()
            self.wake()
        return now - self._held_since <= _MAX_HOLD

    def is_held(self) -> bool:
        """Whether a put has polled since the last turn."""
        return self._held_since > 0

    def guarded(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Wraps work that may run outside a turn, so that its failure too ends the operations."""

        def run() -> None:
            try:
                callback()
            except Exception as error:
                self._on_error(error)

        return run

    def flush(self) -> int:
        unsent = self._unsent
        if unsent:
            for data in self._queued:
                unsent += data
            self._queued.clear()
            written = self.pipe.write(unsent)
            del unsent[:written]
        else:
            data = b"".join(self._queued)
            written = self.pipe.write(data)
            self._queued.clear()
            if written < len(data):
                unsent += memoryview(data)[written:]
        self.backlog -= written
        self.bytes_written += written
        self._flush_at = self.backlog + BATCH_BYTES
        return written

    def drop_backlog(self) -> None:
        self._queued.clear()
        self._unsent.clear()
        self.backlog = 0

    def stop(self) -> None:
        """Queues and parses no more frames, and revokes every offer."""
        self._stopped, self._payload = True, None
        if self._lanes is not None:
            self._lanes[0].revoke_all()
        self.wake()

    def close(self) -> None:
        self.pipe.close()
        self._closed, self._lanes = True, None

    def parse(self, data: bytes, fixed: FixedHandlers, handlers: FrameHandlers) -> None:
        self.bytes_heard += len(data)
        if self._unparsed:
            data = self._unparsed + data
        at, end, read_head = 0, len(data), wire.HEAD.unpack_from
        while at < end and not self._stopped:
            if self._payload is not None:
                left, take = self._payload
                piece = data[at : at + left]
                at += len(piece)
                self._payload = (left - len(piece), take) if len(piece) < left else None
                take(piece)
                continue
            if end - at < 5:
                break
            length, kind = read_head(data, at)
            if not 0 < length <= wire.FRAME_BYTES:
                raise ProtocolError("a frame's length is out of range")
            start = at + 4
            if start + length > end:
                break
            at = start + length
            if kind in fixed:
                fields, handle = fixed[kind]
                if length <= fields.size:
                    raise ProtocolError("a frame ends inside a field")
                handle(*fields.unpack_from(data, start + 1))
            elif kind in handlers:
                handlers[kind](kind, Reader(data[start:at]))
            else:
                raise ProtocolError(f"frame type {kind} is unknown here")
        self._unparsed = data[at:]

    def wake(self) -> None:
        """Asks for a turn."""
        if not self._turn_is_due and not self._closed:
            self._turn_is_due = True
            self._loop.call_soon(self._due_turn)

    def _due_turn(self) -> None:
        self._turn_is_due = False
        self._turn()

    def _turn(self) -> None:
        self._held_since = 0.0
        if self._closed:
            return
        # What this turn sends is flushed within it, and needs no other.
        was_due, self._turn_is_due = self._turn_is_due, True
        busy = self._work()
        self._turn_is_due = was_due
        waits_for_room = self.backlog > 0
        if not self._closed and (not self.pipe.park(waits_for_room) or busy):
            self.wake()
