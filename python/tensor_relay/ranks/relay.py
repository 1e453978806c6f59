"""One rank's links to its peers."""

import asyncio
import contextlib
import os
from collections import defaultdict, deque
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, Unpack

from tensor_relay.channel import load_library
from tensor_relay.engine import wire
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.handle import Stream, checked_timeout
from tensor_relay.engine.link import Link, LinkOptions
from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab
from tensor_relay.engine.peer import Peer
from tensor_relay.engine.pipes import Lane, SocketPipe
from tensor_relay.engine.receive.inbox import Inbox
from tensor_relay.engine.server import Handler, Server
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.waiting import FifoLock, LoopGuard, Signal
from tensor_relay.engine.wire import Farewell, Kind, Reason
from tensor_relay.errors import PeerLostError, RelayTimeoutError, StreamEndedError, closed
from tensor_relay.message import AnyArray, Completion, Message, Messages, Payload
from tensor_relay.ranks.admission import Admission
from tensor_relay.ranks.meeting import Meeting
from tensor_relay.ranks.settings import Options, Settings

_LET_GO_LIMIT = 2.0
_CLOSED = closed("the relay is closed")


class Stats(NamedTuple):
    """What a relay holds at one moment. All of it is zero when nothing is going on."""

    outgoing: int = 0
    incoming: int = 0
    streams: int = 0
    pool_bytes: int = 0


async def connect(rendezvous: str = "env://", **options: Unpack[Options]) -> "Relay":
    """Meets the other ranks at a store, and returns when those in `wait_for` are linked."""
    relay = Relay(Settings(rendezvous, **options))
    await relay._connect()
    return relay


