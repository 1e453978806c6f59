"""One address of a client's pool: its link, and its redials."""

import asyncio
import contextlib
import random
from collections.abc import Callable
from typing import NamedTuple

from tensor_relay.engine import net
from tensor_relay.engine.handshake import authenticate
from tensor_relay.engine.handshake.authenticate import DeclinedError, Greeting
from tensor_relay.engine.link import Link
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.waiting import Signal
from tensor_relay.engine.wire import Farewell, Frame, Kind, Reader, Reason
from tensor_relay.errors import RelayError, check
from tensor_relay.service.links import CLOSED, Links, agree_on_transport
from tensor_relay.service.protocol import State

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 2.0


class Health(NamedTuple):
    ready: bool
    # Its id, while there is a link.
    server: str | None
    # Why it is not ready.
    problem: str
    open_calls: int


class ServerLink:
    """A link, and what its server last said."""

    def __init__(self, link: Link, on_change: Callable[[], None]) -> None:
        self.link = link
        self.state: State | None = None
        # Names the time since the last STATE, in which a call tries this server at most once.
        self.period = object()
        self.changed = Signal()
        self._on_change = on_change
        self._retired = False
        self._calls = 0
        link.handle(Frame.STATE, self._on_state)

    def open_calls(self) -> int:
        return len(self.link.streams.by_name)

    def is_ready(self) -> bool:
        return self.state is State.SERVING and self.link.down is None

    def open(self, attributes: dict[str, str]) -> NamedStream:
        self._calls += 1
        return self.link.streams.claim(str(self._calls), attributes)

    def retire(self) -> None:
        """Takes no more calls, and lets those that are open go on."""
        self._retired = True
        self.leave_if_done()

    def leave_if_done(self) -> None:
        if self._retired and not self.open_calls():
            self.link.leave(Farewell.DRAINED, CLOSED)

    def _on_state(self, _: int, frame: Reader) -> None:
        check(self.state is not State.DRAINING, "STATE follows a drain")
        self.state, self.period = State(frame.code(len(State))), object()
        self.changed.fire()
        self._on_change()


class Member:
    def __init__(
        self,
        address: str,
        endpoint: net.Endpoint,
        name: str,
        links: Links,
        on_change: Callable[[], None],
    ) -> None:
        """`name` is the host as it was given, which the server's certificate must have."""
        self.address = address
        self.server: ServerLink | None = None
        self.failed_dials = 0
        self._problem = "it has not answered yet"
        self._endpoint = endpoint
        self._name = name
        self._links = links
        self._on_change = on_change
        self._hurried = asyncio.Event()
        self._task = links.spawn(self._keep_linked())

    def has_answered(self) -> bool:
        """Whether a live server has said if it is ready."""
        server = self.server
        alive = server is not None and server.link.down is None
        return alive and server is not None and server.state in (State.NOT_READY, State.SERVING)

    def hurry(self) -> None:
        """Cuts its back-off short."""
        self._hurried.set()

    def health(self) -> Health:
        server = self.server
        if server is None or not self.has_answered():
            return Health(False, None, self._problem, 0)
        ready = server.is_ready()
        problem = "" if ready else "it is not ready"
        return Health(ready, server.link.peer.name, problem, server.open_calls())

    def close(self) -> None:
        self._task.cancel()

    async def _keep_linked(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            try:
                async with asyncio.timeout(self._links.settings.connect_timeout) as limit:
                    await self._use(await self._dial(), limit)
                pause = _FIRST_PAUSE
            except (OSError, RelayError, DeclinedError) as error:
                self._problem = _describe(error)
                self.failed_dials += 1
                self._hurried.clear()
            self._on_change()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause * random.uniform(0.8, 1.0)):
                    await self._hurried.wait()
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def _dial(self) -> Link:
        def admit(greeting: Greeting) -> Greeting:
            check(greeting.peer.fields.get("service") == "server", "it is not a server")
            agree_on_transport(greeting)
            return greeting

        def refuse(_: Link, stream: NamedStream) -> None:
            stream.reset(Reason(Kind.REJECTED, "a client takes no calls"), CLOSED)

        links = self._links
        with contextlib.ExitStack() as unless_linked:
            connection = unless_linked.enter_context(await net.dial(self._endpoint))
            conversation = await links.converse(connection, self._name)
            secret = links.settings.secret
            greeting = await authenticate.dial(conversation, links.hello(), secret, admit)
            link = await links.open(greeting, refuse)
            unless_linked.pop_all()
        return link

    async def _use(self, link: Link, limit: asyncio.Timeout) -> None:
        """Returns when the server is gone or draining. It raises if that was so from the start."""
        server = self.server = ServerLink(link, self._on_change)
        watcher = asyncio.create_task(link.went_down.wait())
        watcher.add_done_callback(lambda _: server.changed.fire())
        answered = False
        try:
            while link.down is None and server.state is not State.DRAINING:
                if server.state is not None and not answered:
                    answered = True
                    limit.reschedule(None)
                    self._hurried.clear()
                await server.changed.wait()
        finally:
            self.server = None
            self._problem = str(link.down()) if link.down else "it is draining"
            watcher.cancel()
            server.retire()
        if not answered:
            raise RelayError(self._problem)


def _describe(error: Exception) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "connection refused"
    return str(error) or "it has not answered in time"
