"""Everything between this rank and one peer."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from . import wire
from .arrays import Arrays
from .errors import Cause, PeerLostError, ProtocolError, RelayClosedError
from .memory import Memory
from .pipes import Lane, SocketPipe
from .receiver import Receiver
from .routes import Route
from .sender import Sender
from .settings import Settings
from .table import NamedStream, StreamTable
from .waiting import LoopGuard, Signal
from .wire import Farewell, Frame, Kind, Reader, Reason

_LOG = logging.getLogger("tensor_relay")
_BEATS = 5
# More may wait to be written, for as long as the peer goes on reading.
_MAX_BACKLOG_BYTES = 256 << 20
# How long puts that finish while spinning may keep the event loop from its next turn.
_MAX_HOLD = 0.002


@dataclass(frozen=True)
class Host:
    """What a relay's links share."""

    settings: Settings
    memory: Memory
    arrays: Arrays
    arrivals: Signal
    guard: LoopGuard
    on_opened: Callable[[NamedStream], None]


@dataclass(frozen=True)
class Wiring:
    """What two ranks agreed on. `routes` is that of host memory, then that of the GPU if other."""

    pipe: SocketPipe
    routes: list[Route]
    lanes: tuple[Lane, Lane] | None


class Link:
    """It goes down once, and fails its operations at that moment.

    Memory is freed later. A side ends its output only after unmapping the other's slabs, so the
    end of input says that the peer has let go or exited. Silence says nothing.
    """

    def __init__(self, host: Host, wiring: Wiring, peer: int, engine_id: str) -> None:
        self.settings, self.memory, self.arrays = host.settings, host.memory, host.arrays
        self.guard = host.guard
        self.peer = peer
        self.label = f"rank {peer}" + ("" if engine_id == f"rank-{peer}" else f" ({engine_id})")
        self.routes = wiring.routes
        self.has_lanes = wiring.lanes is not None
        self.out = bytearray()
        self.bytes_heard = 0
        self.down: Cause | None = None
        self.was_lost = False
        self.went_down = asyncio.Event()
        self.ended = asyncio.Event()
        self.sender = Sender(self)
        self.receiver = Receiver(self, host.arrivals)
        self.streams = StreamTable(self, host.on_opened)
        self._pipe = wiring.pipe
        self._lanes = wiring.lanes
        self._loop = asyncio.get_running_loop()
        self._handlers = self._dispatch_table()
        self._unparsed = b""
        self._payload: tuple[int, Callable[[bytes], None]] | None = None
        self._turn_is_due = self._output_ended = False
        self._held_since = 0.0
        self._beats_without_writing = 0
        self._heartbeat = self._loop.call_soon(self._beat, -1, 0)
        for route in self.routes:
            route.link = self
        self._pipe.start(self._turn)
        self._wake()

    def route(self, on_gpu: bool) -> Route:
        return self.routes[-1 if on_gpu else 0]

    def send(self, data: bytes) -> None:
        """Queues bytes, which leave with the others of this turn."""
        if self.down is None:
            self.out += data
        if not self._turn_is_due:
            self._wake()

    def send_now(self, frame: bytes) -> None:
        """As `send`, but without waiting for the turn if there is nothing to go with it."""
        if self.out or self.down is not None or not self._pipe.try_write(frame):
            self.send(frame)

    def expect(self, nbytes: int, take: Callable[[bytes], None]) -> None:
        """Gives `take` the bytes that follow the current frame, piece by piece."""
        self._payload = nbytes, take

    def revoke(self, transfer: int) -> None:
        if self._lanes is not None:
            self._lanes[0].revoke(transfer)

    def is_revoked(self, transfer: int) -> bool:
        return self._lanes is None or self._lanes[1].is_revoked(transfer)

    def begin_spin(self) -> float:
        """Until when a new put may poll for its answer, or 0 if the event loop is owed a turn."""
        now = time.monotonic()
        if not self._held_since:
            self._held_since = now
            self._pipe.unpark()
            self._wake()
        elif now - self._held_since > _MAX_HOLD:
            return 0.0
        alone = len(self.sender.offers) <= 1 and len(self.streams.by_name) <= 1
        return now + self.settings.spin if alone else now

    def await_input(self, deadline: float) -> bool:
        """Spins until polling may have something to do, or returns False at the deadline."""
        if self.out or self.sender.moving:
            return time.monotonic() < deadline
        return self._pipe.await_input(deadline)

    def poll(self) -> bool:
        """Writes, reads and moves chunks once, and returns whether there may be more to do."""
        if self.down is not None:
            return False
        try:
            if self.out:
                self._flush()
            data = self._pipe.read()
            if data:
                self.bytes_heard += len(data)
                self._parse(data)
            moved = self.sender.pump() if self.sender.moving else False
            if self.out and self._flush():
                # Chunks may have been waiting for this room, and nothing else would wake them.
                moved |= bool(self.sender.moving)
            return moved or bool(data)
        except ProtocolError as error:
            self.lose(f"it broke the protocol: {error}")
        except Exception as error:
            self._on_unexpected(error)
        return True

    def guarded(self, callback: Callable[[], None]) -> Callable[[], None]:
        """Wraps work that may run outside `poll`, so that its failure too ends the operations."""

        def run() -> None:
            try:
                callback()
            except Exception as error:
                self._on_unexpected(error)

        return run

    def is_drained(self) -> bool:
        streams = self.streams.by_name.values()
        boxes = [self.sender.default, *(stream.outbox for stream in streams)]
        return self.down is not None or not (
            self.sender.offers
            or any(box.queued or box.feeders for box in boxes)
            or any(offer.open or offer.copies for offer in self.receiver.offers.values())
            or any(stream.due_end is not None and not stream.sent_end for stream in streams)
        )

    def lose(self, why: str) -> None:
        if self.down is None:
            message = f"lost {self.label}: {why}"
            _LOG.warning("Rank %d %s", self.settings.rank, message)
            self.leave(Farewell.BROKEN, lambda: PeerLostError(message), why)

    def leave(self, farewell: Farewell, cause: Cause, why: str = "") -> None:
        self.send(wire.frame(Frame.BYE, bytes([farewell]) + wire.string(wire.printable(why))))
        self._go_down(farewell, cause)

    def _on_unexpected(self, error: Exception) -> None:
        _LOG.error("The link to %s met an unexpected error", self.label, exc_info=error)
        self.lose(repr(error))

    def _dispatch_table(self) -> dict[int, Callable[[int, Reader], None]]:
        groups: list[tuple[str, Callable[[int, Reader], None]]] = [
            ("PING", lambda _kind, _frame: None),
            ("BYE", self._on_bye),
            ("OFFER", lambda _, frame: self.receiver.on_offer(frame)),
            ("CHUNK COMMIT WITHDRAW", self.receiver.on_frame),
            ("PARK ACCEPT REFUSE DONE DROPPED", self.sender.on_frame),
            ("OPEN JOIN LIMIT END STOP RESET", self.streams.on_frame),
            ("EXPORT UNEXPORT UNMAPPED TAKEN", self._on_route_frame),
        ]
        return {Frame[name].value: handler for names, handler in groups for name in names.split()}

    def _parse(self, data: bytes) -> None:
        if self._unparsed:
            data = self._unparsed + data
        at, end = 0, len(data)
        while at < end and self.down is None:
            if self._payload is not None:
                left, take = self._payload
                piece = data[at : at + left]
                at += len(piece)
                self._payload = (left - len(piece), take) if len(piece) < left else None
                take(piece)
                continue
            if end - at < 4:
                break
            (length,) = wire.I32.unpack_from(data, at)
            if not 0 < length <= wire.FRAME_BYTES:
                raise ProtocolError("a frame's length is out of range")
            if end - at - 4 < length:
                break
            body = data[at + 4 : at + 4 + length]
            at += 4 + length
            handler = self._handlers.get(body[0])
            if handler is None:
                raise ProtocolError(f"frame type {body[0]} is unknown here")
            handler(body[0], Reader(body))
        self._unparsed = data[at:]

    def _on_route_frame(self, kind: int, frame: Reader) -> None:
        self.routes[frame.code(len(self.routes))].on_frame(kind, frame)

    def _on_bye(self, _: int, frame: Reader) -> None:
        farewell = Farewell(frame.code(len(Farewell)))
        if farewell == Farewell.BROKEN:
            self.lose(f"it dropped the link: {wire.printable(frame.string())}")
        else:
            unfinished = " with puts unfinished" if farewell == Farewell.CUT_SHORT else ""
            message = f"{self.label} has closed{unfinished}"
            self._go_down(farewell, lambda: RelayClosedError(message, retryable=True))

    def _flush(self) -> int:
        written = self._pipe.write(self.out)
        del self.out[:written]
        if written:
            self._beats_without_writing = 0
        return written

    def _wake(self) -> None:
        if not self._turn_is_due and not self.ended.is_set():
            self._turn_is_due = True
            self._loop.call_soon(self._due_turn)

    def _due_turn(self) -> None:
        self._turn_is_due = False
        self._turn()

    def _turn(self) -> None:
        self._held_since = 0.0
        if self.ended.is_set():
            return
        # What this turn sends is flushed within it, and needs no other.
        was_due, self._turn_is_due = self._turn_is_due, True
        busy = self.poll()
        if self._pipe.has_ended():
            self.lose("its connection ended")
        if self.down is not None:
            busy = self._wind_down()
        self._turn_is_due = was_due
        waits_for_room = bool(self.out)
        if not self.ended.is_set() and (not self._pipe.park(waits_for_room) or busy):
            self._wake()

    def _beat(self, heard_before: int, silent: int) -> None:
        # It counts beats and not time, so a pause of this process is not held against the peer.
        silent = 0 if self.bytes_heard > heard_before else silent + 1
        timeout = self.settings.peer_timeout
        if silent >= _BEATS:
            self.lose(f"it has been silent for {timeout:g} s")
            return
        self._beats_without_writing += 1
        if self._beats_without_writing > _BEATS and len(self.out) > _MAX_BACKLOG_BYTES:
            self.lose(f"it has not read its frames for {timeout:g} s")
            return
        self.send(wire.frame(Frame.PING))
        self._heartbeat = self._loop.call_later(
            timeout / _BEATS, self._beat, self.bytes_heard, silent
        )

    def _go_down(self, farewell: Farewell, cause: Cause) -> None:
        if self.down is not None:
            return
        self.down = cause
        self.was_lost = farewell == Farewell.BROKEN
        self._payload = None
        self._heartbeat.cancel()
        if self._lanes is not None:
            self._lanes[0].revoke_all()
        self.streams.stop(cause)
        self.sender.default.abort(Reason(Kind.CANCELLED, "the link is down"), cause)
        self.sender.moving.clear()
        self.receiver.stop()
        self.receiver.default.end(None if farewell == Farewell.DRAINED else cause)
        self.went_down.set()
        self._wake()

    def _wind_down(self) -> bool:
        """Lets go of the peer's memory, and frees this side's once the peer has."""
        more = self._pipe.discard()
        try:
            if self.out:
                self._flush()
        except ProtocolError:
            self.out.clear()
        if self.was_lost or self._pipe.has_ended():
            self.out.clear()
        # An offer stays until its copies have finished, and settling it wakes the link.
        if not self._output_ended and not self.out and not self.receiver.offers:
            self._output_ended = True
            for route in self.routes:
                route.unmap_all()
            self._pipe.end_output()
        if self._output_ended and self._pipe.has_ended():
            self.sender.on_peer_let_go()
            for route in self.routes:
                route.on_peer_let_go()
            self._pipe.close()
            self._lanes = None
            self.ended.set()
        return more