class Relay:
    """Made by `connect`. Only `empty` may be called from outside its event loop's thread.

    It also belongs to the process that connected it, and use from another loop or process raises
    `RuntimeError`. A forked child, such as a `DataLoader` worker, keeps none of its sockets, and
    may connect a relay of its own. If an exception leaves `async with`, those who received its
    puts get an error and not a normal end.

    Its puts have no keys, but a peer's keyed retry arrives once. It remembers a peer's last
    4,096 keys, and until its retry the key of each put that arrived but may have failed at the
    sender. One key for two messages whose names, dtypes, shapes or attributes differ is a
    mismatch.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.rank = settings.rank
        self._loop = asyncio.get_running_loop()
        self._guard = LoopGuard()
        load_library(settings.transport)
        self._memory = Memory(
            settings.arrays,
            settings.device,
            settings.transport,
            settings.shared_memory_directory,
            lambda: int(os.environ.get("LOCAL_RANK", settings.rank)),
            self._conceal,
        )
        self.device = self._memory.device
        self._arrays = Arrays(self._memory)
        self._changed = Signal()
        self._meeting = Meeting(settings, self._memory, self._new_link, self._on_met)
        others = [rank for rank in range(settings.world_size) if rank != self.rank]
        send_to, receive_from = settings.topology()
        self._destinations = set(others if send_to is None else send_to)
        self._sources = set(others if receive_from is None else receive_from)
        self._links: dict[int, Link] = {}
        self._nonces: dict[int, str] = {}
        # What arrived over earlier links was acknowledged, so it comes first.
        self._inboxes: dict[int, deque[Inbox]] = {}
        # For each source, and for None, held by the first of the tasks that wait to receive.
        self._takers: dict[int | None, FifoLock] = defaultdict(FifoLock)
        self._last_source = -1
        self._left_by_exception = False
        self._server: Server | None = None
        self._closing: asyncio.Task[None] | None = None

    def empty(self, shape: int | Sequence[int], dtype: object, device: object = None) -> AnyArray:
        """An uninitialised tensor in the relay's pool, which a peer reads where it lies.

        It is on the relay's device unless `device` is "cpu". Its memory goes back when it and its
        views have been dropped.

        A GPU tensor belongs to the stream that is current here, as PyTorch's own tensors do.
        Each pool caches freed memory, and shrinks that to 8 MiB within 4 s of disuse, or to
        nothing when an allocation fails. If the relay's folder in `/dev/shm` is deleted, it
        makes another, and stages the pool tensors that were made before.
        """
        self._guard.check_process()
        if self._closing is not None:
            raise _CLOSED()
        return self._arrays.empty(shape, dtype, device)

    def put(
        self,
        payload: Payload,
        peer: int | None = None,
        *,
        attributes: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, Completion]:
        """Sends a tensor or a message on the default stream, once the receiver has asked for it.

        A CUDA tensor is read after the work on the stream that is current at this call. Leave it
        unchanged until the put has returned or raised. After a cancel, await its task first.

        `peer` is optional if there is one destination. The timeout counts from when the put is
        awaited, or its task starts.

        A put holds the tensor's storage, so `model.half()` or `p.data = ...` does not affect one
        that waits. Resizing a storage in place, as FSDP does, is a write like any other: a put
        that has yet to read it fails.

        Some payloads are special:

        - a view, or a big-endian array: copied to a contiguous, little-endian one first.
        - `torch.float4_e2m1fn_x2`: FP4 with twice the last dimension. FP4 with an even last
          dimension arrives as this dtype.
        - a `DTensor`, or another subclass without a storage of its own: `TypeError`. Send
          `full_tensor()` or `to_local()`.
        - a sparse or nested tensor, one whose storage was freed, a masked array: `TypeError`.
        - FP4 and FP6 arrays of `ml_dtypes`, which have a byte for each element: `TypeError`.
          Send their view as `uint8`.
        """
        if peer is None and len(self._destinations) == 1:
            (peer,) = self._destinations
        if peer is None or peer not in self._destinations:
            raise ValueError(f"name the peer, one of {sorted(self._destinations)}, not {peer}")
        timeout = self.settings.timeout if timeout is None else checked_timeout(timeout)
        packed = self._arrays.pack(payload, attributes, False)
        link = self._link(peer)
        return link.put(link.outbox, packed, timeout)

    async def receive(self, peer: int | None = None) -> AnyArray:
        """The next tensor on the default stream of `peer`, or of any source.

        It raises `StreamEndedError` when its senders have closed. Cancelling loses nothing.

        Tasks that wait to receive are served in order. From its first `receive`, a stream asks
        for `prefetch` messages, and for one more each time one is taken.
        """
        return (await self._next(peer, single=True)).tensor

    async def receive_message(self, peer: int | None = None) -> Message:
        return await self._next(peer, single=False)

    def messages(self, peer: int | None = None) -> Messages:
        return Messages(partial(self.receive_message, peer))

    def stream(self, peer: int, name: str, attributes: Mapping[str, str] | None = None) -> Stream:
        """Opens the stream with this name, or claims it if the peer has opened it."""
        self._guard.check()
        link = self._link(peer)
        return Stream(link, link.streams.claim(name, attributes))

    async def serve(self, handler: Handler, max_streams: int = wire.STREAMS) -> None:
        """Runs `handler` in a task for each stream that a peer opens, until the relay closes.

        The stream is closed when its handler returns, and failed when it raises. If the stream is
        cancelled or its link lost, a handler that waits to receive gets the error, and any other
        is cancelled. So is one whose client hangs up before it has sent anything. Cancelling
        `serve` cancels them all.

        A handler whose client only uploaded, and never asked for a reply, runs to its end.
        `serve` starts 16 handlers in a turn of the event loop, so that a burst of new streams
        does not keep it from reading cancels.
        """
        self._guard.check()
        if self._server is not None:
            raise RuntimeError("this relay is already serving")
        server = self._server = Server(handler, max_streams)
        try:
            for link in self._links.values():
                for stream in list(link.streams.by_name.values()):
                    server.offer(link, stream)
            while self._closing is None or not self._closing.done():
                await self._changed.wait()
        finally:
            self._server = None
            await server.close()

    def cleanup(self, request_id: str) -> None:
        """Ends the streams of this name, with every peer and with an error on both sides."""
        self._guard.check()
        text = f"request '{request_id}' was cleaned up"
        for link in self._links.values():
            if (stream := link.streams.by_name.get(request_id)) is not None:
                stream.reset(Reason(Kind.CANCELLED, text), closed(text))

    def transport(self, peer: int, device: object = "cpu") -> str | None:
        """The transport from this device's memory to `peer`, or None while there is no link."""
        try:
            link = self._link(peer)
        except PeerLostError:
            return None
        return None if link.down else link.channel_for[str(device) != "cpu"].name

    def stats(self) -> Stats:
        links = self._links.values()
        streams = [stream for link in links for stream in link.streams.by_name.values()]
        outboxes = [*(link.outbox for link in links), *(s.outbox for s in streams)]
        inboxes = [
            *(i for held in self._inboxes.values() for i in held),
            *(s.inbox for s in streams),
        ]
        return Stats(
            sum(len(box.queued) for box in outboxes) + sum(len(k.sender.offers) for k in links),
            sum(message.arrived for box in inboxes for message in box.admitted)
            + sum(len(link.receiver.offers) for link in links),
            len(streams),
            self._memory.pool_bytes(),
        )

    async def close(self) -> None:
        """Lets transfers finish until the close timeout, fails the rest, and frees the relay."""
        self._guard.check()
        if self._closing is None:
            self._closing = self._loop.create_task(self._shut_down())
            self._closing.add_done_callback(lambda _: self._changed.fire())
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._left_by_exception = kind is not None
        await self.close()

    async def _connect(self) -> None:
        timeout = self.settings.timeout
        try:
            try:
                async with asyncio.timeout(timeout):
                    await self._meeting.run()
            except TimeoutError:
                missing = self._meeting.describe_missing()
                raise RelayTimeoutError(f"timed out after {timeout:g} s: {missing}") from None
        except BaseException:
            await self.close()
            raise

    async def _shut_down(self) -> None:
        await self._meeting.close()
        links = list(self._links.values())
        for link in links:
            link.seal(_CLOSED)
        deadline = self._loop.time() + self.settings.close_timeout
        while not all(link.is_drained() for link in links) and self._loop.time() < deadline:
            await asyncio.sleep(0.002)
        for link in links:
            # A producer that threw must not look to its receivers like one that finished.
            interrupted = self._left_by_exception and link.outbox.offers > 0
            whole = link.is_drained() and not interrupted
            link.leave(Farewell.DRAINED if whole else Farewell.CUT_SHORT, _CLOSED)
        self._inboxes.clear()
        self._changed.fire()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LET_GO_LIMIT):
                for link in links:
                    await link.ended.wait()
        await self._memory.close()

    def _link(self, peer: int) -> Link:
        link = self._links.get(peer)
        if self._closing is not None:
            raise _CLOSED()
        if link is not None:
            return link
        if peer not in self._destinations | self._sources:
            raise ValueError(f"rank {self.rank} has no edge with rank {peer}")
        raise PeerLostError(f"rank {peer} has not joined")

    async def _next(self, peer: int | None, single: bool) -> Message:
        if not self._sources or (peer is not None and peer not in self._sources):
            raise ValueError(f"rank {self.rank} receives from {sorted(self._sources)}")
        self._guard.check()
        async with self._takers[peer]:
            return await self._take(peer, single)

    async def _take(self, peer: int | None, single: bool) -> Message:
        while self._closing is None:
            # Starts behind the source that was served last, so that none is starved.
            ranks = sorted(self._sources, key=lambda rank: (rank <= self._last_source, rank))
            inboxes = [self._inbox(rank) for rank in (ranks if peer is None else [peer])]
            for inbox in filter(None, inboxes):
                if (message := inbox.take(single)) is not None:
                    self._last_source = message.source
                    return message
            if all(inbox is not None and inbox.is_exhausted() for inbox in inboxes):
                endings = [inbox.ending for inbox in inboxes if inbox and inbox.ending]
                # A loss outranks a normal end.
                raise min(endings, key=lambda ending: isinstance(ending(), StreamEndedError))()
            await self._changed.wait()
        raise StreamEndedError("the relay is closed")

    def _inbox(self, peer: int) -> Inbox | None:
        inboxes = self._inboxes.get(peer)
        if not inboxes:
            return None
        while len(inboxes) > 1 and inboxes[0].is_exhausted():
            inboxes.popleft()
        inboxes[0].subscribe(self.settings.prefetch)
        return inboxes[0]

    def _new_link(
        self, peer: Peer, pipe: SocketPipe, lanes: tuple[Lane, Lane] | None, openers: list[Opener]
    ) -> Link:
        settings = self.settings
        options = LinkOptions(
            f"Rank {self.rank}",
            settings.timeout,
            settings.peer_timeout,
            settings.spin,
            settings.prefetch,
            settings.max_message_bytes,
        )
        return Link(
            peer,
            pipe,
            lanes,
            openers,
            options,
            self._memory,
            self._arrays,
            self._changed,
            self._on_opened,
        )

    def _on_met(self, admission: Admission, link: Link | None) -> None:
        peer = admission.peer.id
        (self._destinations.add if admission.sends else self._destinations.discard)(peer)
        (self._sources.add if admission.receives else self._sources.discard)(peer)
        if link is not None:
            if self._nonces.get(peer) == admission.card.nonce:
                link.receiver.keys.inherit(self._links[peer].receiver.keys)
            self._links[peer], self._nonces[peer] = link, admission.card.nonce
            kept = [inbox for inbox in self._inboxes.get(peer, ()) if not inbox.is_exhausted()]
            self._inboxes[peer] = deque([*kept, link.inbox])
        self._changed.fire()

    def _on_opened(self, link: Link, stream: NamedStream) -> None:
        if self._server is not None:
            self._server.offer(link, stream)

    def _conceal(self, slab: Slab) -> None:
        def ask_peers() -> None:
            for link in self._links.values():
                for channel in link.channels:
                    channel.conceal(slab)

        if slab.exposed and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(ask_peers)
