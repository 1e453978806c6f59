"""The state of one put."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel, Chunk
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.arrays import Packed
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import BytesSpan, Slab, Span
from tensor_relay.engine.wire import Frame, Kind, ParkReason, Reader, Reason
from tensor_relay.errors import Cause, NativeError, ProtocolError, check, in_doubt

CANCELLED = Reason(Kind.CANCELLED, "the put was cancelled")
_MOVED = "the tensor's storage was resized or freed while its put was waiting"
_NO_ATTACHMENT = bytes([wire.Attachment.NONE])
PARK_TEXTS = {
    ParkReason.NO_SUBSCRIBER: "has not subscribed",
    ParkReason.NO_DEMAND: "has not asked for more",
    ParkReason.NOT_FETCHED: "has not fetched it",
    ParkReason.BUDGET: "has used up its receive budget",
    ParkReason.FINDING_MEMORY: "is finding memory for it",
    ParkReason.BEHIND_ANOTHER: "has not taken an earlier one",
}


class _Waiter(asyncio.Future[None]):
    """Takes its put back as soon as asyncio cancels it, and not only when its task next runs."""

    __slots__ = ("put",)
    put: "Put"

    def cancel(self, msg: object = None) -> bool:
        if not self.done():
            self.put.cancel()
        return super().cancel(msg)


class Owner(Protocol):
    """Hears of a put's two ends, and that it may be offered."""

    def on_ready(self, put: "Put") -> None: ...

    def on_settled(self, put: "Put") -> None: ...

    def on_let_go(self, put: "Put") -> None: ...


