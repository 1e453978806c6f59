"""The named streams of one link, and how the two sides come to hold the same one."""

from collections.abc import Callable, Mapping

from tensor_relay.engine import wire
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.peer import Peer, Role
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.wire import Frame, Kind, Reader, Reason
from tensor_relay.errors import Cause, RejectedError, check

_SUPERSEDED = "both sides opened it"
_TOO_MANY = f"a link holds at most {wire.STREAMS} open streams"


class StreamTable:
    def __init__(
        self,
        connection: Connection,
        peer: Peer,
        timeout: float,
        new_stream: Callable[[int, str, Callable[[NamedStream], None]], NamedStream],
        on_opened: Callable[[NamedStream], None],
    ) -> None:
        self.by_name: dict[str, NamedStream] = {}
        self.by_number: dict[int, NamedStream] = {}
        self._closed: Cause | None = None
        # This side's unjoined streams that the peer has opened too, by the peer's number.
        self._crossed: dict[int, NamedStream] = {}
        self._crossed_numbers: dict[NamedStream, int] = {}
        self._connection = connection
        self._peer = peer.label
        self._timeout = timeout
        self._new_stream = new_stream
        self._on_opened = on_opened
        self._follows = peer.role is Role.LEADER
        self._next = 3 if self._follows else 2
        self._last_of_peer = 1

    def claim(self, name: str, attributes: Mapping[str, str] | None) -> NamedStream:
        """The stream with this name, which is opened, or joined if the peer has opened it."""
        if not name:
            raise ValueError("a stream needs a name")
        wire.name(name)
        opening = wire.attributes(attributes)
        stream = self.by_name.get(name)
        if stream is not None:
            if not stream.held:
                stream.take_up(opening)
            return stream
        if self._closed is not None:
            raise self._closed()
        if len(self.by_name) >= wire.STREAMS:
            raise RejectedError(_TOO_MANY, retryable=True)
        stream = self._add(self._next, name)
        self._next += 2
        stream.open(opening, self._timeout)
        return stream

    def seal(self, cause: Cause) -> None:
        """Opens no more streams."""
        self._closed = self._closed or cause

    def stop(self, cause: Cause) -> None:
        self._closed = cause
        for stream in list(self.by_name.values()):
            stream.on_reset(wire.LINK_DOWN, cause)

    def on_frame(self, kind: int, number: int, frame: Reader) -> None:
        stream = self.by_number.get(number)
        if kind == Frame.OPEN:
            self._on_open(number, frame.string(), frame.attributes())
        elif kind == Frame.RESET and number in self._crossed:
            # The peer gives up its number to join this side's, or has ended the stream first.
            own, reason = self._crossed.pop(number), frame.reason()
            if reason != Reason(Kind.CANCELLED, _SUPERSEDED):
                own.reset(reason, reason.cause(self._peer, own.subject))
        elif stream is None:
            return  # The frame crossed this side's end of the stream.
        elif kind == Frame.JOIN:
            stream.on_join(frame.attributes())
        elif kind == Frame.END:
            stream.on_end(frame.attributes())
        elif kind == Frame.STOP:
            stream.on_stop(frame.reason())
        else:
            reason = frame.reason()
            stream.on_reset(reason, reason.cause(self._peer, stream.subject))

    def _on_open(self, number: int, name: str, attributes: dict[str, str]) -> None:
        in_order = number > self._last_of_peer and (number % 2 == 0) == self._follows
        check(in_order and name != "", "OPEN has a wrong number or no name")
        self._last_of_peer = number
        rival = self.by_name.get(name)
        if rival is not None and rival.opening is not None:
            # Both sides opened it, and the leader's number stands.
            if self._follows:
                self._refuse(rival.number, Kind.CANCELLED, _SUPERSEDED)
                self.by_number[number] = self.by_number.pop(rival.number)
                rival.on_open(number, attributes)
                rival.take_up(rival.opening)
            else:
                self._crossed.pop(self._crossed_numbers.get(rival, 0), None)
                self._crossed_numbers[rival] = number
                self._crossed[number] = rival
        elif rival is not None:
            self._refuse(number, Kind.BUSY, "a stream of that name is still open")
        elif self._closed is not None:
            self._refuse(number, Kind.CLOSED, "")
        elif len(self.by_name) >= wire.STREAMS:
            self._refuse(number, Kind.BUSY, _TOO_MANY)
        else:
            stream = self._add(number, name)
            stream.on_open(number, attributes)
            self._on_opened(stream)

    def _add(self, number: int, name: str) -> NamedStream:
        stream = self._new_stream(number, name, self._remove)
        self.by_number[number] = self.by_name[name] = stream
        return stream

    def _remove(self, stream: NamedStream) -> None:
        if self.by_number.pop(stream.number, None) is not None:
            del self.by_name[stream.name]
            self._crossed.pop(self._crossed_numbers.pop(stream, 0), None)

    def _refuse(self, number: int, kind: Kind, text: str) -> None:
        self._connection.send(wire.numbered(Frame.RESET, number, wire.reason(Reason(kind, text))))
