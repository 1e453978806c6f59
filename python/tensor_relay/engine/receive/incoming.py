"""The state of one message that a peer has offered."""

from collections.abc import Callable, Sequence

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Span
from tensor_relay.engine.receive.coverage import Coverage
from tensor_relay.engine.wire import Attachment, Frame, Kind, Offer, ParkReason, Reader, Reason
from tensor_relay.errors import MismatchError, NativeError, check

_ANY_CHUNK = (1 << 63) - 1


class Incoming:
    """One message, from its OFFER until it is taken or dropped.

    It calls `on_dropped` as soon as it is known not to arrive. It calls `on_let_go` when nothing
    reads the sender's memory any more, and only then may it be answered.
    """

    # Chunks may come from ACCEPT until COMMIT or WITHDRAW.
    _open = False
    _announced: Coverage
    # Copied on the word of its OFFER alone, which may be revoked.
    _eager = False
    _answered = False
    _copies = 0
    dropped = False
    arrived = False
    refusal: Reason | None = None

    def __init__(
        self,
        transfer: int,
        stream: int,
        offer: Offer,
        connection: Connection,
        memory: Memory,
        on_dropped: Callable[["Incoming"], None],
        on_let_go: Callable[["Incoming"], None],
    ) -> None:
        self.id = transfer
        self.stream = stream
        self.offer = offer
        self.nbytes = sum(spec.nbytes for spec in offer.specs)
        self.parts: list[Span] = []
        self._connection = connection
        self._memory = memory
        self._on_dropped = on_dropped
        self._on_let_go = on_let_go

    def is_moving(self) -> bool:
        return self._open or self._copies > 0

    def park(self, why: ParkReason) -> None:
        self._connection.send(wire.numbered(Frame.PARK, self.id, bytes([why]) + wire.string("")))

    def find_memory(self, arrays: Arrays) -> bool:
        """Gets its tensors, or refuses it."""
        try:
            self.parts = [arrays.land(spec) for spec in self.offer.specs]
        except MismatchError as error:
            self.refuse(Reason(Kind.MISMATCH, str(error)))
        except NativeError as error:
            self.refuse(Reason(Kind.BUSY, str(error)))
        return not self.dropped

    def start(self, frame: Reader, channel_for: Sequence[Channel]) -> None:
        """Uses the attachment in the rest of its OFFER, or else asks for chunks."""
        if self.nbytes == 0:
            self._let_go_if_due()
        elif self.offer.attachment == Attachment.LOCATION:
            check(self._connection.can_revoke(self.id), "this link cannot take a location")
            self._eager = True
            channel = channel_for[self.offer.specs[0].device != 0]
            channel.pull(self, self.parts[0], frame.i64(), frame.i64())
        elif self.offer.attachment == Attachment.INLINE:
            self.fill(self.parts[0], Span.of(frame.take(self.nbytes)))
        else:
            self.accept()

    def accept(self) -> None:
        self._open, self._announced = True, Coverage()
        self._connection.send(wire.numbered(Frame.ACCEPT, self.id, wire.i64(_ANY_CHUNK)))

    def on_chunk(self, frame: Reader, channel_for: Sequence[Channel]) -> None:
        check(self._open, "a frame names no accepted offer")
        part, offset, nbytes = frame.count(len(self.parts) - 1), frame.i64(), frame.i64()
        whole = self.parts[part]
        check(offset >= 0 and 0 < nbytes <= whole.nbytes - offset, "a chunk is outside its tensor")
        self._announced.add(part, offset, nbytes)
        channel = channel_for[self.offer.specs[part].device != 0]
        channel.receive(self, whole.slice(offset, nbytes), frame)

    def on_commit(self) -> None:
        check(self._open, "a frame names no accepted offer")
        # No chunks overlap, so this also rules out a gap.
        check(self._announced.nbytes == self.nbytes, "COMMIT comes before the last chunk")
        self._open = False
        self._let_go_if_due()

    def on_withdrawn(self) -> None:
        self._open = False
        self._drop()

    def hold(self, let_go: Callable[[], None] | None = None) -> Callable[[], None]:
        def done() -> None:
            self._copies -= 1
            if let_go is not None:
                let_go()
            self._let_go_if_due()

        self._copies += 1
        return done

    def fill(
        self, destination: Span, source: Span, let_go: Callable[[], None] | None = None
    ) -> None:
        done = self.hold(let_go)
        if self.dropped:
            done()
        else:
            self._memory.copy(destination, source, self._connection.guarded(done), self.fail)

    def fail(self, problem: str) -> None:
        self.refuse(Reason(Kind.FAILED, problem))

    def refuse(self, reason: Reason) -> None:
        if not self.dropped and not self._answered:
            self.refusal = reason
            self._connection.send(wire.numbered(Frame.REFUSE, self.id, wire.reason(reason)))
            self._drop()

    def answer_arrived(self) -> None:
        self._answered = self.arrived = True
        self._connection.send(wire.numbered(Frame.DONE, self.id, b"\0"))

    def answer_repeated(self) -> None:
        self._answered = True
        self._connection.send(wire.numbered(Frame.DONE, self.id, b"\1"))

    def answer_dropped(self) -> None:
        self._answered, self.parts = True, []
        self._connection.send(wire.numbered(Frame.DROPPED, self.id))

    def release(self) -> None:
        """Drops the tensors of one that has arrived."""
        self.parts = []

    def _drop(self) -> None:
        if not self.dropped:
            self.dropped = True
            self._on_dropped(self)
        self._let_go_if_due()

    def _let_go_if_due(self) -> None:
        if self._copies or self._open or self._answered:
            return
        if self._eager and not self.dropped and self._connection.is_revoked(self.id):
            self._drop()
        else:
            self._on_let_go(self)
