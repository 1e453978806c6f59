"""A server: its routes, its readiness and its drain."""

import asyncio
import contextvars
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar, Unpack

from tensor_relay.engine import net, wire
from tensor_relay.engine.handshake.authenticate import Greeting
from tensor_relay.engine.link import Link
from tensor_relay.engine.stream.named import NamedStream
from tensor_relay.engine.wire import Frame, Kind, Reason
from tensor_relay.service.links import CLOSED, Held, Links
from tensor_relay.service.protocol import Opening, State
from tensor_relay.service.server.listener import Listener, listen
from tensor_relay.service.server.route import Route, RouteStats
from tensor_relay.service.server.served import Calls, ServedCall, ServerInterceptor, answer
from tensor_relay.service.settings import Options, Settings, parse_address
from tensor_relay.service.status import Outcome, Status, StatusError
from tensor_relay.service.threads import Threads

# How long a drain waits for handlers whose calls have ended.
_UNWIND_LIMIT = 1.0
_REFUSALS = {
    State.NOT_READY: Reason(Kind.CLOSED, "it is not ready"),
    State.DRAINING: Reason(Kind.CLOSED, "it is draining"),
}
_CUT_SHORT = Outcome(Status.UNAVAILABLE, "the server has shut down before the call could finish")
_Handler = TypeVar("_Handler", bound=Callable[..., Any])


class ServerStats(NamedTuple):
    routes: dict[str, RouteStats]
    # The calls that named no known route, by status.
    unrouted: dict[Status, int]
    clients: int
    held: Held


