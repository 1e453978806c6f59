"""A client of a pool of servers."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias, Unpack, cast

from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.message import Message, Payload
from tensor_relay.service.client.attempt import Source
from tensor_relay.service.client.call import (
    CallOptions,
    Calls,
    ClientCall,
    ClientInterceptor,
    RunningCall,
)
from tensor_relay.service.client.member import Health
from tensor_relay.service.client.pool import Addresses, Attempts, Pool, parse_addresses
from tensor_relay.service.client.replies import Replies
from tensor_relay.service.links import Held, Links
from tensor_relay.service.messages import pack
from tensor_relay.service.settings import Options, Settings
from tensor_relay.service.status import Outcome, Status, StatusError
from tensor_relay.service.writer import Writer
from tensor_relay.values import is_tensor

Request: TypeAlias = "Payload | Iterable[Payload] | AsyncIterable[Payload] | None"

_CLOSED = Outcome(Status.CANCELLED, "the client was closed")


class ClientStats(NamedTuple):
    open_calls: int
    # The calls that have ended, by status.
    ended: dict[Status, int]
    servers: dict[str, Health]
    held: Held


def is_many(request: object) -> bool:
    """Whether it is a stream of requests, and not one."""
    if isinstance(request, Mapping | str | bytes | None) or is_tensor(request):
        return False
    return isinstance(request, Iterable | AsyncIterable)


class Client:
    """It connects on first use, and from then on belongs to that event loop.

    It takes a string with commas, a list, or an async iterable of lists. Names are resolved
    again every 5 s, and sooner while no server is ready. Redials back off from 20 ms to 2 s. The
    first calls wait for the first dials, for up to 500 ms after one server is ready.

    A request is one message, or an iterable or async iterable of them, which is not touched
    until a handler has the call. If it raises, the call hangs up and raises that. Any other
    failure is a `StatusError`, with `status`, `message`, `trailers` and `server`. Leave a
    request's tensors unchanged until the call has ended.

    A call takes these keywords:

    - `timeout`: none by default. A call that a handler makes also keeps to that handler's
      deadline.
    - `headers`: strings, whose names cannot start with `:`. A handler's calls inherit
      `traceparent` and `tracestate`.
    - `affinity`: a key that chooses the server, in place of the fewest open calls.
    - `wait_for_ready`: waits for a server. Otherwise, if none is ready, each address is dialled
      once more, and then the call is `UNAVAILABLE`.

    `interceptors` come outermost first, and may change the call's `route`, `headers`,
    `deadline`, `affinity` and `wait_for_ready`.
    """

    def __init__(
        self,
        addresses: Addresses,
        *,
        interceptors: Sequence[ClientInterceptor] = (),
        **options: Unpack[Options],
    ) -> None:
        self._settings = Settings(**options)
        self._addresses = (
            addresses if isinstance(addresses, AsyncIterable) else parse_addresses(addresses)
        )
        if self._addresses == []:
            raise ValueError("a client needs an address")
        self._interceptors = list(interceptors)
        self._calls: Calls | None = None
        self._closed = False
        self._closing: asyncio.Task[None] | None = None

    async def call(
        self, route: str, request: Request = None, **options: Unpack[CallOptions]
    ) -> Message:
        """The only reply to a request, or to an iterable of them. Raises `StatusError`."""
        return await self.stream(route, request, **options).single()

    def stream(
        self, route: str, request: Request = None, **options: Unpack[CallOptions]
    ) -> Replies:
        """The replies to a request, or to an iterable of them."""
        calls = self._connect()
        call = ClientCall.new(route, **options)
        return Replies(RunningCall(calls, call, source_of(calls.links.arrays, request)))

    async def health(self) -> dict[str, Health]:
        """What each address says, after dialling those that have no link."""
        pool, attempts = self._connect().pool, Attempts()
        while not pool.has_tried_all(attempts):
            await pool.changed.wait()
        return pool.health()

    def stats(self) -> ClientStats:
        calls = self._calls
        if calls is None:
            return ClientStats(0, {}, {}, Held())
        return ClientStats(
            len(calls.open), dict(calls.ended), calls.pool.health(), calls.links.held()
        )

    async def close(self) -> None:
        """Cancels the calls that are open, and frees the links."""
        if self._calls is not None and not self._closed:
            calls = self._connect()
            calls.closed = True
            for call in list(calls.open):
                call.fail(_CLOSED)
            calls.pool.close()
            self._closing = asyncio.create_task(calls.links.close())
        self._closed = True
        if self._closing is not None and not self._closing.done():
            await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _connect(self) -> Calls:
        if self._closed:
            raise StatusError(Status.UNAVAILABLE, "the client is closed")
        loop = asyncio._get_running_loop()
        if loop is None or (self._calls is not None and self._calls.links.loop is not loop):
            raise RuntimeError(
                "a Client belongs to the event loop that first used it: "
                "on another thread, or without a loop, use a BlockingClient"
            )
        if self._calls is None:
            links = Links(self._settings, serves=False)
            self._calls = Calls(links, Pool(self._addresses, links), self._interceptors)
        return self._calls


def source_of(arrays: Arrays, request: Request) -> Source:
    if is_many(request):
        return partial(_feed, arrays, request)
    return pack(arrays, cast("Payload | None", request))


async def _feed(arrays: Arrays, requests: Any, writer: Writer) -> None:  # noqa: ANN401
    try:
        if isinstance(requests, AsyncIterable):
            async for request in requests:
                if not await writer.write(pack(arrays, request)):
                    break
        else:
            for request in requests:
                if not await writer.write(pack(arrays, request)):
                    break
    finally:
        if isinstance(requests, AsyncGenerator):
            await requests.aclose()
        elif isinstance(requests, Generator):
            requests.close()
