"""sglang-omni's relay interface, on a server for the puts and a client for each sender."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from typing import Any

import torch

from tensor_relay.errors import (
    MismatchError,
    PeerLostError,
    RejectedError,
    RelayClosedError,
    RelayError,
    RelayTimeoutError,
)
from tensor_relay.message import Message
from tensor_relay.service.call import Call
from tensor_relay.service.client.client import Client
from tensor_relay.service.server.server import Server
from tensor_relay.service.status import Status, StatusError
from tensor_relay.sglang_omni.puts import PutOperation, Puts

_ROUTE = "get"
_ADDRESS = "tensor_relay"
_ANY_SIZE = 1 << 48


class GetOperation:
    """The bytes move while it is awaited. The destination is written only if all have come."""

    def __init__(
        self, metadata: Mapping[str, Any], fetch: Callable[[float], Awaitable[None]]
    ) -> None:
        self.metadata = metadata
        self._fetch: Callable[[float], Awaitable[None]] | None = fetch

    async def wait_for_completion(self, timeout: float = 30.0) -> None:
        """After a failure, this tries again."""
        if self._fetch is not None:
            await self._fetch(timeout)
            self._fetch = None


class OmniRelay:
    """Moves host tensors between the stages of one host. It belongs to their event loop.

    It holds up to `credits * slot_size_mb` for each receiver. `timeout` is how long a put waits
    for room there, and how long it is kept after `cleanup`.
    """

    def __init__(
        self,
        engine_id: str,
        slot_size_mb: int = 512,
        credits: int = 2,
        device: str = "cpu",
        timeout: float = 30.0,
    ) -> None:
        if device != "cpu":
            raise ValueError(f"this relay is for host memory, not for {device}")
        self.engine_id = engine_id
        self.device = device
        self._puts = Puts((credits * slot_size_mb) << 20, timeout)
        self._server = Server("127.0.0.1:0", device="cpu", max_message_bytes=1 << 20)
        self._server.route(_ROUTE, max_calls=16_384)(self._answer)
        self._binding = asyncio.Lock()
        self._clients: dict[str, Client] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._closed = False

    async def put_async(
        self,
        tensor: torch.Tensor,
        request_id: str | None = None,
        dst_rank: int | None = None,
        receiver_id: str | None = None,
    ) -> PutOperation:
        """Holds a copy of the tensor, for whoever is given the operation's `metadata`."""
        async with self._binding:
            self._check_open()
            if not self._server.port:
                await self._server.bind()
                self._server.set_ready()
        sender = {"engine_id": self.engine_id, _ADDRESS: f"127.0.0.1:{self._server.port}"}
        return await self._puts.add(tensor, request_id or "", receiver_id, sender)

    async def get_async(
        self, metadata: Mapping[str, Any], dest_tensor: torch.Tensor, request_id: str | None = None
    ) -> GetOperation:
        """Fills the start of a contiguous tensor with the bytes of a put."""
        self._check_open()
        if _ADDRESS not in metadata:
            raise MismatchError(
                f"{metadata.get('engine_id')} has put this with another relay: "
                "every stage needs tensor_relay.sglang_omni.install(), which use_relay() arranges"
            )
        size = metadata["transfer_info"]["size"]
        if not dest_tensor.is_contiguous() or dest_tensor.nbytes < size:
            raise MismatchError(f"the destination must be contiguous, with at least {size} bytes")
        destination = dest_tensor.detach().view(-1).view(torch.uint8)[:size]
        return GetOperation(metadata, partial(self._fetch, metadata, destination))

    def cleanup(self, request_id: str) -> None:
        """Drops the request's puts, unless they are taken within the timeout.

        Not at once: a stage also calls this after each read, a receiver still reads an aborted
        request, and a read that fails stops the stage that sent it.
        """
        self._puts.expire(request_id)

    def close(self) -> None:
        """Fails the operations that are open. Its links end on later turns of the event loop."""
        if self._closed:
            return
        self._closed = True
        self._puts.close()
        if asyncio._get_running_loop() is not None:
            self._finish(self._server.drain(0))
            while self._clients:
                self._finish(self._clients.popitem()[1].close())

    async def aclose(self) -> None:
        """As `close`, and waits until the links have ended."""
        self.close()
        await asyncio.gather(*self._closing)

    def held_bytes(self) -> int:
        """Of the puts that have not ended."""
        return sum(put.nbytes for put in self._puts.by_key.values())

    async def _answer(self, request: Message, _: Call) -> torch.Tensor:
        put = self._puts.by_key.get(request["key"])
        if put is None or put.data is None:
            raise StatusError(Status.NOT_FOUND, "the put has ended")
        return put.data

    async def _fetch(
        self, metadata: Mapping[str, Any], destination: torch.Tensor, timeout: float
    ) -> None:
        self._check_open()
        client, request = (
            self._client(metadata[_ADDRESS]),
            {"key": metadata["transfer_info"]["key"]},
        )
        try:
            data = (await client.call(_ROUTE, request, timeout=timeout)).tensor
        except StatusError as error:
            self._drop_lost_clients()
            raise self._failure(metadata["engine_id"], error) from error
        if data.shape != destination.shape:
            raise MismatchError(f"the put has {data.nbytes} bytes, not {destination.nbytes}")
        destination.copy_(data)

    def _failure(self, sender: str, error: StatusError) -> RelayError:
        text = f"a get from {sender} failed: {error.message}"
        if self._closed:
            return RelayClosedError("the relay was closed")
        if error.status is Status.DEADLINE_EXCEEDED:
            return RelayTimeoutError(text)
        if error.status is Status.UNAVAILABLE:
            return PeerLostError(text)
        return RejectedError(text, error.status is Status.RESOURCE_EXHAUSTED)

    def _client(self, address: str) -> Client:
        if address not in self._clients:
            self._drop_lost_clients()
            self._clients[address] = Client(address, device="cpu", max_message_bytes=_ANY_SIZE)
        return self._clients[address]

    def _drop_lost_clients(self) -> None:
        """A sender that starts again has another port, so its old one is not dialled for ever."""
        for address, client in list(self._clients.items()):
            stats = client.stats()
            if not stats.open_calls and not any(each.ready for each in stats.servers.values()):
                self._finish(self._clients.pop(address).close())

    def _finish(self, closing: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    def _check_open(self) -> None:
        if self._closed:
            raise RelayClosedError("the relay is closed")
