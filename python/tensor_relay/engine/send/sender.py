"""The open offers of one link, over all its streams."""

from collections import deque
from collections.abc import Sequence

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.send.put import Put
from tensor_relay.engine.send.stock import Stock
from tensor_relay.engine.send.write_queue import WriteQueue
from tensor_relay.engine.wire import Frame, Reader
from tensor_relay.errors import ProtocolError

_ACCEPT = Frame.ACCEPT.value
_NO_OFFER = "an answer names no open offer"


class Sender:
    """Numbers offers, brings each its answer, and shares the channels among accepted ones."""

    def __init__(
        self, channel_for: Sequence[Channel], stock: Stock, memory: Memory, peer: str
    ) -> None:
        self.stock = stock
        self.writes = WriteQueue()
        self.offers: dict[int, Put] = {}
        self.moving: deque[Put] = deque()
        self._channel_for = channel_for
        self._memory = memory
        self._peer = peer
        self._free_slots: list[int] = []
        self._sequence = 0

    def offer(self, put: Put, stream: int) -> None:
        self._sequence += 1
        slot = self._free_slots.pop() if self._free_slots else len(self.offers)
        transfer = self._sequence << wire.SLOT_BITS | slot
        put.offer(transfer, stream, self._channel_for)
        self.offers[transfer] = put

    def release(self, put: Put) -> None:
        del self.offers[put.id]
        self._free_slots.append(put.id & wire.SLOT_MASK)
        put.release(self._memory)

    def on_done(self, transfer: int) -> None:
        put = self.offers.get(transfer)
        if put is None or put.answered:
            raise ProtocolError(_NO_OFFER)
        put.on_done()

    def on_frame(self, kind: int, frame: Reader) -> None:
        put = self.offers.get(frame.i64())
        if put is None or put.answered:
            raise ProtocolError(_NO_OFFER)
        put.on_frame(kind, frame, self._peer)
        if kind == _ACCEPT:
            self.moving.append(put)

    def pump(self) -> bool:
        """Gives each accepted put one chunk, and returns whether any had room."""
        moved = False
        for _ in range(len(self.moving)):
            put = self.moving.popleft()
            if put.has_more():
                moved |= put.send_chunk(self._channel_for)
            if put.has_more():
                self.moving.append(put)
            else:
                put.commit_if_read()
        return moved

    def stop(self) -> None:
        self.moving.clear()
        self.stock.stop()

    def on_peer_let_go(self) -> None:
        for put in list(self.offers.values()):
            put.on_peer_let_go()
