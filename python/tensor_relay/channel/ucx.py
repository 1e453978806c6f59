"""The channel of `ucx`: the n-th CHUNK of a direction says that its bytes are sent with tag n."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from tensor_relay.channel.ucp import Endpoint
from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel, Chunk, Landing
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Frame, Reader
from tensor_relay.errors import NativeError, check

_SLOTS = 4
_SLOT_BYTES = 1 << 20
_WINDOW_CHUNKS = 128
_MAX_CHUNKS = 1 << 16
# UCX wakes nobody. It is polled on every turn until it has been quiet for long, and then seldom.
_SPIN = 0.005
_PAUSE = 0.001
# A peer that closes or dies breaks UCX's connection too, but only the socket says which it was.
_EXPLANATION = 1.0
_STALL = 120.0


class _Count:
    """The moves of one direction."""

    last_tag = 0
    # Those that the peer has not said it has finished.
    open_at_peer = 0
    # Those that this side has finished since its last TAKEN.
    untold = 0

    def begin(self) -> int:
        self.open_at_peer += 1
        self.last_tag += 1
        return self.last_tag


class UcxChannel(Channel):
    """Sends from registered slots, since PyTorch may free a tensor's bytes at any time.

    A move that is done on one side may still need that side's polling. So each side counts its
    finished moves to the other in TAKEN, and polls until both have finished all.
    """

    name = "ucx"

    def __init__(
        self,
        endpoint: Endpoint,
        memory: Memory,
        peer_timeout: float,
        connection: Connection,
        index: int,
    ) -> None:
        self._endpoint = endpoint
        # A stopped peer is for the heartbeat to judge.
        self._stall = max(_STALL, 2 * peer_timeout)
        self._memory = memory
        self._connection = connection
        self._index = index
        self._loop = asyncio.get_running_loop()
        self._sends, self._receives = _Count(), _Count()
        self._slots: deque[tuple[Span, int]] = deque()
        self._sending = 0
        # By tag: the memory of each receive, and what tells its message that it is free.
        self._receiving: dict[int, tuple[Span, Callable[[], None]]] = {}
        self._next_poll: asyncio.Handle | None = None
        self._progressed = 0.0
        self._failure: NativeError | None = None
        self._stopped = False

    def send(
        self, chunk: Chunk, source: Span, slab: Slab | None, let_go: Callable[[], None]
    ) -> int:
        is_full = self._sending == _SLOTS or self._sends.open_at_peer >= _WINDOW_CHUNKS
        if is_full or self._failure or self._stopped:
            return 0
        if not self._slots:
            made = Span.of(np.empty(_SLOT_BYTES, np.uint8))
            self._slots.append((made, self._endpoint.register(made)))
        nbytes = min(chunk.limit, _SLOT_BYTES)
        filled = self._slots[-1][0].slice(0, nbytes)
        self._memory.copy_now(filled, source.slice(chunk.offset, nbytes))
        slot = self._slots.pop()
        self._sending += 1
        self._connection.send(wire.chunk(chunk.transfer, chunk.part, chunk.offset, nbytes))
        sent = partial(self._on_sent, slot)
        self._start(partial(self._endpoint.send, self._sends.begin(), filled, slot[1], sent))
        return nbytes

    def receive(self, landing: Landing, destination: Span, frame: Reader) -> None:
        check(
            max(self._receives.open_at_peer, len(self._receiving)) < _MAX_CHUNKS,
            "the peer announces chunks far beyond its window",
        )
        tag = self._receives.begin()
        on_gpu = destination.on_gpu
        target = Span.of(np.empty(destination.nbytes, np.uint8)) if on_gpu else destination
        self._receiving[tag] = target, landing.hold()

        def on_received() -> None:
            _, let_go = self._receiving.pop(tag)
            self._receives.untold += 1
            if on_gpu:
                landing.fill(destination, target)
            let_go()

        self._start(partial(self._endpoint.receive, tag, target, on_received))

    def on_frame(self, kind: int, frame: Reader) -> None:
        check(kind == Frame.TAKEN, "a frame does not belong to this transport")
        self._receives.open_at_peer -= frame.count(self._receives.open_at_peer)
        self._sends.open_at_peer -= frame.count(self._sends.open_at_peer)

    def stop(self) -> None:
        self._stopped = True
        if self._next_poll is not None:
            self._next_poll.cancel()
        self._endpoint.close()
        # Their memory stays, since a peer that maps it could still write there.
        for _, let_go in self._receiving.values():
            let_go()

    def on_peer_let_go(self) -> None:
        self._receiving.clear()

    def _on_sent(self, slot: tuple[Span, int]) -> None:
        self._slots.append(slot)
        self._sending -= 1
        self._sends.untold += 1

    def _start(self, move: Callable[[], None]) -> None:
        if self._next_poll is None:
            self._progressed = time.monotonic()
            self._next_poll = self._loop.call_soon(self._connection.guarded(self._poll))
        if self._failure is None:
            self._attempt(move)

    def _attempt(self, call: Callable[[], object]) -> None:
        try:
            if call():
                self._progressed = time.monotonic()
        except NativeError as error:
            self._failure, self._progressed = error, time.monotonic()

    def _poll(self) -> None:
        if self._failure is None:
            self._attempt(self._endpoint.poll)
        sends, receives = self._sends, self._receives
        if sends.untold or receives.untold:
            # This also wakes the link, for the chunks that have been waiting for a slot.
            counts = wire.I32.pack(sends.untold) + wire.I32.pack(receives.untold)
            self._connection.send(wire.frame(Frame.TAKEN, bytes([self._index]) + counts))
            sends.untold = receives.untold = 0
        quiet = time.monotonic() - self._progressed
        if self._failure is not None and quiet > _EXPLANATION:
            raise self._failure
        if quiet > self._stall:
            raise NativeError(f"no chunk has moved in {self._stall:g} s")
        again = self._connection.guarded(self._poll)
        if self._stopped or not (
            self._sending or self._receiving or sends.open_at_peer or receives.open_at_peer
        ):
            self._next_poll = None
        elif quiet < _SPIN:
            self._next_poll = self._loop.call_soon(again)
        else:
            self._next_poll = self._loop.call_later(_PAUSE, again)
