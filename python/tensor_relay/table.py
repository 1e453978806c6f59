"""The named streams of one link, and how the two sides come to hold the same one."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from . import wire
from .errors import Cause, RejectedError, RelayClosedError, RelayTimeoutError, after_progress, check
from .receiver import Inbox
from .sender import Outbox
from .waiting import Signal
from .wire import Frame, Kind, Reader, Reason

if TYPE_CHECKING:
    from .link import Link

_SUPERSEDED = "both sides opened it"
_TOO_MANY = f"a link holds at most {wire.STREAMS} open streams"


def closed(message: str) -> Cause:
    return lambda: RelayClosedError(message)


class NamedStream:
    """One side's state of a stream: who holds it, and how each direction ends."""

    def __init__(self, link: "Link", number: int, name: str) -> None:
        self.link = link
        self.number = number
        # The number under which the peer opened it at the same time.
        self.crossed_number = 0
        self.name = name
        self.subject = f"stream '{wire.printable(name)}'"
        self.changed = Signal()
        self.outbox = Outbox(link.sender, number, self.flush)
        self.inbox = Inbox(link.receiver, number, Signal())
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
        # Told whether this side's own call aborted it.
        self.on_abort: Callable[[bool], None] | None = None
        self.on_hang_up: Callable[[], object] | None = None
        # What this side opened it with, until the peer has joined.
        self.opening: bytes | None = None
        self.take_up: asyncio.TimerHandle | None = None
        # The frames that are due once the peer has joined, and for END once the puts have settled.
        self.due_end: bytes | None = None
        self._due_stop: Reason | None = None

    def join(self) -> None:
        self.joined = self.outbox.joined = self.inbox.joined = True
        self.outbox.number = self.inbox.number = self.number
        self.opening = None
        self.link.receiver.keys.open(self.number)
        if self.take_up is not None:
            self.take_up.cancel()
        self.link.sender.issue(self.outbox)
        self.inbox.pull()
        self.flush()

    def end(self, attributes: Mapping[str, str] | None) -> None:
        if self.due_end is None and not self.sent_end and not self.finished:
            self.due_end = wire.attributes(attributes)
            self.outbox.seal(closed(f"{self.subject} has been ended by this side"))
            self.flush()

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
        self.flush()

    def reset(self, reason: Reason, cause: Cause) -> None:
        """Ends both directions from this side. The peer hears `reason`, and this side `cause`."""
        cause = after_progress(cause)
        if not self.finished:
            self._finish()
            # Behind the WITHDRAW of each put, so that only what has arrived comes before it.
            self.outbox.abort(reason, cause)
            self.link.send(wire.numbered(Frame.RESET, self.number, wire.reason(reason)))
            self._abort(cause, own=True)
        self.inbox.discard(reason, cause)

    def expire(self, timeout: float) -> None:
        message = f"{self.link.label} has not taken up {self.subject} within {timeout:g} s"
        reason = Reason(Kind.CANCELLED, "it was not taken up in time")
        self.reset(reason, lambda: RelayTimeoutError(message))

    def on_end(self, attributes: dict[str, str]) -> None:
        self.received_end, self.closing_attributes = True, attributes
        self.inbox.end(None)
        self.flush()
        self._report_hang_up()

    def on_stop(self, reason: Reason) -> None:
        self.sent_end = self.stopped_by_peer = True
        self.outbox.stop(after_progress(reason.cause(self.link.label, self.subject)))
        self.flush()
        self._report_hang_up()

    def on_reset(self, reason: Reason, cause: Cause) -> None:
        """Ends both directions because the peer did, or the link. What has landed stays."""
        # Only a refusal shows that no handler had it. A JOIN may have been lost with the link.
        self.refused = not self.joined and reason.kind > Kind.FAILED
        if not self.refused:
            cause = after_progress(cause)
        self._finish()
        self.outbox.abort(reason, cause)
        self._abort(cause, own=False)

    def flush(self) -> None:
        """Sends the ends that are due, and finishes the stream after the second."""
        if self.joined and not self.finished:
            if self._due_stop is not None and not self.received_end:
                self.received_end = True
                self.link.send(wire.numbered(Frame.STOP, self.number, wire.reason(self._due_stop)))
            if self.due_end is not None and not self.sent_end and self.outbox.unsettled == 0:
                self.sent_end = True
                self.link.send(wire.numbered(Frame.END, self.number, self.due_end))
            if self.sent_end and self.received_end:
                self._finish()
        self.changed.fire()

    def _report_hang_up(self) -> None:
        """Reports a peer that has left before this side sent anything, unless it came to upload."""
        if not self.stopped_by_peer or self.began_sending or self.due_end is not None:
            return
        upload = self.inbox.was_offered_any or self.inbox.window or self.closing_attributes
        hung_up = self.outbox.was_asked or (self.received_end and not upload)
        if hung_up and self.on_hang_up is not None:
            tell, self.on_hang_up = self.on_hang_up, None
            tell()

    def _finish(self) -> None:
        self.finished = True
        if self.take_up is not None:
            self.take_up.cancel()
        self.link.streams.remove(self)

    def _abort(self, cause: Cause, own: bool) -> None:
        self.failure = cause
        self.inbox.end(cause)
        self.changed.fire()
        if self.on_abort is not None:
            self.on_abort(own)


