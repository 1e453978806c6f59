"""The puts of one stream, and the receiver's demand for them."""

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING

from tensor_relay.engine import wire
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.arrays import Packed
from tensor_relay.engine.send.put import CANCELLED, PARK_TEXTS, Put
from tensor_relay.engine.send.sender import Sender
from tensor_relay.engine.send.stock import Grant
from tensor_relay.engine.send.write import WrittenPut
from tensor_relay.engine.wire import Interest, Kind, ParkReason, Reason
from tensor_relay.errors import Cause, RelayTimeoutError

if TYPE_CHECKING:
    import torch

    from tensor_relay.engine.memory.gpu import Gpu

_UNWRITTEN = "the GPU has not written it"
_OFFERS_PER_STREAM = 64
# Past this many offers a stream may have only one, so that every stream can get a slot.
_SHARED_SLOTS = 8192
# A receiver that asks for one at a time has not yet asked when the next step starts.
_AHEAD_OF_DEMAND = 4
# A receiver that has asked for everything may still be stopped, or have used up its budget.
_MAX_WAITING = 256
_GRANTS_HOST = Interest.GRANTS_HOST.value


class Outbox:
    """The sending half of one stream."""

    # Told of each put that settles, in the middle of the change.
    listener: Callable[[Put], None] | None = None

    def __init__(
        self, connection: Connection, sender: Sender, number: int, on_drained: Callable[[], None]
    ) -> None:
        """`on_drained` is told when the last put has settled, once it takes no more."""
        self._connection = connection
        self._sender = sender
        self._number = number
        self._on_drained = on_drained
        self._joined = number == wire.DEFAULT_STREAM
        # In order, and quick to remove from anywhere.
        self.queued: OrderedDict[Put, None] = OrderedDict()
        self.offered: dict[int, Put] = {}
        self.offers = self.limit = self.unsettled = 0
        self.interest = Interest.NONE.value
        self.was_asked = self._stopped = False
        self.closed: Cause | None = None
        # Told when it takes no more puts.
        self.feeders: list[Callable[[], object]] = []

    def join(self, number: int) -> None:
        self._joined, self._number = True, number
        self._issue()

    def add(self, packed: Packed, gpu: "Gpu | None") -> Put:
        if self.closed is not None:
            raise self.closed()
        if (stream := packed.stream) is None or gpu is None:
            put = Put(packed, self._connection, self)
        elif (written := self._write(packed, stream, gpu)) is not None:
            return written
        else:
            put = self._wait_for(packed, stream, gpu)
        self.queue(put)
        return put

    def queue(self, put: Put) -> None:
        """Takes a put that was made for it while it was open."""
        wanted = self._joined and self.offers < self.limit
        if put.ready and wanted and not self.queued and (not self.offered or self._has_slot()):
            self._offer(put)
        else:
            self.queued[put] = None
            self._issue()
        self.unsettled += 1

    def room(self) -> int:
        """How many more puts may be copied out of the application's memory."""
        if self.closed is not None or len(self.queued) >= _MAX_WAITING:
            return 0
        return self.limit - self.offers - len(self.queued) + _AHEAD_OF_DEMAND

    def take_grant(self, nbytes: int) -> Grant | None:
        """For a tensor of the GPU, within its `room`. The caller goes on to `Stock.ask`."""
        if self.interest < _GRANTS_HOST:
            return None
        return self._sender.stock.take(nbytes, self.interest != _GRANTS_HOST)

    def on_limit(self, limit: int, interest: int) -> None:
        self.limit, self.interest = limit, interest
        if interest or limit > 0:
            self.was_asked = True
        if self.queued:
            self._issue()

    def seal(self, cause: Cause) -> None:
        """Takes no more puts, and lets those that are here go on."""
        if self.closed is None:
            self.closed = cause
            for feeder in list(self.feeders):
                feeder()

    def stop(self, cause: Cause) -> None:
        """Also fails the puts that have not been offered."""
        self._stopped = True
        self.seal(cause)
        for put in reversed(list(self.queued)):
            put.fail(cause, CANCELLED)

    def abort(self, reason: Reason, cause: Cause) -> None:
        """Also fails and withdraws those that have, newest first so that none overtakes."""
        self.stop(cause)
        for put in reversed(list(self.offered.values())):
            put.fail(cause, reason)

    def expire(self, put: Put, timeout: float, peer: str) -> None:
        if put.id:
            obstacle = f"{peer} {put.obstacle}" if put.written else _UNWRITTEN
        elif not self._joined:
            obstacle = f"{peer} has not taken up the stream"
        elif self.offers >= self.limit:
            why = ParkReason.NO_DEMAND if self.interest else ParkReason.NO_SUBSCRIBER
            obstacle = f"{peer} {PARK_TEXTS[why]}"
        else:
            obstacle = "it is behind another put" if put.ready else _UNWRITTEN
        message = f"a put timed out after {timeout:g} s: {obstacle}"
        put.fail(lambda: RelayTimeoutError(message), Reason(Kind.CANCELLED, message))

    def on_ready(self, put: Put) -> None:
        self._issue()

    def on_settled(self, put: Put) -> None:
        if not put.id:
            del self.queued[put]
        self.unsettled -= 1
        if self.listener is not None:
            self.listener(put)
        if self.closed is not None and self.unsettled == 0:
            self._on_drained()
        if put.failure is not None:
            if put.is_row and not self._stopped:
                # The receiver sees no gap where a row was never offered.
                self.stop(put.failure)
            self._issue()

    def on_let_go(self, put: Put) -> None:
        del self.offered[put.id]
        self._sender.release(put)
        if self.queued:
            self._issue()

    def _issue(self) -> None:
        """Offers what the receiver's demand allows."""
        queued = self.queued
        while queued and self._joined and self.offers < self.limit and next(iter(queued)).ready:
            if self.offered and not self._has_slot():
                return
            self._offer(queued.popitem(last=False)[0])

    def _has_slot(self) -> bool:
        """Whether it may have a further offer beside one that is open."""
        return len(self.offered) < _OFFERS_PER_STREAM and len(self._sender.offers) < _SHARED_SLOTS

    def _offer(self, put: Put) -> None:
        self._sender.offer(put, self._number)
        self.offered[put.id] = put
        self.offers += 1

    def _write(self, packed: Packed, stream: "torch.cuda.Stream", gpu: "Gpu") -> Put | None:
        """Has the stream that makes a tensor copy it, if there is a grant.

        The receiver's own copy would wait for a turn on the GPU, and take that from the model.
        """
        if len(packed.parts) != 1 or self.room() <= 0 or packed.parts[0].has_moved():
            return None
        stock, grant = self._sender.stock, self.take_grant(packed.nbytes)
        stock.ask()
        if grant is None:
            return None
        put = WrittenPut(packed, self._connection, self, stock, grant)
        self.queue(put)
        self._sender.writes.add(put, grant.memory, packed.parts[0], stream, gpu)
        return put

    def _wait_for(self, packed: Packed, stream: "torch.cuda.Stream", gpu: "Gpu") -> Put:
        put = Put(packed, self._connection, self)
        if not gpu.is_idle(stream):
            put.ready = put.written = False
            gpu.fences.add(stream, self._connection.guarded(put.on_written), put.fail_natively)
        return put
