"""Puts that the application's own CUDA stream copies into the receiver's memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.arrays import Packed
from tensor_relay.engine.memory.fences import Fences
from tensor_relay.engine.send.put import Owner, Put
from tensor_relay.engine.send.stock import Grant, Stock
from tensor_relay.engine.wire import Frame, Reader, Reason
from tensor_relay.errors import Cause, check

if TYPE_CHECKING:
    import torch


class WrittenPut(Put):
    """Its offer goes ahead of its write, so that only a COMMIT is left when the GPU is through.

    A cancel cannot unqueue the write. So COMMIT follows a WITHDRAW too, and the receiver keeps the
    grant until then.
    """

    _commit = b""

    def __init__(
        self, packed: Packed, connection: Connection, owner: Owner, stock: Stock, grant: Grant
    ) -> None:
        super().__init__(packed, connection, owner)
        self.written = False
        self._stock = stock
        self._grant = grant.number
        stock.writing += 1

    def offer(self, transfer: int, stream: int, channel_for: Sequence[Channel]) -> None:
        self.id = transfer
        self._commit = wire.numbered(Frame.COMMIT, transfer)
        frame = wire.offer(transfer, stream, self._description, wire.written_into(self._grant))
        self.connection.send(frame + self._commit if self.written else frame)

    def on_written(self) -> None:
        self.written = True
        self._stock.writing -= 1
        if self.id:
            self.connection.send(self._commit)
        elif self.settled:
            self._stock.waive(self._grant)

    def on_done(self) -> None:
        check(self.written, "DONE comes before COMMIT")
        super().on_done()

    def on_frame(self, kind: int, frame: Reader, peer: str) -> None:
        check(kind != Frame.ACCEPT, "an offer of a write is accepted")
        super().on_frame(kind, frame, peer)

    def fail(self, cause: Cause, reason: Reason) -> None:
        if self.written and not self.id and not self.settled:
            self._stock.waive(self._grant)
        super().fail(cause, reason)


class Write:
    """The copies that were just queued on a stream, for some puts.

    It holds their memory until they have run, whatever becomes of the puts and their links. Memory
    that is unmapped under a copy would fault the application's context.
    """

    def __init__(
        self, fences: Fences, stream: "torch.cuda.Stream", puts: Sequence[Put], held: object
    ) -> None:
        self.has_ended = False
        # What the GPU has reported instead.
        self.problem: str | None = None
        self._puts = puts
        self._held = held
        self._fences = fences
        self._fence = fences.add(stream, self._end, self._fail)

    def spin(self, deadline: float) -> bool:
        """Polls until it has ended or failed, or returns False at the deadline."""
        if not self.has_ended and self._fences.spin(self._fence, deadline):
            self._end()
        return self.has_ended or self.problem is not None

    def check(self) -> None:
        """Fails the puts whose bytes must not be delivered, once the copies have run."""
        for put in self._puts:
            if (problem := put.source_problem()) is not None:
                put.fail_natively(problem)

    def _end(self) -> None:
        if self.has_ended:
            return
        self.check()
        self.has_ended = True
        puts, self._puts, self._held = self._puts, (), None
        for put in puts:
            put.on_written()
        # Not at the turn, before which the application may keep the event loop for a whole step.
        for connection in {put.connection for put in puts}:
            connection.flush_now()

    def _fail(self, problem: str) -> None:
        self.problem = problem
        for put in self._puts:
            put.fail_natively(problem)
