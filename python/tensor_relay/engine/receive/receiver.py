"""The open offers from one peer, over all its streams."""

from collections.abc import Callable, Sequence
from functools import partial

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.receive.inbox import Inbox
from tensor_relay.engine.receive.incoming import Incoming
from tensor_relay.engine.receive.keys import Keys, fingerprint
from tensor_relay.engine.wire import Frame, Kind, Reader, Reason
from tensor_relay.errors import check

_STREAM_ENDED = Reason(Kind.CANCELLED, "the stream has ended")


class Receiver:
    """Answers each offer once, and only when it has let go of the sender's memory."""

    def __init__(
        self,
        connection: Connection,
        channel_for: Sequence[Channel],
        memory: Memory,
        max_message_bytes: int,
    ) -> None:
        self.offers: dict[int, Incoming] = {}
        self.keys = Keys()
        self.keys.open(wire.DEFAULT_STREAM)
        self._connection = connection
        self._channel_for = channel_for
        self._memory = memory
        self._max_message_bytes = max_message_bytes
        self._sealed = False
        self._last = 0

    def on_offer(self, frame: Reader, inbox_of: Callable[[int], Inbox | None]) -> None:
        transfer, stream = frame.i64(), frame.i64()
        check(transfer > self._last, "an offer's id does not rise")
        check(len(self.offers) <= wire.SLOT_MASK, "there are more offers than slots")
        self._last = transfer
        inbox = inbox_of(stream)
        on_dropped: Callable[[Incoming], None] = inbox.on_dropped if inbox else lambda _: None
        answer = partial(self._answer, inbox)
        incoming = self.offers[transfer] = Incoming(
            transfer, stream, frame.offer(), self._connection, self._memory, on_dropped, answer
        )
        if (refusal := self._objection(inbox, incoming)) is not None or inbox is None:
            incoming.refuse(refusal or _STREAM_ENDED)
            return
        inbox.on_offered()
        if self._is_repeat(incoming):
            self._answer_repeat(inbox, incoming)
        elif inbox.admit(incoming):
            incoming.start(frame, self._channel_for)

    def on_frame(self, kind: int, frame: Reader) -> None:
        transfer = frame.i64()
        incoming = self.offers.get(transfer)
        if incoming is None:
            check(kind == Frame.WITHDRAW, "a frame names no accepted offer")
            # The answer crossed it.
            self.keys.on_late_withdrawal(transfer)
        elif kind == Frame.WITHDRAW:
            incoming.on_withdrawn()
        elif kind == Frame.COMMIT:
            incoming.on_commit()
        else:
            incoming.on_chunk(frame, self._channel_for)

    def seal(self) -> None:
        """Refuses later offers, and lets those that are here go on."""
        self._sealed = True

    def stop(self) -> None:
        """Drops everything that has not arrived, because the link is down."""
        for incoming in reversed(list(self.offers.values())):
            incoming.on_withdrawn()

    def _objection(self, inbox: Inbox | None, incoming: Incoming) -> Reason | None:
        most = self._max_message_bytes
        if self._sealed:
            return Reason(Kind.CLOSED, "")
        if incoming.stream == wire.PREPARED_STREAM:
            return Reason(Kind.REJECTED, "a Python peer does not fetch prepared puts")
        if incoming.nbytes > most:
            return Reason(Kind.REJECTED, f"it is over max_message_bytes, which is {most}")
        if inbox is None:
            return None
        return inbox.refusal or (_STREAM_ENDED if inbox.ending else None)

    def _answer(self, inbox: Inbox | None, incoming: Incoming) -> None:
        if incoming.dropped or inbox is None:
            del self.offers[incoming.id]
            incoming.answer_dropped()
        elif self._is_repeat(incoming):
            self._answer_repeat(inbox, incoming)
        else:
            self._deliver(inbox, incoming)

    def _deliver(self, inbox: Inbox, incoming: Incoming) -> None:
        del self.offers[incoming.id]
        incoming.answer_arrived()
        if incoming.offer.key:
            self.keys.on_done(incoming.id, incoming.stream, incoming.offer)
        inbox.changed.fire()

    def _is_repeat(self, incoming: Incoming) -> bool:
        key = incoming.offer.key
        return key != "" and self.keys.find(incoming.stream, key) is not None

    def _answer_repeat(self, inbox: Inbox, incoming: Incoming) -> None:
        offer = incoming.offer
        if self.keys.find(incoming.stream, offer.key) != fingerprint(offer):
            text = f"key '{offer.key}' has arrived with other names, dtypes, shapes or attributes"
            incoming.refuse(Reason(Kind.MISMATCH, text))
            return
        self.keys.on_done(incoming.id, incoming.stream, offer)
        del self.offers[incoming.id]
        incoming.answer_repeated()
        inbox.on_dropped(incoming, lost=False)