class Server:
    """It belongs to the event loop that binds it. Any thread may call `set_ready`.

    A client's pools and staging are made on first use, and freed within 5 s of disuse. At most
    2,048 callers may be waiting to prove themselves. Port 0 takes a free one, which `port`
    gives. `async with` binds and is ready, and drains at the end.

    `interceptors` come outermost first, and run on the event loop once the call has its slot.
    Their `proceed()` runs the whole call once, and raises what ended it.
    """

    def __init__(
        self,
        address: str,
        *,
        interceptors: Sequence[ServerInterceptor] = (),
        drain_timeout: float = 25.0,
        trusted_network: bool | None = None,
        **options: Unpack[Options],
    ) -> None:
        if not drain_timeout >= 0:
            raise ValueError("drain_timeout must not be negative")
        if trusted_network is None:
            trusted_network = os.environ.get("TENSOR_RELAY_TRUSTED_NETWORK") == "1"
        if not isinstance(trusted_network, bool):
            raise ValueError("trusted_network must be True or False")
        self._settings = settings = Settings(**options)
        self.id = settings.id
        self.host, self.port = parse_address(address, lowest_port=0)
        self._allows_other_hosts = trusted_network or bool(settings.secret or settings.tls)
        self._interceptors = list(interceptors)
        self._drain_timeout = drain_timeout
        self._routes: dict[str, Route] = {}
        self._unrouted: Counter[Status] = Counter()
        self._state = State.NOT_READY
        self._was_bound = False
        self._calls: Calls | None = None
        self._listener: Listener | None = None
        self._draining: asyncio.Task[None] | None = None
        self._drain_begun = asyncio.Event()

    def route(
        self,
        name: str,
        *,
        max_calls: int | None = None,
        queue: int = 1024,
        stream_requests: bool = False,
        batch_size: int | None = None,
        batch_delay: float = 0.002,
    ) -> Callable[[_Handler], _Handler]:
        """Decorates `handler(request, call)`, or with `batch_size` `function(requests)`.

        A reply is a dict, a `Message` or a tensor, and `None` is an empty one. A handler on a
        thread has the server's GPU current, and keeps its slot until it returns.

        A generator runs at the client's pace, and may reuse its buffer. A message with up to 32
        KiB of host tensors is copied, so its generator can be `prefetch` messages ahead. After
        any other it goes on once that has arrived. A GPU reply is read after the work on the
        stream that is current at the `yield` or `return`.

        - `max_calls`, `queue` (4,096 on the event loop and 64 on threads; 1,024): calls that
          run, and that wait. Further ones are refused.
        - `stream_requests` (`False`): the handler gets all requests, for `async for` or, on a
          thread, `for`. Otherwise a call has exactly one.
        - `batch_size`, `batch_delay` (none; 0.002): the function takes a list of requests, and
          returns as many replies. `max_calls` is then at least two batches by default.

        Batches run one at a time, when one is full or its oldest request has waited for the
        delay. If the function raises for several requests, each is run again alone. It may also
        put an exception in the place of one reply. The next batch starts while replies are being
        sent, so each needs tensors of its own.

        What a handler raises decides the status:

        - `StatusError`, also that of a call it made: its status and message.
        - `MissingValueError`, the `KeyError` of a request: `INVALID_ARGUMENT`, with the name.
        - `MemoryError`, or PyTorch's `OutOfMemoryError`: `RESOURCE_EXHAUSTED`.
        - anything else: `UNKNOWN`, with only its type. The logger `tensor_relay` has the stack.
        """
        if not isinstance(name, str):
            raise TypeError('a route needs a name: write @server.route("name")')

        def add(handler: _Handler) -> _Handler:
            if name in self._routes:
                raise ValueError(f"there is already a route {name!r}")
            self._routes[name] = Route(
                name, handler, max_calls, queue, stream_requests, batch_size, batch_delay
            )
            return handler

        return add

    async def bind(self) -> Self:
        """Listens, and refuses calls until `set_ready(True)`."""
        if self._was_bound or self._state is State.DRAINING:
            raise RuntimeError("a server can be bound only once")
        self._was_bound = True
        try:
            self._listen(await net.resolve(self.host, self.port))
        except BaseException:
            self._was_bound = False
            raise
        return self

    def set_ready(self, ready: bool = True) -> None:
        """Says whether new calls are welcome. It does nothing once a drain has begun."""
        state = State.SERVING if ready else State.NOT_READY
        loop = self._calls.links.loop if self._calls else None
        if loop is None or asyncio._get_running_loop() is loop:
            self._enter(state)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(self._enter, state)

    async def drain(self, deadline: float | None = None) -> None:
        """Frees the port at once, gives running calls `deadline` seconds, and closes.

        Calls that are left then end with `UNAVAILABLE`, and it waits up to 1 s for those
        handlers.
        """
        if deadline is not None and not deadline >= 0:
            raise ValueError("a drain's deadline must not be negative")
        self._begin_drain(self._drain_timeout if deadline is None else deadline)
        if self._draining is not None:
            await asyncio.shield(self._draining)

    async def serve(
        self, *, ready: bool = True, on_bound: Callable[[], object] | None = None
    ) -> None:
        """As `run`, on the caller's event loop."""
        loop = asyncio.get_running_loop()
        if not self._was_bound:
            await self.bind()
        on_main_thread = threading.current_thread() is threading.main_thread()
        signals = [signal.SIGTERM, signal.SIGINT] if on_main_thread else []
        for number in signals:
            loop.add_signal_handler(number, self._on_signal, number)
        try:
            if ready:
                self.set_ready(True)
            if on_bound is not None:
                on_bound()
            await self._drain_begun.wait()
            if self._draining is not None:
                await asyncio.shield(self._draining)
        except BaseException:
            await self.drain(0)
            raise
        finally:
            for number in signals:
                loop.remove_signal_handler(number)

    def run(self, *, ready: bool = True, on_bound: Callable[[], object] | None = None) -> None:
        """Binds, says that it is ready, and returns once SIGTERM or SIGINT has drained it.

        It calls `on_bound` once it is bound. SIGINT during a drain cuts it short.
        """
        asyncio.run(self.serve(ready=ready, on_bound=on_bound))

    def stats(self) -> ServerStats:
        """For each route `running`, `queued` and `ended` by status; `clients`; and `held`.

        `held` is all zero a few seconds after the last call.
        """
        links = self._calls.links if self._calls else None
        return ServerStats(
            {name: route.stats() for name, route in self._routes.items()},
            dict(self._unrouted),
            links.count() if links else 0,
            links.held() if links else Held(),
        )

    async def __aenter__(self) -> Self:
        """Binds, and says that it is ready."""
        await self.bind()
        self.set_ready(True)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.drain(None if kind is None else 0)

    def _listen(self, endpoints: list[net.Endpoint]) -> None:
        if self._state is State.DRAINING:
            raise RuntimeError("the server was drained before it was bound")
        for endpoint in endpoints:
            if not self._allows_other_hosts and not net.is_loopback(endpoint.host):
                raise ValueError(
                    f"{endpoint.host} is off loopback, so whoever can reach this host could call: "
                    "set a secret in TENSOR_RELAY_SECRET or secret=, use TLS, or declare the "
                    "network trusted with trusted_network=True or TENSOR_RELAY_TRUSTED_NETWORK=1"
                )
        sockets = listen(endpoints)
        try:
            links = Links(self._settings, serves=True)
        except BaseException:
            for each in sockets:
                each.close()
            raise
        context = contextvars.copy_context()
        self._calls = Calls(links, Threads(links.memory), self._interceptors, context)
        self._listener = Listener(sockets, links, self._open_link)
        self.port = self._listener.port

    async def _open_link(self, greeting: Greeting) -> None:
        assert self._calls is not None
        self._tell_state(await self._calls.links.open(greeting, self._on_opened))

    def _enter(self, state: State) -> None:
        if self._state in (state, State.DRAINING):
            return
        self._state = state
        for link in self._calls.links.pools if self._calls else ():
            self._tell_state(link)

    def _tell_state(self, link: Link) -> None:
        link.connection.send(wire.frame(Frame.STATE, bytes([self._state])))

    def _on_opened(self, link: Link, stream: NamedStream) -> None:
        assert self._calls is not None and stream.attributes is not None
        route = self._routes.get(stream.attributes.get(":route", ""))
        ended = route.ended if route else self._unrouted
        if self._state is not State.SERVING:
            ended[Status.UNAVAILABLE] += 1
            stream.reset(_REFUSALS[self._state], CLOSED)
            return
        try:
            opening = Opening.read(stream.attributes)
            if route is None:
                name = wire.printable(opening.route)
                raise StatusError(Status.UNIMPLEMENTED, f"there is no route '{name}'")
        except StatusError as error:
            ended[error.status] += 1
            answer(stream, Outcome(error.status, error.message), {})
        else:
            ServedCall(self._calls, link, stream, route, opening).admit()

    def _on_signal(self, number: int) -> None:
        # Ctrl-C during a drain ends it.
        impatient = number == signal.SIGINT and self._state is State.DRAINING
        self._begin_drain(0 if impatient else self._drain_timeout)

    def _begin_drain(self, deadline: float) -> None:
        """A later drain can only bring the deadline forward."""
        self._enter(State.DRAINING)
        self._drain_begun.set()
        calls = self._calls
        if calls is None or self._listener is None:
            return
        if self._draining is None:
            self._listener.close()
            for call in list(calls.open):
                call.refuse(_REFUSALS[State.DRAINING])
            self._draining = calls.links.loop.create_task(self._finish_drain(calls))
        timer = calls.links.loop.call_later(deadline, self._cut_short, calls)
        self._draining.add_done_callback(lambda _: timer.cancel())

    @staticmethod
    def _cut_short(calls: Calls) -> None:
        for call in list(calls.open):
            call.end(_CUT_SHORT)

    async def _finish_drain(self, calls: Calls) -> None:
        while calls.open:
            await calls.changed.wait()
        closing = asyncio.create_task(calls.links.close())
        batches = [r.batcher.running for r in self._routes.values() if r.batcher]
        running = [*calls.handlers, *filter(None, batches)]
        if running:
            await asyncio.wait(running, timeout=_UNWIND_LIMIT)
        calls.threads.close()
        for task in running:
            task.cancel()
        await closing
