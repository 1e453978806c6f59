"""Everything between this side and one peer."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.connection import Connection, FixedHandlers
from tensor_relay.engine.memory import frees
from tensor_relay.engine.memory.arrays import Arrays, Packed
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.peer import Peer
from tensor_relay.engine.pipes import Lane, SocketPipe
from tensor_relay.engine.receive.inbox import Inbox
from tensor_relay.engine.receive.receiver import Receiver
from tensor_relay.engine.send.outbox import Outbox
from tensor_relay.engine.send.put import Put
from tensor_relay.engine.send.sender import Sender
from tensor_relay.engine.send.stock import Stock
from tensor_relay.engine.send.timeouts import Timeouts
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.stream.table import StreamTable
from tensor_relay.engine.waiting import LoopGuard, Signal, is_being_cancelled
from tensor_relay.engine.wire import Farewell, Frame, Interest, Reader
from tensor_relay.errors import Cause, PeerLostError, ProtocolError, RelayClosedError
from tensor_relay.message import Completion

_LOG = logging.getLogger("tensor_relay")
_BEATS = 5
# More may wait to be written, for as long as the peer goes on reading.
_MAX_BACKLOG_BYTES = 256 << 20


class LinkOptions(NamedTuple):
    """Times are in seconds."""

    # What the log calls this side.
    own_label: str
    timeout: float
    peer_timeout: float
    spin: float
    prefetch: int
    max_message_bytes: int
    # At which the loss of the peer is logged.
    loss_level: int = logging.WARNING


class Link:
    """It goes down once, and fails its operations at that moment.

    Memory is freed later. A side ends its output only after unmapping the other's slabs, so the
    end of input says that the peer has let go or exited. Silence says nothing.
    """

    def __init__(
        self,
        peer: Peer,
        pipe: SocketPipe,
        lanes: tuple[Lane, Lane] | None,
        openers: Sequence[Opener],
        options: LinkOptions,
        memory: Memory,
        arrays: Arrays,
        arrivals: Signal,
        on_opened: Callable[["Link", NamedStream], None],
    ) -> None:
        self.peer, self.options, self.arrays = peer, options, arrays
        self.guard = LoopGuard()
        self.down: Cause | None = None
        self.was_lost = False
        self.went_down = asyncio.Event()
        self.ended = asyncio.Event()
        self.connection = connection = Connection(pipe, lanes, self._work, self._on_unexpected)
        self.channels = [opener(connection, index) for index, opener in enumerate(openers)]
        # By whether the source is on a GPU.
        self.channel_for = self.channels[0], self.channels[-1]
        stock = Stock(connection, self.channels)
        self.sender = Sender(self.channel_for, stock, memory, peer.label)
        self.receiver = Receiver(connection, self.channel_for, memory, options.max_message_bytes)
        # The two halves of the default stream.
        self.outbox = Outbox(connection, self.sender, wire.DEFAULT_STREAM, lambda: None)
        self.inbox = Inbox(connection, arrays, peer, wire.DEFAULT_STREAM, arrivals)
        self.streams = StreamTable(
            connection, peer, options.timeout, self._new_stream, partial(on_opened, self)
        )
        self._gpu = memory.gpu
        self._pipe = pipe
        self._loop = asyncio.get_running_loop()
        self._handlers = self._dispatch_table()
        self._fixed_handlers: FixedHandlers = {
            Frame.DONE.value: (wire.I64, self.sender.on_done),
            Frame.LIMIT.value: (wire.LIMIT_FIELDS, self._on_limit),
            Frame.GRANT.value: (wire.GRANT_FIELDS, stock.on_grant),
        }
        self._timeouts = Timeouts(options.timeout, peer.label)
        self._has_let_go = self._output_ended = False
        self._heartbeat = self._loop.call_soon(self._beat, -1, 0, 0, 0)
        connection.start()

    async def put(self, outbox: Outbox, packed: Packed, timeout: float | None) -> Completion:
        """Polls for the answer for a moment, and then waits for it in the event loop."""
        self.guard.check()
        started = time.monotonic()
        # The offer leaves first. What can wait is done while the receiver copies.
        put = outbox.add(packed, self._gpu)
        on_gpu = packed.stream is not None
        # Of a burst on the host, only the first put polls. The others share the turn's poll.
        polls = on_gpu or not self.connection.is_held() or self._is_alone()
        if polls:
            self.poll()
        completion = Completion(self.peer.id, packed.nbytes, self.channel_for[on_gpu].name)
        deadline = self._spin(put, started, timeout) if polls else 0.0
        if not put.settled:
            if timeout is not None:
                self._timeouts.add(put, outbox, started, timeout)
            try:
                await put.settling(self._loop)
            finally:
                if timeout is not None:
                    self._timeouts.remove(put)
        elif not deadline or is_being_cancelled():
            # What it polled may have cancelled this task, which must not surface in its cleanup.
            await asyncio.sleep(0)
        if put.failure is not None:
            raise put.failure()
        return completion

    def poll(self) -> bool:
        """Writes, reads and moves chunks once, and returns whether there may be more to do."""
        if self.down is not None:
            return False
        connection = self.connection
        try:
            if connection.backlog:
                connection.flush()
            data = self._pipe.read()
            if data:
                connection.parse(data, self._fixed_handlers, self._handlers)
            moved = self.sender.pump() if self.sender.moving else False
            if connection.backlog and connection.flush():
                # Chunks may have been waiting for this room, and nothing else would wake them.
                moved |= bool(self.sender.moving)
            self._pipe.end_batch()
            return moved or bool(data)
        except ProtocolError as error:
            self.lose(f"it broke the protocol: {error}")
        except Exception as error:
            self._on_unexpected(error)
        return True

    def handle(self, kind: Frame, handler: Callable[[int, Reader], None]) -> None:
        """Takes a further type of frame."""
        self._handlers[kind.value] = handler

    def seal(self, cause: Cause) -> None:
        """Starts nothing new in either direction, and lets what is under way go on."""
        self.receiver.seal()
        self.streams.seal(cause)
        self.outbox.seal(cause)

    def is_drained(self) -> bool:
        streams = self.streams.by_name.values()
        boxes = [self.outbox, *(stream.outbox for stream in streams)]
        return self.down is not None or not (
            self.sender.offers
            or any(box.queued or box.feeders for box in boxes)
            or any(offer.is_moving() for offer in self.receiver.offers.values())
            or any(stream.due_end is not None and not stream.sent_end for stream in streams)
        )

    def lose(self, why: str) -> None:
        if self.down is None:
            message = f"lost {self.peer.label}: {why}"
            _LOG.log(self.options.loss_level, "%s %s", self.options.own_label, message)
            self.leave(Farewell.BROKEN, lambda: PeerLostError(message), why)

    def leave(self, farewell: Farewell, cause: Cause, why: str = "") -> None:
        self.connection.send(
            wire.frame(Frame.BYE, bytes([farewell]) + wire.string(wire.printable(why)))
        )
        self._go_down(farewell, cause)

    def abandon(self) -> None:
        """Ends a link that is down, without waiting any longer for the peer to let go.

        Only for a link whose exported memory is never used again.
        """
        if not self.ended.is_set():
            for channel in self.channels:
                channel.let_go()
            self._free()

    def _is_alone(self) -> bool:
        return len(self.sender.offers) <= 1 and len(self.streams.by_name) <= 1

    def _spin(self, put: Put, started: float, timeout: float | None) -> float:
        """Polls for its answer. Returns until when it might, or 0 if the loop is owed a turn."""
        now = time.monotonic()
        if not put.id or not self.connection.hold_turn(now):
            return 0.0
        deadline = now + self.options.spin if self._is_alone() else now
        if timeout is not None and deadline > started + timeout:
            deadline = started + timeout
        if not put.written and deadline > now and (write := self.sender.writes.latest) is not None:
            write.spin(deadline)
        while not put.settled and self._await_input(deadline):
            self.poll()
        return deadline

    def _await_input(self, deadline: float) -> bool:
        """Spins until polling may have something to do, or returns False at the deadline."""
        if self.connection.backlog or self.sender.moving:
            return time.monotonic() < deadline
        return self._pipe.await_input(deadline)

    def _new_stream(
        self, number: int, name: str, on_finished: Callable[[NamedStream], None]
    ) -> NamedStream:
        connection, peer, keys = self.connection, self.peer, self.receiver.keys
        inbox = Inbox(connection, self.arrays, peer, number, Signal())
        return NamedStream(number, name, connection, peer, self.sender, inbox, keys, on_finished)

    def _inbox_of(self, number: int) -> Inbox | None:
        if number == wire.DEFAULT_STREAM:
            return self.inbox
        stream = self.streams.by_number.get(number)
        return stream.inbox if stream else None

    def _on_unexpected(self, error: Exception) -> None:
        _LOG.error("The link to %s met an unexpected error", self.peer.label, exc_info=error)
        self.lose(repr(error))

    def _dispatch_table(self) -> dict[int, Callable[[int, Reader], None]]:
        groups: list[tuple[str, Callable[[int, Reader], None]]] = [
            ("PING", lambda _kind, _frame: None),
            ("BYE", self._on_bye),
            ("OFFER", lambda _, frame: self.receiver.on_offer(frame, self._inbox_of)),
            ("CHUNK COMMIT WITHDRAW", self.receiver.on_frame),
            ("PARK ACCEPT REFUSE DROPPED", self.sender.on_frame),
            ("OPEN JOIN END STOP RESET", self._on_stream_frame),
            ("EXPORT UNEXPORT UNMAPPED TAKEN", self._on_channel_frame),
        ]
        return {Frame[name].value: handler for names, handler in groups for name in names.split()}

    def _on_stream_frame(self, kind: int, frame: Reader) -> None:
        self.streams.on_frame(kind, frame.i64(), frame)

    def _on_limit(self, number: int, limit: int, interest: int) -> None:
        if interest > 1 and "grants" not in self.peer.features:
            interest = Interest.SUBSCRIBED
        if number == wire.DEFAULT_STREAM:
            self.outbox.on_limit(limit, interest)
        elif (stream := self.streams.by_number.get(number)) is not None:
            stream.outbox.on_limit(limit, interest)

    def _on_channel_frame(self, kind: int, frame: Reader) -> None:
        self.channels[frame.code(len(self.channels))].on_frame(kind, frame)

    def _on_bye(self, _: int, frame: Reader) -> None:
        farewell = Farewell(frame.code(len(Farewell)))
        if farewell == Farewell.BROKEN:
            self.lose(f"it dropped the link: {wire.printable(frame.string())}")
        else:
            unfinished = " with puts unfinished" if farewell == Farewell.CUT_SHORT else ""
            message = f"{self.peer.label} has closed{unfinished}"
            self._go_down(farewell, lambda: RelayClosedError(message, retryable=True))

    def _work(self) -> bool:
        busy = self.poll()
        if self._pipe.has_ended():
            self.lose("its connection ended")
        return busy if self.down is None else self._wind_down()

    def _beat(self, heard_before: int, silent: int, written_before: int, unread: int) -> None:
        heard, written = self.connection.bytes_heard, self.connection.bytes_written
        # It counts beats and not time, so a pause of this process is not held against the peer.
        silent = 0 if heard > heard_before else silent + 1
        timeout = self.options.peer_timeout
        if silent >= _BEATS:
            self.lose(f"it has been silent for {timeout:g} s")
            return
        unread = 1 if written > written_before else unread + 1
        if unread > _BEATS and self.connection.backlog > _MAX_BACKLOG_BYTES:
            self.lose(f"it has not read its frames for {timeout:g} s")
            return
        self.connection.send(wire.frame(Frame.PING))
        self._heartbeat = self._loop.call_later(
            timeout / _BEATS, self._beat, heard, silent, written, unread
        )

    def _go_down(self, farewell: Farewell, cause: Cause) -> None:
        if self.down is not None:
            return
        self.down = cause
        self.was_lost = farewell == Farewell.BROKEN
        self._heartbeat.cancel()
        self.connection.stop()
        self.streams.stop(cause)
        self.outbox.abort(wire.LINK_DOWN, cause)
        self.sender.stop()
        self._timeouts.stop()
        self.receiver.stop()
        for channel in self.channels:
            channel.stop()
        self.inbox.end(None if farewell == Farewell.DRAINED else cause)
        self.went_down.set()

    def _wind_down(self) -> bool:
        """Lets go of the peer's memory, and frees this side's once the peer has."""
        more = self._pipe.discard()
        try:
            if self.connection.backlog:
                self.connection.flush()
        except ProtocolError:
            self.connection.drop_backlog()
        if self.was_lost or self._pipe.has_ended():
            self.connection.drop_backlog()
        # Copies out of the peer's memory, and writes into it. The end of each wakes the link.
        in_use = self.receiver.offers or self.sender.stock.writing
        if not self._has_let_go and not self.connection.backlog and not in_use:
            self._has_let_go = True
            for channel in self.channels:
                channel.let_go()
            frees.after(self._end_output)
        if self._output_ended and self._pipe.has_ended():
            self._free()
        return more

    def _end_output(self) -> None:
        self._output_ended = True
        self._pipe.end_output()
        self.connection.wake()

    def _free(self) -> None:
        self.sender.on_peer_let_go()
        for channel in self.channels:
            channel.on_peer_let_go()
        self.connection.close()
        self.ended.set()
