"""The state of one named stream."""

import asyncio
import math
from collections.abc import Callable, Mapping

from tensor_relay.engine import wire
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.peer import Peer
from tensor_relay.engine.receive.inbox import Inbox
from tensor_relay.engine.receive.keys import Keys
from tensor_relay.engine.send.outbox import Outbox
from tensor_relay.engine.send.put import Put
from tensor_relay.engine.send.sender import Sender
from tensor_relay.engine.waiting import Signal
from tensor_relay.engine.wire import Frame, Kind, Reason
from tensor_relay.errors import Cause, RelayTimeoutError, after_progress, check, closed


class NamedStream:
    """One side's state of a stream: who holds it, and how each direction ends."""

    def __init__(
        self,
        number: int,
        name: str,
        connection: Connection,
        peer: Peer,
        sender: Sender,
        inbox: Inbox,
        keys: Keys,
        on_finished: Callable[["NamedStream"], None],
    ) -> None:
        self._connection = connection
        self._peer = peer.label
        self._keys = keys
        self._on_finished = on_finished
        self.number = number
        self.name = name
        self.subject = f"stream '{wire.printable(name)}'"
        self.changed = Signal()
        self.outbox = Outbox(connection, sender, number, self._flush)
        self.inbox = inbox
        self.attributes: dict[str, str] | None = None
        self.closing_attributes: dict[str, str] | None = None
        # Whether this side's application holds it, and whether the peer's does too.
        self.held = self.joined = self.finished = False
        self.sent_end = self.received_end = self.stopped_by_peer = False
        # Whether the application has called `put` or `send`.
        self.began_sending = False
        # Whether the peer turned it away before its application had it.
        self.refused = False
        self.failure: Cause | None = None
        # What the peer reset it with, or `LINK_DOWN`.
        self.reset_reason: Reason | None = None
        self._sends_early = False
        # Told whether this side's own call aborted it.
        self._on_abort: Callable[[bool], None] | None = None
        self._on_hang_up: Callable[[], object] | None = None
        # What this side opened it with, until the peer has joined.
        self.opening: bytes | None = None
        self._take_up_timer: asyncio.TimerHandle | None = None
        # The frames that are due once the peer has joined, and for END once the puts have settled.
        self.due_end: bytes | None = None
        self._due_stop: Reason | None = None

    def open(self, opening: bytes, timeout: float) -> None:
        """Opens it from this side, and gives the peer `timeout` to take it up."""
        self.held, self.opening = True, opening
        if timeout < math.inf:
            loop = asyncio.get_running_loop()
            self._take_up_timer = loop.call_later(timeout, self._expire, timeout)
        self._connection.send(
            wire.numbered(Frame.OPEN, self.number, wire.name(self.name) + opening)
        )

    def start_early(self, sends_one: bool) -> None:
        """Sends its demand without waiting for JOIN, and with `sends_one` a put and END too."""
        self.inbox.join(self.number)
        if sends_one:
            self._sends_early, self.outbox.limit = True, 1
            self.outbox.join(self.number)

    def on_open(self, number: int, attributes: dict[str, str]) -> None:
        """Takes the number and the attributes that the peer has opened it with."""
        self.number, self.attributes = number, attributes

    def take_up(self, opening: bytes) -> None:
        self.held = True
        self._connection.send(wire.numbered(Frame.JOIN, self.number, opening))
        self._join()

    def on_join(self, attributes: dict[str, str]) -> None:
        check(self.opening is not None, "JOIN names a stream that is not waiting for one")
        self.attributes = attributes
        self._join()

    def watch(
        self, on_abort: Callable[[bool], None] | None, on_hang_up: Callable[[], object] | None
    ) -> None:
        self._on_abort, self._on_hang_up = on_abort, on_hang_up

    def begin_sending(self) -> None:
        self.began_sending = True

    def end(self, attributes: Mapping[str, str] | None) -> None:
        if self.due_end is None and not self.sent_end and not self.finished:
            self.due_end = wire.attributes(attributes)
            self.outbox.seal(closed(f"{self.subject} has been ended by this side"))
            self._flush()

    def is_sending(self) -> bool:
        """Whether this side has begun to send, and its direction has not been ended."""
        return self.began_sending and self.due_end is None and not (self.sent_end or self.finished)

    def close(self) -> None:
        """Ends this direction normally, behind the puts made so far, and stops receiving."""
        self.end(None)
        self.stop_receiving("it closed the stream")

    def stop_receiving(self, why: str) -> None:
        reason = Reason(Kind.CANCELLED, why)
        self.inbox.discard(reason, closed(f"this side has stopped receiving on {self.subject}"))
        if not self.received_end:
            self._due_stop = reason
        self._flush()

    def reset(self, reason: Reason, cause: Cause, keep_arrived: bool = False) -> None:
        """Ends both directions from this side. The peer hears `reason`, and this side `cause`."""
        cause = after_progress(cause)
        if not self.finished:
            self._finish()
            # Behind the WITHDRAW of each put, so that only what has arrived comes before it.
            self.outbox.abort(reason, cause)
            self._connection.send(wire.numbered(Frame.RESET, self.number, wire.reason(reason)))
            self._abort(cause, own=True)
        if not keep_arrived:
            self.inbox.discard(reason, cause)

    def fail_if_row_is_lost(self, put: Put) -> None:
        """Nobody waits for a row that has gone, so its stream tells both sides."""
        if put.is_row and put.failure is not None and not (self.finished or self.stopped_by_peer):
            self.reset(Reason(Kind.FAILED, str(put.failure())), put.failure)

    def _expire(self, timeout: float) -> None:
        message = f"{self._peer} has not taken up {self.subject} within {timeout:g} s"
        reason = Reason(Kind.CANCELLED, "it was not taken up in time")
        self.reset(reason, lambda: RelayTimeoutError(message))

    def on_end(self, attributes: dict[str, str]) -> None:
        self.received_end, self.closing_attributes = True, attributes
        self.inbox.end(None)
        self._flush()
        self._report_hang_up()

    def on_stop(self, reason: Reason) -> None:
        self.sent_end = self.stopped_by_peer = True
        self.outbox.stop(after_progress(reason.cause(self._peer, self.subject)))
        self._flush()
        self._report_hang_up()

    def on_reset(self, reason: Reason, cause: Cause) -> None:
        """Ends both directions because the peer did, or the link. What has arrived stays."""
        # Only a refusal shows that no handler had it. A JOIN may have been lost with the link.
        self.refused = not self.joined and reason.kind > Kind.FAILED
        self.reset_reason = reason
        if not self.refused:
            cause = after_progress(cause)
        self._finish()
        self.outbox.abort(reason, cause)
        self._abort(cause, own=False)

    def _flush(self) -> None:
        """Sends the ends that are due, and finishes the stream after the second."""
        if (self.joined or self._sends_early) and not self.finished:
            if self._due_stop is not None and not self.received_end:
                self.received_end = True
                self._connection.send(
                    wire.numbered(Frame.STOP, self.number, wire.reason(self._due_stop))
                )
            if self.due_end is not None and not self.sent_end and self.outbox.unsettled == 0:
                self.sent_end = True
                self._connection.send(wire.numbered(Frame.END, self.number, self.due_end))
            if self.sent_end and self.received_end:
                self._finish()
        self.changed.fire()

    def _join(self) -> None:
        self.joined, self.opening = True, None
        self._keys.open(self.number)
        if self._take_up_timer is not None:
            self._take_up_timer.cancel()
        self.outbox.join(self.number)
        self.inbox.join(self.number)
        self._flush()

    def _report_hang_up(self) -> None:
        """Reports a peer that has left before this side sent anything, unless it came to upload."""
        if not self.stopped_by_peer or self.began_sending or self.due_end is not None:
            return
        upload = self.inbox.was_offered_any or self.inbox.window or self.closing_attributes
        hung_up = self.outbox.was_asked or (self.received_end and not upload)
        if hung_up and self._on_hang_up is not None:
            tell, self._on_hang_up = self._on_hang_up, None
            tell()

    def _finish(self) -> None:
        self.finished = True
        if self._take_up_timer is not None:
            self._take_up_timer.cancel()
        self._keys.close(self.number)
        self._on_finished(self)

    def _abort(self, cause: Cause, own: bool) -> None:
        self.failure = cause
        self.inbox.end(cause)
        self.changed.fire()
        if self._on_abort is not None:
            self._on_abort(own)