class StreamTable:
    def __init__(self, link: "Link", offer: Callable[[NamedStream], None]) -> None:
        self.by_name: dict[str, NamedStream] = {}
        self.closed: Cause | None = None
        self._by_number: dict[int, NamedStream] = {}
        # This side's unjoined streams that the peer has opened too, by the peer's number.
        self._crossed: dict[int, NamedStream] = {}
        self._link = link
        self._offer = offer
        self._higher = link.settings.rank > link.peer
        self._next = 3 if self._higher else 2
        self._last_of_peer = 1

    def claim(self, name: str, attributes: Mapping[str, str] | None) -> NamedStream:
        """The stream with this name, which is opened, or joined if the peer has opened it."""
        if not name:
            raise ValueError("a stream needs a name")
        named, opening = wire.name(name), wire.attributes(attributes)
        stream = self.by_name.get(name)
        if stream is not None:
            if not stream.held:
                self.take_up(stream, opening)
            return stream
        if self.closed is not None:
            raise self.closed()
        if len(self.by_name) >= wire.STREAMS:
            raise RejectedError(_TOO_MANY, retryable=True)
        stream = self._add(self._next, name)
        self._next += 2
        stream.held, stream.opening = True, opening
        timeout = self._link.settings.timeout
        stream.take_up = asyncio.get_running_loop().call_later(timeout, stream.expire, timeout)
        self._link.send(wire.numbered(Frame.OPEN, stream.number, named + opening))
        return stream

    def take_up(self, stream: NamedStream, opening: bytes) -> None:
        stream.held = True
        self._link.send(wire.numbered(Frame.JOIN, stream.number, opening))
        stream.join()

    def inbox(self, number: int) -> Inbox | None:
        if number == wire.DEFAULT_STREAM:
            return self._link.receiver.default
        stream = self._by_number.get(number)
        return stream.inbox if stream else None

    def remove(self, stream: NamedStream) -> None:
        if self._by_number.pop(stream.number, None) is not None:
            del self.by_name[stream.name]
            self._crossed.pop(stream.crossed_number, None)
            self._link.receiver.keys.close(stream.number)

    def stop(self, cause: Cause) -> None:
        self.closed = cause
        for stream in list(self.by_name.values()):
            stream.on_reset(Reason(Kind.CANCELLED, "the link is down"), cause)

    def on_frame(self, kind: int, frame: Reader) -> None:
        number = frame.i64()
        stream = self._by_number.get(number)
        if kind == Frame.LIMIT and number == wire.DEFAULT_STREAM:
            self._link.sender.default.on_limit(frame)
        elif kind == Frame.OPEN:
            self._on_open(number, frame.string(), frame.attributes())
        elif kind == Frame.RESET and number in self._crossed:
            # The peer gives up its number to join this side's, or has ended the stream first.
            own, reason = self._crossed.pop(number), frame.reason()
            if reason != Reason(Kind.CANCELLED, _SUPERSEDED):
                own.reset(reason, reason.cause(self._link.label, own.subject))
        elif stream is None:
            return  # The frame crossed this side's end of the stream.
        elif kind == Frame.LIMIT:
            stream.outbox.on_limit(frame)
        elif kind == Frame.JOIN:
            check(stream.opening is not None, "JOIN names a stream that is not waiting for one")
            stream.attributes = frame.attributes()
            stream.join()
        elif kind == Frame.END:
            stream.on_end(frame.attributes())
        elif kind == Frame.STOP:
            stream.on_stop(frame.reason())
        else:
            reason = frame.reason()
            stream.on_reset(reason, reason.cause(self._link.label, stream.subject))

    def _on_open(self, number: int, name: str, attributes: dict[str, str]) -> None:
        in_turn = number > self._last_of_peer and (number % 2 == 0) == self._higher
        check(in_turn and name != "", "OPEN has a wrong number or no name")
        self._last_of_peer = number
        rival = self.by_name.get(name)
        if rival is not None and rival.opening is not None:
            # Both sides opened it, and the lower rank's number stands.
            if self._higher:
                self._refuse(rival.number, Kind.CANCELLED, _SUPERSEDED)
                self._by_number[number] = self._by_number.pop(rival.number)
                rival.number, rival.attributes = number, attributes
                self.take_up(rival, rival.opening)
            else:
                self._crossed.pop(rival.crossed_number, None)
                rival.crossed_number = number
                self._crossed[number] = rival
        elif rival is not None:
            self._refuse(number, Kind.BUSY, "a stream of that name is still open")
        elif self.closed is not None:
            self._refuse(number, Kind.CLOSED, "")
        elif len(self.by_name) >= wire.STREAMS:
            self._refuse(number, Kind.BUSY, _TOO_MANY)
        else:
            stream = self._add(number, name)
            stream.attributes = attributes
            self._offer(stream)

    def _add(self, number: int, name: str) -> NamedStream:
        stream = self._by_number[number] = self.by_name[name] = NamedStream(
            self._link, number, name
        )
        return stream

    def _refuse(self, number: int, kind: Kind, text: str) -> None:
        self._link.send(wire.numbered(Frame.RESET, number, wire.reason(Reason(kind, text))))
