"""The sending side of a link: puts, the receiver's demand, and chunks."""

import asyncio
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import wire
from .arrays import Parcel
from .errors import Cause, NativeError, ProtocolError, RelayTimeoutError, check, in_doubt
from .message import Completion
from .span import Slab
from .waiting import is_being_cancelled
from .wire import Frame, Kind, Reader, Reason, Stall

if TYPE_CHECKING:
    import torch

    from .link import Link

_OFFERS_PER_STREAM = 64
# Past this many offers a stream may have only one, so that every stream can get a slot.
_SHARED_SLOTS = 8192
_CANCELLED = Reason(Kind.CANCELLED, "the put was cancelled")
_MOVED = "the tensor's storage was resized or freed while its put was waiting"
_DONE = Frame.DONE.value
_STALLS = {
    Stall.NO_SUBSCRIBER: "has not subscribed",
    Stall.NO_DEMAND: "has not asked for more",
    Stall.NOT_FETCHED: "has not fetched it",
    Stall.BUDGET: "has used up its receive budget",
    Stall.FINDING_MEMORY: "is finding memory for it",
    Stall.BEHIND_ANOTHER: "has not taken an earlier one",
}


class Put:
    """One message, which holds its tensors until the receiver has let go of them."""

    # Defaults are on the class, which makes a put cheaper to create.
    id = 0
    ready = True
    accepted = False
    committed = False
    answered = False
    settled = False
    staged = False
    part = offset = loans = chunk_limit = 0
    stall = "has not finished receiving it"
    failure: Cause | None = None
    waiter: "_Waiter | None" = None

    def __init__(self, outbox: "Outbox", parcel: Parcel) -> None:
        self.outbox = outbox
        self.description = parcel.description
        self.parts = parcel.parts
        self.lent: list[Slab] = []


class _Waiter(asyncio.Future[None]):
    """Takes its put back as soon as asyncio cancels it, and not only when its task next runs."""

    put: Put

    def cancel(self, msg: object = None) -> bool:
        if not self.done():
            self.put.waiter = None
            self.put.outbox.sender.cancel(self.put)
        return super().cancel(msg)


class Outbox:
    """The sending half of one stream."""

    def __init__(self, sender: "Sender", number: int, on_drained: Callable[[], None]) -> None:
        self.sender = sender
        self.number = number
        self.on_drained = on_drained
        self.joined = number == wire.DEFAULT_STREAM
        # In order, and quick to remove from anywhere.
        self.queued: OrderedDict[Put, None] = OrderedDict()
        self.offered: dict[int, Put] = {}
        self.offers = self.limit = self.unsettled = 0
        self.subscribed = self.was_asked = False
        self.closed: Cause | None = None
        # Told when it takes no more puts.
        self.feeders: list[Callable[[], object]] = []

    async def put(self, parcel: Parcel, timeout: float | None) -> Completion:
        sender = self.sender
        link = sender.link
        link.guard.check()
        if self.closed is not None:
            raise self.closed()
        started = time.monotonic()
        put = Put(self, parcel)
        if parcel.stream is not None and not link.memory.require_gpu().is_idle(parcel.stream):
            sender.await_stream(put, parcel.stream)
        # The offer leaves first. What can wait is done while the receiver copies.
        wanted = self.joined and self.offers < self.limit
        if put.ready and wanted and not self.queued and not self.offered:
            sender.offer(put)
        else:
            self.queued[put] = None
            sender.issue(self)
        self.unsettled += 1
        link.poll()
        completion = self._completion(parcel)
        deadline = link.begin_spin() if put.id else 0.0
        if timeout is not None and deadline > started + timeout:
            deadline = started + timeout
        while not put.settled and link.await_input(deadline):
            link.poll()
        if not put.settled:
            await self._wait(put, started, timeout)
        elif not deadline or is_being_cancelled():
            # What it polled may have cancelled this task, which must not surface in its cleanup.
            await asyncio.sleep(0)
        if put.failure is not None:
            raise put.failure()
        return completion

    def on_limit(self, frame: Reader) -> None:
        self.limit, self.subscribed = frame.i64(), frame.u8() != 0
        self.was_asked |= self.subscribed or self.limit > 0
        self.sender.issue(self)

    def seal(self, cause: Cause) -> None:
        """Takes no more puts, and lets those that are here go on."""
        if self.closed is None:
            self.closed = cause
            for feeder in list(self.feeders):
                feeder()

    def stop(self, cause: Cause) -> None:
        """Also fails the puts that have not been offered."""
        self.seal(cause)
        for put in reversed(list(self.queued)):
            self.sender.fail(put, cause, _CANCELLED)

    def abort(self, reason: Reason, cause: Cause) -> None:
        """Also fails and withdraws those that have, newest first so that none overtakes."""
        self.stop(cause)
        for put in reversed(list(self.offered.values())):
            self.sender.fail(put, cause, reason)

    def _completion(self, parcel: Parcel) -> Completion:
        link = self.sender.link
        nbytes = sum([part.nbytes for part in parcel.parts])
        return Completion(link.peer, nbytes, link.route(parcel.stream is not None).name)

    async def _wait(self, put: Put, started: float, timeout: float | None) -> None:
        waiter = put.waiter = _Waiter()
        waiter.put = put
        timer = None
        if timeout is not None:
            left = started + timeout - time.monotonic()
            timer = asyncio.get_running_loop().call_later(left, self._expire, put, timeout)
        try:
            await waiter
        finally:
            if timer is not None:
                timer.cancel()

    def _expire(self, put: Put, timeout: float) -> None:
        peer = self.sender.link.label
        if put.id:
            obstacle = f"{peer} {put.stall}"
        elif not self.joined:
            obstacle = f"{peer} has not taken up the stream"
        elif self.offers >= self.limit:
            stall = Stall.NO_DEMAND if self.subscribed else Stall.NO_SUBSCRIBER
            obstacle = f"{peer} {_STALLS[stall]}"
        else:
            obstacle = "it is behind another put" if put.ready else "the GPU has not written it"
        message = f"a put timed out after {timeout:g} s: {obstacle}"
        self.sender.fail(put, lambda: RelayTimeoutError(message), Reason(Kind.CANCELLED, message))