class Put:
    """One message. It ends twice: for its caller, and when the receiver has let go of it.

    It is `settled` once it has arrived or failed. It holds its tensors until it is `answered`
    and no chunk is being read.
    """

    # What only chunks change is on the class, which makes a put cheaper to create.
    obstacle = "has not finished receiving it"
    is_row = False
    _committed = False
    _part = _offset = 0
    # The tensor that was last exposed for its chunks, and its slab if that worked.
    _exposed_part = -1
    _slab: Slab | None = None

    def __init__(self, packed: Packed, connection: Connection, owner: Owner) -> None:
        self.id = self._reads = self._chunk_limit = 0
        # Whether it may be offered, and whether the GPU has done its part.
        self.ready = self.written = True
        self.settled = self.answered = False
        self.failure: Cause | None = None
        self._description = packed.description
        self._parts: Sequence[Span] = packed.parts
        self.connection = connection
        self._owner = owner
        self._waiter: _Waiter | None = None
        self._exposed: list[Slab] | None = None

    def on_written(self) -> None:
        self.ready = self.written = True
        self._owner.on_ready(self)

    def source_problem(self) -> str | None:
        """Why what was read from its tensors may be wrong."""
        return _MOVED if any(part.has_moved() for part in self._parts) else None

    def offer(self, transfer: int, stream: int, channel_for: Sequence[Channel]) -> None:
        self.id = transfer
        source = self._parts[0] if len(self._parts) == 1 else None
        if type(source) is BytesSpan and 0 < source.nbytes <= wire.INLINE_BYTES:
            frame = wire.inline_offer(transfer, stream, self._description, source.owner)
        else:
            frame = self._offer_of(source, stream, channel_for)
        self.connection.send_now(frame)

    def settling(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """Done when it has settled. Cancelling this cancels the put."""
        waiter = self._waiter = _Waiter(loop=loop)
        waiter.put = self
        return waiter

    def cancel(self) -> None:
        self._waiter = None
        self.fail(CANCELLED.cause("this side", "a put"), CANCELLED)

    def on_done(self) -> None:
        if self._chunk_limit and not self._committed:
            raise ProtocolError("DONE comes before COMMIT")
        self.answered = True
        if not self.settled:
            self._settle(None)
        if self._reads == 0:
            self._owner.on_let_go(self)

    def on_frame(self, kind: int, frame: Reader, peer: str) -> None:
        if kind == Frame.DROPPED:
            self.answered = True
            self.fail(CANCELLED.cause(peer, "a put"), CANCELLED)
            self._let_go_if_due()
        elif kind == Frame.ACCEPT:
            limit = frame.i64()
            check(not self._chunk_limit and limit > 0, "ACCEPT repeats, or allows no bytes")
            self._chunk_limit, self.obstacle = limit, Put.obstacle
        elif kind == Frame.PARK:
            why = ParkReason(frame.code(len(ParkReason)))
            self.obstacle = wire.printable(frame.string()) or PARK_TEXTS[why]
        else:
            reason = frame.reason()
            self.fail(reason.cause(peer, "a put"), reason)

    def has_more(self) -> bool:
        parts = self._parts
        while self._part < len(parts) and self._offset == parts[self._part].nbytes:
            self._part, self._offset = self._part + 1, 0
        return self._part < len(parts) and not self.settled

    def send_chunk(self, channel_for: Sequence[Channel]) -> bool:
        """Returns whether there was room. Only for a put that `has_more`."""
        source = self._parts[self._part]
        channel = channel_for[source.on_gpu]
        limit = min(self._chunk_limit, source.nbytes - self._offset)
        try:
            if source.has_moved():
                raise NativeError(_MOVED)
            if self._exposed_part != self._part:
                self._exposed_part, self._slab = self._part, self._expose(channel, source)
            chunk = Chunk(self.id, self._part, self._offset, limit)
            sent = channel.send(chunk, source, self._slab, self._on_read)
        except NativeError as error:
            self.fail_natively(str(error))
            return False
        self._offset += sent
        if sent and channel.is_being_read():
            self._reads += 1
        return sent > 0

    def commit_if_read(self) -> None:
        if self.settled or self._committed or self._reads or self.has_more():
            return
        if self._exposed and (problem := self.source_problem()):
            self.fail_natively(problem)
        else:
            self._committed = True
            self.connection.send(wire.numbered(Frame.COMMIT, self.id))

    def fail(self, cause: Cause, reason: Reason) -> None:
        """Ends it for its caller at once. From here on its source is never delivered."""
        if self.settled:
            return
        if not self.id:
            self._parts = ()
        elif not self.answered:
            self.connection.revoke(self.id)
            self.connection.send(wire.numbered(Frame.WITHDRAW, self.id, wire.reason(reason)))
        may_have_arrived = self.id and self.written and reason.kind <= Kind.FAILED
        self._settle(in_doubt(cause) if may_have_arrived else cause)

    def fail_natively(self, problem: str) -> None:
        self.fail(lambda: NativeError(problem), Reason(Kind.FAILED, problem))

    def on_peer_let_go(self) -> None:
        self.answered, self._reads = True, 0
        self._let_go_if_due()

    def release(self, memory: Memory) -> None:
        """Drops its tensors, once the receiver has let go of them."""
        self._parts = ()
        while self._exposed:
            slab, self._slab = self._exposed.pop(), None
            slab.uses -= 1
            if slab.from_torch:
                memory.trim()

    def _offer_of(self, source: Span | None, stream: int, channel_for: Sequence[Channel]) -> bytes:
        """Its OFFER, with the best attachment for its only tensor if it has just one."""
        attachment = _NO_ATTACHMENT
        if source is not None and source.nbytes > 0 and not source.has_moved():
            channel = channel_for[source.on_gpu]
            if self.connection.can_revoke(self.id) and (slab := self._expose(channel, source)):
                attachment = wire.location(slab.id, source.address - slab.address)
            elif source.nbytes <= wire.INLINE_BYTES and not source.on_gpu:
                return wire.inline_offer(self.id, stream, self._description, source.read())
        return wire.offer(self.id, stream, self._description, attachment)

    def _expose(self, channel: Channel, source: Span) -> Slab | None:
        slab = channel.expose(source)
        if slab is not None:
            slab.uses += 1
            self._exposed = self._exposed or []
            self._exposed.append(slab)
        return slab

    def _on_read(self) -> None:
        self._reads -= 1
        self.commit_if_read()
        self._let_go_if_due()

    def _settle(self, failure: Cause | None) -> None:
        self.settled, self.failure = True, failure
        if self._waiter is not None:
            self._waiter.set_result(None)
            self._waiter = None
        self._owner.on_settled(self)

    def _let_go_if_due(self) -> None:
        if self.answered and self._reads == 0:
            self._owner.on_let_go(self)
