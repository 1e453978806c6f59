"""The messages of one stream, and the demand for them."""

from collections import deque

from tensor_relay.engine import wire
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.engine.peer import Peer
from tensor_relay.engine.receive.incoming import Incoming
from tensor_relay.engine.waiting import FifoLock, Signal
from tensor_relay.engine.wire import Frame, Kind, ParkReason, Reason
from tensor_relay.errors import Cause, StreamEndedError
from tensor_relay.message import Message

_GAP = Reason(Kind.CANCELLED, "an earlier element was lost")
_WITHDRAWN = Reason(Kind.WITHDRAWN, "its sender took it back")


class Inbox:
    """The receiving half of one stream. It holds at most `window` messages, in order."""

    # Whether every message counts as an element, so that none comes after one that was lost.
    gapless = False
    # Why the first element was lost.
    loss: Reason | None = None
    _ended_normally = False

    def __init__(
        self, connection: Connection, arrays: Arrays, peer: Peer, number: int, changed: Signal
    ) -> None:
        self._connection = connection
        self._arrays = arrays
        self._peer = peer
        self._number = number
        self.changed = changed
        # Held by the first of the tasks that wait to receive from a named stream.
        self.takers = FifoLock()
        self.was_offered_any = False
        self._joined = number == wire.DEFAULT_STREAM
        self.waiting: deque[Incoming] = deque()
        self.admitted: deque[Incoming] = deque()
        self.window = 0
        self.refusal: Reason | None = None
        self.ending: Cause | None = None
        self._retired = self._advertised = 0

    def join(self, number: int) -> None:
        self._joined, self._number = True, number
        self._pull()

    def on_offered(self) -> None:
        self.was_offered_any = True

    def admit(self, incoming: Incoming) -> bool:
        """Returns whether a new offer can start, having parked or refused it if not."""
        if self.waiting or len(self.admitted) >= self.window:
            self.waiting.append(incoming)
            incoming.park(ParkReason.NO_DEMAND if self.window else ParkReason.NO_SUBSCRIBER)
            return False
        self.admitted.append(incoming)
        return incoming.find_memory(self._arrays)

    def subscribe(self, window: int) -> None:
        if self.window != window:
            self.window = window
            self._pull()

    def expect_one(self) -> None:
        """Makes room for a message that the sender offers without being asked."""
        self._advertised = 2
        self.subscribe(1)

    def take(self, single: bool) -> Message | None:
        """The next message if it has arrived. One that is not `single` stays, with an error."""
        if not self.admitted or not self.admitted[0].arrived:
            return None
        if single:
            Message.check_single(len(self.admitted[0].parts))
        tensors = [self._arrays.hand_over(part) for part in self.admitted[0].parts]
        incoming = self.admitted.popleft()
        self._retired += 1
        self._pull()
        incoming.release()
        names = [spec.name for spec in incoming.offer.specs]
        return Message(tensors, incoming.offer.attributes, names, self._peer.id)

    def is_exhausted(self) -> bool:
        return self.ending is not None and not self.admitted and not self.waiting

    def has_unarrived(self) -> bool:
        return bool(self.waiting) or not all(incoming.arrived for incoming in self.admitted)

    def has_ended_normally(self) -> bool:
        """Whether the sender has ended it, with nothing lost."""
        return self._ended_normally and self.refusal is None

    def end(self, cause: Cause | None) -> None:
        """Ends the stream behind what is still to be taken: normally, or with `cause`."""
        if self.ending is None:
            self._ended_normally = cause is None
            message = f"{self._peer.label} has ended the stream"
            self.ending = cause or (lambda: StreamEndedError(message))
            self.changed.fire()

    def discard(self, reason: Reason, cause: Cause) -> None:
        """Refuses what has not been taken, and whatever comes later."""
        if self.admitted or self.ending is None:
            # A stream that loses something must not end normally.
            self.ending = cause
        self.refusal = reason
        self._drop_from(0, reason)
        self.changed.fire()

    def _pull(self) -> None:
        """Admits what the window has room for, and tells the sender how much more may come."""
        while self.waiting and len(self.admitted) < self.window and self.refusal is None:
            incoming = self.waiting.popleft()
            self.admitted.append(incoming)
            if incoming.find_memory(self._arrays):
                incoming.accept()
        limit = self._retired + self.window
        if self._joined and self.window and self.ending is None and limit > self._advertised:
            self._advertised = limit
            fields = wire.i64(limit) + b"\1"
            self._connection.send(wire.numbered(Frame.LIMIT, self._number, fields))

    def on_dropped(self, incoming: Incoming, lost: bool = True) -> None:
        held = [*self.admitted, *self.waiting]
        position = held.index(incoming) if incoming in held else len(held)
        if position < len(held):
            (self.admitted if position < len(self.admitted) else self.waiting).remove(incoming)
        self._retired += 1
        # A failed element ends its stream, so nothing behind it may come before that error.
        named = self._number != wire.DEFAULT_STREAM
        if lost and named and (incoming.offer.element or self.gapless) and self.refusal is None:
            self.refusal, self.loss = _GAP, incoming.refusal or _WITHDRAWN
            self._drop_from(position, _GAP)
        self._pull()
        self.changed.fire()

    def _drop_from(self, position: int, reason: Reason) -> None:
        for incoming in [*self.admitted, *self.waiting][position:]:
            if incoming.arrived:
                self.admitted.remove(incoming)
                incoming.release()
                self._retired += 1
            else:
                incoming.refuse(reason)
