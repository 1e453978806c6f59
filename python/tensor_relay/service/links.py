"""The links of one server or client, from a proven connection until their memory is freed."""

import asyncio
import contextlib
import contextvars
import logging
import math
import os
import socket
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from tensor_relay.channel import load_library
from tensor_relay.channel.private_providers import private_providers
from tensor_relay.engine.handshake.authenticate import Greeting, Hello
from tensor_relay.engine.handshake.conversation import Conversation
from tensor_relay.engine.handshake.negotiate import negotiate
from tensor_relay.engine.handshake.trial import Trial, UnavailableError
from tensor_relay.engine.link import Link, LinkOptions
from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.engine.memory.link_pools import LinkPools
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab
from tensor_relay.engine.peer import Peer, Role
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.tls import TlsConversation
from tensor_relay.engine.waiting import Signal
from tensor_relay.engine.wire import Farewell, Kind, Reason
from tensor_relay.errors import MismatchError, NativeError, closed
from tensor_relay.service.settings import Settings

_LET_GO_LIMIT = 5.0
_LET_GO_LIMIT_AT_CLOSE = 1.0
_NO_DEFAULT_STREAM = Reason(Kind.REJECTED, "a link of a service carries only calls")
# The `source` of a request and of a reply, which no rank has.
FROM_CLIENT, FROM_SERVER = -2, -3
CLOSED = closed("the link was closed")


class Held(NamedTuple):
    """What the engine holds at one moment. All of it is zero a few seconds after the last call."""

    streams: int = 0
    outgoing: int = 0
    incoming: int = 0
    pool_bytes: int = 0


class _Trial(Trial):
    wants_lanes = False


def agree_on_transport(greeting: Greeting) -> str:
    ours, theirs = greeting.own.transport, greeting.peer.transport
    if "auto" not in (ours, theirs) and ours != theirs:
        raise MismatchError(
            f"{greeting.own.name} asks for transport {ours}, but {greeting.peer.name} for {theirs}"
        )
    return theirs if ours == "auto" else ours


class Links:
    def __init__(self, settings: Settings, serves: bool) -> None:
        self.settings = settings
        self.loop = asyncio.get_running_loop()
        load_library(settings.transport)
        self.memory = Memory(
            settings.arrays,
            settings.device,
            settings.transport,
            settings.shared_memory_directory,
            lambda: int(os.environ.get("LOCAL_RANK", 0)),
            lambda _: None,
        )
        self.arrays = Arrays(self.memory, settings.opaque_dtypes)
        self.pools: dict[Link, LinkPools] = {}
        self._serves = serves
        self._side = "server" if serves else "client"
        self._options = LinkOptions(
            own_label=f"The {self._side} {settings.id}",
            # A call may be queued for as long as its deadline allows.
            timeout=math.inf,
            peer_timeout=settings.peer_timeout,
            spin=0.0,
            prefetch=settings.prefetch,
            max_message_bytes=settings.max_message_bytes,
            loss_level=logging.DEBUG if serves else logging.INFO,
        )
        self._tasks: set[asyncio.Task[None]] = set()
        self._emptied = Signal()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs background work until `close`, apart from the context of whichever call began it."""
        task = self.loop.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def hello(self) -> Hello:
        return Hello.new(self.settings.id, self.settings.transport, {"service": self._side})

    async def converse(self, connection: socket.socket, server_name: str | None) -> Conversation:
        if self.settings.tls is None:
            return Conversation(connection)
        conversation = TlsConversation(connection, self.settings.tls, server_name)
        await conversation.secure()
        return conversation

    async def open(
        self, greeting: Greeting, on_opened: Callable[[Link, NamedStream], None]
    ) -> Link:
        """Chooses the channels. The link reads its first frame on a later turn."""
        name, transport = greeting.peer.name, agree_on_transport(greeting)
        side, role = ("client", Role.FOLLOWER) if self._serves else ("server", Role.LEADER)
        source = FROM_CLIENT if self._serves else FROM_SERVER
        peer = Peer(source, name, f"{side} {name}", greeting.epoch, role, greeting.features)
        trial = _Trial(greeting, self.memory, f"{self._side} {self.settings.id}", peer)

        def ask_peer(slab: Slab) -> None:
            for channel in link.channels:
                channel.conceal(slab)

        def conceal(slab: Slab) -> None:
            if slab.exposed and not self.loop.is_closed():
                self.loop.call_soon_threadsafe(ask_peer, slab)

        candidates = private_providers(self.memory, self.settings.peer_timeout, lambda: pools)
        try:
            openers = await negotiate(trial, transport, candidates)
        except UnavailableError as error:
            raise NativeError(f"transport {transport} does not work: {error}") from None
        pools = LinkPools(self.memory, conceal, lambda: link.channels[0].name == "shm")
        pipe = greeting.conversation.pipe()
        link = Link(
            peer, pipe, None, openers, self._options, self.memory, self.arrays, Signal(), on_opened
        )
        link.inbox.discard(_NO_DEFAULT_STREAM, CLOSED)
        self.pools[link] = pools
        self.spawn(self._free_when_down(link))
        return link

    def count(self) -> int:
        return sum(link.down is None for link in self.pools)

    def held(self) -> Held:
        streams = [stream for link in self.pools for stream in link.streams.by_name.values()]
        return Held(
            len(streams),
            sum(len(stream.outbox.queued) for stream in streams)
            + sum(len(link.sender.offers) for link in self.pools),
            sum(message.arrived for stream in streams for message in stream.inbox.admitted)
            + sum(len(link.receiver.offers) for link in self.pools),
            sum(pools.slab_bytes() for pools in self.pools.values()),
        )

    async def close(self) -> None:
        """Says BYE on every link. The caller has stopped making new ones."""
        for link in list(self.pools):
            link.leave(Farewell.DRAINED if link.is_drained() else Farewell.CUT_SHORT, CLOSED)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LET_GO_LIMIT_AT_CLOSE):
                while self.pools:
                    await self._emptied.wait()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.memory.close()

    async def _free_when_down(self, link: Link) -> None:
        try:
            await link.went_down.wait()
            # A peer that has vanished never ends its output.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LET_GO_LIMIT):
                    await link.ended.wait()
        finally:
            link.leave(Farewell.BROKEN, CLOSED, "its event loop has ended")
            link.abandon()
            self.pools.pop(link).close()
            self._emptied.fire()
