"""The receiving side of a link: demand, admission and answers."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import wire
from .coverage import Coverage
from .errors import Cause, MismatchError, NativeError, StreamEndedError, check
from .keys import Keys, fingerprint
from .message import Message
from .span import Span
from .waiting import FifoLock, Signal
from .wire import Carriage, Frame, Kind, Offer, Reader, Reason, Stall

if TYPE_CHECKING:
    from .link import Link

_ANY_CHUNK = (1 << 63) - 1
_STREAM_ENDED = Reason(Kind.CANCELLED, "the stream has ended")
_GAP = Reason(Kind.CANCELLED, "an earlier element was lost")


class Incoming:
    """One message, from its OFFER until it is taken or dropped."""

    # Chunks may come from ACCEPT until COMMIT or WITHDRAW.
    open = False
    announced: Coverage
    # Copied on the word of its OFFER alone, which may be revoked.
    eager = False
    dropped = False
    landed = False
    copies = 0

    def __init__(self, receiver: "Receiver", transfer: int, stream: int, offer: Offer) -> None:
        self.receiver = receiver
        self.id = transfer
        self.stream = stream
        self.offer = offer
        self.nbytes = sum(spec.nbytes for spec in offer.specs)
        self.inbox: Inbox | None = None
        self.parts: list[Span] = []

    def fill(
        self, destination: Span, source: Span, let_go: Callable[[], None] | None = None
    ) -> None:
        """Copies some of its bytes, and calls `let_go` when the source is no longer read."""

        def done() -> None:
            self.copies -= 1
            if let_go is not None:
                let_go()
            self.receiver.settle(self)

        link = self.receiver.link
        self.copies += 1
        if self.dropped:
            done()
        else:
            link.memory.copy(destination, source, link.guarded(done), self.fail)

    def fail(self, problem: str) -> None:
        self.receiver.refuse(self, Reason(Kind.FAILED, problem))


class Inbox:
    """The receiving half of one stream. It holds at most `window` messages, in order."""

    def __init__(self, receiver: "Receiver", number: int, changed: Signal) -> None:
        self.receiver = receiver
        self.number = number
        self.changed = changed
        # Held by the first of the tasks that wait to receive from a named stream.
        self.takers = FifoLock()
        self.was_offered_any = False
        self.joined = number == wire.DEFAULT_STREAM
        self.waiting: deque[Incoming] = deque()
        self.admitted: deque[Incoming] = deque()
        self.window = 0
        self.refusal: Reason | None = None
        self.ending: Cause | None = None
        self._retired = self._advertised = 0

    def subscribe(self, window: int) -> None:
        if self.window != window:
            self.window = window
            self.pull()

    def take(self, single: bool) -> Message | None:
        """The next message if it has landed. One that is not `single` stays, with an error."""
        if not self.admitted or not self.admitted[0].landed:
            return None
        if single:
            Message.check_single(len(self.admitted[0].parts))
        link = self.receiver.link
        tensors = [link.arrays.hand_over(part) for part in self.admitted[0].parts]
        incoming = self.admitted.popleft()
        self._retired += 1
        self.pull()
        incoming.parts = []
        names = [spec.name for spec in incoming.offer.specs]
        return Message(tensors, incoming.offer.attributes, names, link.peer)

    def is_exhausted(self) -> bool:
        return self.ending is not None and not self.admitted and not self.waiting

    def end(self, cause: Cause | None) -> None:
        """Ends the stream behind what is still to be taken: normally, or with `cause`."""
        if self.ending is None:
            message = f"{self.receiver.link.label} has ended the stream"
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

    def pull(self) -> None:
        """Admits what the window has room for, and tells the sender how much more may come."""
        while self.waiting and len(self.admitted) < self.window and self.refusal is None:
            incoming = self.waiting.popleft()
            self.admitted.append(incoming)
            if self.receiver.find_memory(incoming):
                self.receiver.accept(incoming)
        limit = self._retired + self.window
        if self.joined and self.window and self.ending is None and limit > self._advertised:
            self._advertised = limit
            fields = wire.i64(limit) + b"\1"
            self.receiver.link.send(wire.numbered(Frame.LIMIT, self.number, fields))

    def on_dropped(self, incoming: Incoming, lost: bool) -> None:
        held = [*self.admitted, *self.waiting]
        position = held.index(incoming) if incoming in held else len(held)
        if position < len(held):
            (self.admitted if position < len(self.admitted) else self.waiting).remove(incoming)
        self._retired += 1
        # A failed element ends its stream, so nothing behind it may come before that error.
        named = self.number != wire.DEFAULT_STREAM
        if lost and named and incoming.offer.element and self.refusal is None:
            self.refusal = _GAP
            self._drop_from(position, _GAP)
        self.pull()
        self.changed.fire()

    def _drop_from(self, position: int, reason: Reason) -> None:
        for incoming in [*self.admitted, *self.waiting][position:]:
            if incoming.landed:
                self.admitted.remove(incoming)
                incoming.parts = []
                self._retired += 1
            else:
                self.receiver.refuse(incoming, reason)


class Receiver:
    """Answers each offer once, and only when it has let go of the sender's memory."""

    def __init__(self, link: "Link", arrivals: Signal) -> None:
        self.link = link
        self.default = Inbox(self, wire.DEFAULT_STREAM, arrivals)
        self.offers: dict[int, Incoming] = {}
        self.keys = Keys()
        self.keys.open(wire.DEFAULT_STREAM)
        self.refusing = False
        self._last = 0

    def on_offer(self, frame: Reader) -> None:
        transfer, stream = frame.i64(), frame.i64()
        check(transfer > self._last, "an offer's id does not rise")
        check(len(self.offers) <= wire.SLOT_MASK, "there are more offers than slots")
        self._last = transfer
        incoming = self.offers[transfer] = Incoming(self, transfer, stream, frame.offer())
        inbox = incoming.inbox = self.link.streams.inbox(stream)
        if (refusal := self._objection(incoming)) is not None or inbox is None:
            self.refuse(incoming, refusal or _STREAM_ENDED)
            return
        inbox.was_offered_any = True
        if self._is_repeat(incoming):
            self._answer_repeat(incoming)
        elif inbox.waiting or len(inbox.admitted) >= inbox.window:
            inbox.waiting.append(incoming)
            stall = Stall.NO_DEMAND if inbox.window else Stall.NO_SUBSCRIBER
            self.link.send(wire.numbered(Frame.PARK, transfer, bytes([stall]) + wire.string("")))
        else:
            inbox.admitted.append(incoming)
            if self.find_memory(incoming):
                self._start(incoming, frame)

    def on_frame(self, kind: int, frame: Reader) -> None:
        transfer = frame.i64()
        incoming = self.offers.get(transfer)
        if kind == Frame.WITHDRAW:
            if incoming is None:
                # The answer crossed it.
                self.keys.on_late_withdrawal(transfer)
            else:
                incoming.open = False
                self._drop(incoming)
            return
        check(incoming is not None and incoming.open, "a frame names no accepted offer")
        assert incoming is not None
        if kind == Frame.COMMIT:
            # No chunks overlap, so this also rules out a gap.
            complete = incoming.announced.nbytes == incoming.nbytes
            check(complete, "COMMIT comes before the last chunk")
            incoming.open = False
            self.settle(incoming)
            return
        part, offset, nbytes = frame.count(len(incoming.parts) - 1), frame.i64(), frame.i64()
        whole = incoming.parts[part]
        check(offset >= 0 and 0 < nbytes <= whole.nbytes - offset, "a chunk is outside its tensor")
        incoming.announced.add(part, offset, nbytes)
        route = self.link.route(incoming.offer.specs[part].device != 0)
        route.receive(incoming, whole.slice(offset, nbytes), frame)

    def find_memory(self, incoming: Incoming) -> bool:
        """Gives an admitted offer its tensors, or refuses it."""
        try:
            incoming.parts = [self.link.arrays.land(spec) for spec in incoming.offer.specs]
        except MismatchError as error:
            self.refuse(incoming, Reason(Kind.MISMATCH, str(error)))
        except NativeError as error:
            self.refuse(incoming, Reason(Kind.BUSY, str(error)))
        return not incoming.dropped

    def accept(self, incoming: Incoming) -> None:
        incoming.open, incoming.announced = True, Coverage()
        self.link.send(wire.numbered(Frame.ACCEPT, incoming.id, wire.i64(_ANY_CHUNK)))

    def refuse(self, incoming: Incoming, reason: Reason) -> None:
        if not incoming.dropped and incoming.id in self.offers:
            self.link.send(wire.numbered(Frame.REFUSE, incoming.id, wire.reason(reason)))
            self._drop(incoming)

    def settle(self, incoming: Incoming) -> None:
        """Answers an offer if its bytes have all landed, or if it was dropped and has drained."""
        if incoming.copies or incoming.open or incoming.id not in self.offers:
            return
        if incoming.dropped:
            del self.offers[incoming.id]
            incoming.parts = []
            self.link.send(wire.numbered(Frame.DROPPED, incoming.id))
        elif incoming.eager and self.link.is_revoked(incoming.id):
            self._drop(incoming)
        elif self._is_repeat(incoming):
            self._answer_repeat(incoming)
        else:
            self._land(incoming)

    def stop(self) -> None:
        """Drops everything that has not landed, because the link is down."""
        for incoming in reversed(list(self.offers.values())):
            incoming.open = False
            self._drop(incoming)

    def _objection(self, incoming: Incoming) -> Reason | None:
        most = self.link.settings.max_message_bytes
        if self.refusing:
            return Reason(Kind.CLOSED, "")
        if incoming.stream == wire.PREPARED_STREAM:
            return Reason(Kind.REJECTED, "a Python peer does not fetch prepared puts")
        if incoming.nbytes > most:
            return Reason(Kind.REJECTED, f"it is over max_message_bytes, which is {most}")
        if incoming.inbox is None:
            return None
        return incoming.inbox.refusal or (_STREAM_ENDED if incoming.inbox.ending else None)

    def _start(self, incoming: Incoming, frame: Reader) -> None:
        if incoming.nbytes == 0:
            self.settle(incoming)
        elif incoming.offer.carriage == Carriage.LOCATION:
            check(self.link.has_lanes, "this link cannot take a location")
            incoming.eager = True
            route = self.link.route(incoming.offer.specs[0].device != 0)
            route.pull(incoming, incoming.parts[0], frame.i64(), frame.i64())
        elif incoming.offer.carriage == Carriage.INLINE:
            incoming.fill(incoming.parts[0], Span.of(frame.take(incoming.nbytes)))
        else:
            self.accept(incoming)

    def _land(self, incoming: Incoming) -> None:
        del self.offers[incoming.id]
        self.link.send(wire.numbered(Frame.DONE, incoming.id, b"\0"))
        if incoming.offer.key:
            self.keys.on_done(incoming.id, incoming.stream, incoming.offer)
        incoming.landed = True
        assert incoming.inbox is not None
        incoming.inbox.changed.fire()

    def _is_repeat(self, incoming: Incoming) -> bool:
        key = incoming.offer.key
        return key != "" and self.keys.find(incoming.stream, key) is not None

    def _answer_repeat(self, incoming: Incoming) -> None:
        offer = incoming.offer
        if self.keys.find(incoming.stream, offer.key) != fingerprint(offer):
            text = f"key '{offer.key}' has arrived with other names, dtypes, shapes or attributes"
            self.refuse(incoming, Reason(Kind.MISMATCH, text))
            return
        self.keys.on_done(incoming.id, incoming.stream, offer)
        del self.offers[incoming.id]
        self.link.send(wire.numbered(Frame.DONE, incoming.id, b"\1"))
        assert incoming.inbox is not None
        incoming.inbox.on_dropped(incoming, lost=False)

    def _drop(self, incoming: Incoming) -> None:
        if not incoming.dropped:
            incoming.dropped = True
            if incoming.inbox is not None:
                incoming.inbox.on_dropped(incoming, lost=True)
        self.settle(incoming)