class Sender:
    """Follows each offer to its answer."""

    def __init__(self, link: "Link") -> None:
        self.link = link
        self.default = Outbox(self, wire.DEFAULT_STREAM, lambda: None)
        self.offers: dict[int, Put] = {}
        self.moving: deque[Put] = deque()
        self._free_slots: list[int] = []
        self._sequence = 0

    def issue(self, box: Outbox) -> None:
        """Offers what the receiver's demand allows."""
        while box.queued and box.joined and box.offers < box.limit and next(iter(box.queued)).ready:
            if box.offered and (
                len(box.offered) >= _OFFERS_PER_STREAM or len(self.offers) >= _SHARED_SLOTS
            ):
                return
            self.offer(box.queued.popitem(last=False)[0])

    def offer(self, put: Put) -> None:
        box = put.outbox
        self._sequence += 1
        slot = self._free_slots.pop() if self._free_slots else len(self.offers)
        put.id = self._sequence << wire.SLOT_BITS | slot
        offer = wire.offer(put.id, box.number, put.description, self._carriage(put))
        self.link.send_now(offer)
        self.offers[put.id] = box.offered[put.id] = put
        box.offers += 1

    def await_stream(self, put: Put, stream: "torch.cuda.Stream") -> None:
        """Holds a put back until the work that is queued on a stream has finished."""

        def on_ready() -> None:
            put.ready = True
            self.issue(put.outbox)

        put.ready = False
        fences = self.link.memory.require_gpu().fences
        fences.add(stream, self.link.guarded(on_ready), lambda why: self._fail_natively(put, why))

    def on_frame(self, kind: int, frame: Reader) -> None:
        put = self.offers.get(frame.i64())
        if put is None or put.answered:
            raise ProtocolError("an answer names no open offer")
        if kind == _DONE:
            if put.accepted and not put.committed:
                raise ProtocolError("DONE comes before COMMIT")
            put.answered = True
            self._settle(put, None)
            self._finish_if_due(put)
        elif kind == Frame.DROPPED:
            put.answered = True
            self.fail(put, _CANCELLED.cause(self.link.label, "a put"), _CANCELLED)
            self._finish_if_due(put)
        elif kind == Frame.ACCEPT:
            put.chunk_limit = frame.i64()
            check(not put.accepted and put.chunk_limit > 0, "ACCEPT repeats, or allows no bytes")
            put.accepted, put.stall = True, Put.stall
            self.moving.append(put)
        elif kind == Frame.PARK:
            stall = Stall(frame.code(len(Stall)))
            put.stall = wire.printable(frame.string()) or _STALLS[stall]
        else:
            reason = frame.reason()
            self.fail(put, reason.cause(self.link.label, "a put"), reason)

    def on_taken(self, put: Put) -> None:
        put.loans -= 1
        self._commit_if_read(put)
        self._finish_if_due(put)

    def pump(self) -> bool:
        """Gives each accepted put one chunk, and returns whether any had room."""
        moved = False
        for _ in range(len(self.moving)):
            put = self.moving.popleft()
            if self._has_more(put):
                source = put.parts[put.part]
                limit = min(put.chunk_limit, source.nbytes - put.offset)
                try:
                    if source.has_moved():
                        raise NativeError(_MOVED)
                    sent = self.link.route(source.on_gpu).send(put, source, limit)
                except NativeError as error:
                    self._fail_natively(put, str(error))
                    continue
                put.offset += sent
                moved |= sent > 0
            if self._has_more(put):
                self.moving.append(put)
            else:
                self._commit_if_read(put)
        return moved

    def cancel(self, put: Put) -> None:
        self.fail(put, _CANCELLED.cause("this side", "a put"), _CANCELLED)

    def fail(self, put: Put, cause: Cause, reason: Reason) -> None:
        """Ends a put for its caller at once. From here on its source is never delivered."""
        if put.settled:
            return
        if not put.id:
            del put.outbox.queued[put]
            put.parts = []
        elif not put.answered:
            self.link.revoke(put.id)
            self.link.send(wire.numbered(Frame.WITHDRAW, put.id, wire.reason(reason)))
        self._settle(put, in_doubt(cause) if put.id and reason.kind <= Kind.FAILED else cause)
        self.issue(put.outbox)

    def on_peer_let_go(self) -> None:
        for put in list(self.offers.values()):
            put.answered, put.loans = True, 0
            self._finish_if_due(put)
        self.moving.clear()

    def _carriage(self, put: Put) -> bytes:
        if len(put.parts) == 1 and (source := put.parts[0]).nbytes > 0 and not source.has_moved():
            if self.link.has_lanes and (slab := self.link.route(source.on_gpu).lend(put, source)):
                return wire.location(slab.id, source.address - slab.address)
            if source.nbytes <= wire.INLINE_BYTES and not source.on_gpu:
                return bytes([wire.Carriage.INLINE]) + source.read()
        return bytes([wire.Carriage.NONE])

    def _has_more(self, put: Put) -> bool:
        while put.part < len(put.parts) and put.offset == put.parts[put.part].nbytes:
            put.part, put.offset = put.part + 1, 0
        return put.part < len(put.parts) and not put.settled

    def _commit_if_read(self, put: Put) -> None:
        if put.settled or put.committed or put.loans or self._has_more(put):
            return
        if put.lent and any(part.has_moved() for part in put.parts):
            self._fail_natively(put, _MOVED)
        else:
            put.committed = True
            self.link.send(wire.numbered(Frame.COMMIT, put.id))

    def _fail_natively(self, put: Put, problem: str) -> None:
        self.fail(put, lambda: NativeError(problem), Reason(Kind.FAILED, problem))

    def _settle(self, put: Put, failure: Cause | None) -> None:
        if put.settled:
            return
        put.settled, put.failure = True, failure
        if put.waiter is not None:
            put.waiter.set_result(None)
            put.waiter = None
        put.outbox.unsettled -= 1
        if put.outbox.unsettled == 0:
            put.outbox.on_drained()

    def _finish_if_due(self, put: Put) -> None:
        if put.answered and put.loans == 0:
            del self.offers[put.id], put.outbox.offered[put.id]
            self._free_slots.append(put.id & wire.SLOT_MASK)
            put.parts = []
            while put.lent:
                slab = put.lent.pop()
                slab.uses -= 1
                if slab.borrowed:
                    self.link.memory.trim()
            if put.outbox.queued:
                self.issue(put.outbox)
