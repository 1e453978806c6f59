"""A trainer's push, step by step."""

import asyncio
import contextlib
import enum
import ipaddress
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

from tensor_relay.service.server.server import Server
from tensor_relay.service.settings import format_address
from tensor_relay.vllm.endpoint import Endpoint, RequestError
from tensor_relay.vllm.source import Source, WorkerError

# Longer than a worker tries to connect.
_JOIN_LIMIT = 20.0
_PARTING_LIMIT = 5.0
_Result = TypeVar("_Result")


class ServerState(enum.Enum):
    """In none of them does a server have a mix of old and new weights."""

    UNCHANGED = "not paused by this push, with the weights that it had"
    PAUSED = "perhaps paused, with the weights that it had"
    LOADING = "paused with either the old or the new weights, or it has exited"
    UPDATED = "updated, but not known to be resumed"
    RESUMED = "updated and resumed"


class PushError(Exception):
    """A push has failed. `servers` has the state of each, by its URL."""

    def __init__(self, problem: str, servers: dict[str, ServerState]) -> None:
        super().__init__(problem, servers)
        self.servers = servers

    def __str__(self) -> str:
        states = (f"  {url} is {state.value}" for url, state in self.servers.items())
        return "\n".join([self.args[0], *states])


def push_weights(
    weights: Mapping[str, Any],
    servers: str | Sequence[str],
    *,
    pause: Literal["abort", "wait", "keep"] = "abort",
    version: str | None = None,
    api_key: str | None = None,
    listen_on: str | None = None,
    transport: str = "auto",
    trusted_network: bool | None = None,
    timeout: float = 300.0,
) -> None:
    """Loads a `state_dict` into running vLLM servers. Leave its tensors alone until this returns.

    It blocks, so a coroutine calls it through `asyncio.to_thread`. docs/vllm.md has the rest.
    """
    if asyncio._get_running_loop() is not None:
        raise RuntimeError("push_weights blocks: call it through asyncio.to_thread")
    if pause not in ("abort", "wait", "keep"):
        raise ValueError(f"pause is abort, wait or keep, not {pause!r}")
    if not timeout > 0:
        raise ValueError("timeout must be positive")
    api_key = api_key or os.environ.get("TENSOR_RELAY_API_KEY")
    given = [servers] if isinstance(servers, str) else servers
    endpoints = [Endpoint(url, api_key, timeout) for url in given]
    urls = [each.url for each in endpoints]
    if not urls or len(set(urls)) < len(urls):
        raise ValueError("give at least one server, and each only once")
    source = Source(weights, urls)
    server = Server(
        listen_on or format_address(endpoints[0].facing_host(), 0),
        device="cpu",
        transport=transport,
        trusted_network=trusted_network,
        drain_timeout=0,
    )
    if _is_wildcard(server.host):
        raise ValueError(f"the servers cannot dial {server.host}: give an address of this host")
    source.add_routes(server)
    asyncio.run(_Push(endpoints, source, timeout).run(server, pause, version))


def _is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


class _Push:
    def __init__(self, endpoints: list[Endpoint], source: Source, timeout: float) -> None:
        self._endpoints = endpoints
        self._source = source
        self._timeout = timeout
        self._states = {each.url: ServerState.UNCHANGED for each in endpoints}
        self._workers: list[int] = []
        self._open: set[int] = set()

    async def run(self, server: Server, pause: str, version: str | None) -> None:
        # A thread for each server's request, and some for reading tensors.
        threads = ThreadPoolExecutor(len(self._endpoints) + 4)
        asyncio.get_running_loop().set_default_executor(threads)
        async with server:
            try:
                await self._deliver(format_address(server.host, server.port))
                await self._swap(pause, version)
            except (RequestError, WorkerError, TimeoutError) as error:
                raise PushError(str(error), self._states) from None
            finally:
                with contextlib.suppress(RequestError, TimeoutError):
                    await asyncio.wait_for(self._on_all(self._finish), _PARTING_LIMIT)

    async def _deliver(self, address: str) -> None:
        """The servers go on generating meanwhile."""
        self._workers = await self._on_all(self._count_workers)
        await self._on_all(lambda at: self._invite(at, address))
        try:
            await self._source.reached("connected", self._workers, min(self._timeout, _JOIN_LIMIT))
        except TimeoutError as error:
            hint = f"they must reach {address}, and have the same TENSOR_RELAY_SECRET"
            raise TimeoutError(f"{error}: {hint}") from None
        await self._source.reached("received", self._workers, self._timeout)
        await self._on_all(self._start)
        await self._step("check", "checked")

    async def _swap(self, pause: str, version: str | None) -> None:
        self._enter(ServerState.PAUSED)
        await self._on_all(lambda at: self._post(at, f"/pause?mode={pause}&clear_cache=true"))
        self._enter(ServerState.LOADING)
        await self._step("load", "loaded")
        self._enter(ServerState.UPDATED)
        await self._on_all(lambda at: self._finish(at, version))
        await self._on_all(self._resume)

    async def _count_workers(self, at: int) -> int:
        endpoint = self._endpoints[at]
        reply = await endpoint.request("GET", "/get_world_size")
        count = reply.get("world_size") if isinstance(reply, dict) else None
        if not isinstance(count, int) or count < 1:
            raise RequestError(f"{endpoint.url}: its reply has no usable world_size")
        return count

    async def _invite(self, at: int, address: str) -> None:
        info = {"address": address, "push": self._source.push, "server": at}
        try:
            await self._post(at, "/init_weight_transfer_engine", {"init_info": info})
        except RequestError as error:
            hint = """it needs --weight-transfer-config '{"backend":"tensor_relay"}'"""
            raise RequestError(f"{error} ({hint})") from None

    async def _start(self, at: int) -> None:
        if at in self._source.left_open:
            # Its pusher has gone, or the workers would not have taken this push.
            await self._post(at, "/finish_weight_update")
        await self._post(at, "/start_weight_update")
        self._open.add(at)

    async def _step(self, step: str, done: str) -> None:
        body = {"update_info": {"push": self._source.push, "step": step}}
        try:
            await self._on_all(lambda at: self._post(at, "/update_weights", body))
        except RequestError:
            await self._source.reached(done, [], 0)  # A worker's own words say more.
            raise
        await self._source.reached(done, self._workers, self._timeout)

    async def _finish(self, at: int, version: str | None = None) -> None:
        if at in self._open:
            self._open.remove(at)
            body = None if version is None else {"weight_version": version}
            await self._post(at, "/finish_weight_update", body)

    async def _resume(self, at: int) -> None:
        await self._post(at, "/resume")
        self._states[self._endpoints[at].url] = ServerState.RESUMED

    async def _post(self, at: int, path: str, body: object = None) -> None:
        await self._endpoints[at].request("POST", path, body)

    def _enter(self, state: ServerState) -> None:
        self._states = dict.fromkeys(self._states, state)

    async def _on_all(self, step: Callable[[int], Awaitable[_Result]]) -> list[_Result]:
        """Every server gets to answer, since its reply tells its state."""
        steps = [asyncio.ensure_future(step(at)) for at in range(len(self._endpoints))]
        await asyncio.gather(*steps, return_exceptions=True)
        return [each.result() for each in steps]
