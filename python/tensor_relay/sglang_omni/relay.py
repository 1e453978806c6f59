"""sglang-omni's relay interface, on a link between each sender and each of its receivers.

The interface has no addresses, so a receiver's first get calls the sender, and invites it to a
link. From then on a put goes straight to the receiver, which copies it into the get's destination.
The sender makes no copy, which matters on a shared GPU: its processes take turns in time slices.
"""

import asyncio
import math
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
from tensor_relay.sglang_omni.links import PEER_TIMEOUT, Inlet, Invitation, Outlet
from tensor_relay.sglang_omni.puts import PutOperation, Puts
from tensor_relay.sglang_omni.tensors import Copier, flat_bytes

_ROUTE = "get"
_ADDRESS = "tensor_relay"
# How long a put waits for its receiver before it keeps a copy: this, and its bytes at this rate.
_PUSH_PATIENCE = 0.1
_SLOW_BYTES_PER_SECOND = 256 << 20


class GetOperation:
    """It writes the destination while it is awaited, and only once all bytes have come."""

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
    """Moves tensors on `device` between the stages of one host. It belongs to their event loop.

    Each receiver's open puts may take `credits * slot_size_mb`, in its memory or in the sender's.
    `timeout` is how long a put waits for room there, and how long it is kept after `cleanup`.
    """

    def __init__(
        self,
        engine_id: str,
        slot_size_mb: int = 512,
        credits: int = 2,
        device: str = "cpu",
        timeout: float = 30.0,
    ) -> None:
        if torch.device(device).type not in ("cpu", "cuda"):
            raise ValueError(f"this relay is for the host or a CUDA device, not for {device}")
        self.engine_id = engine_id
        self.device = device
        self._timeout = timeout
        self._copier = Copier()
        self._puts = Puts((credits * slot_size_mb) << 20, timeout)
        self._server = Server(
            "127.0.0.1:0", device="cpu", max_message_bytes=1 << 20, peer_timeout=PEER_TIMEOUT
        )
        self._server.route(_ROUTE, max_calls=16_384)(self._answer)
        self._binding = asyncio.Lock()
        self._clients: dict[str, Client] = {}
        self._outlets: dict[Invitation, Outlet] = {}
        # By `receiver_id`, the link of the last get, for as long as it takes pushes promptly.
        self._receivers: dict[str, Outlet] = {}
        self._inlets: dict[str, Inlet] = {}
        self._landed: dict[str, torch.Tensor] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._closed = self._ending_links = False

    async def put_async(
        self,
        tensor: torch.Tensor,
        request_id: str | None = None,
        dst_rank: int | None = None,
        receiver_id: str | None = None,
    ) -> PutOperation:
        """The tensor may be reused once this returns, on a GPU by the current stream.

        It is for `receiver_id`, or without one for whoever is given the operation's `metadata`.
        """
        async with self._binding:
            self._check_open()
            if not self._server.port:
                await self._server.bind()
                self._server.set_ready()
        sender = {"engine_id": self.engine_id, _ADDRESS: f"127.0.0.1:{self._server.port}"}
        put = await self._puts.add(tensor.nbytes, request_id or "", receiver_id, sender)
        try:
            data = flat_bytes(tensor, self.device)
            if not await self._push_at_once(put, data) and put.key in self._puts.by_key:
                put.data = data.clone()
                if data.is_cuda:
                    put.written = torch.cuda.current_stream(data.device).record_event()
            self._check_open()
        except BaseException as error:
            put.mark_receiver_failed(error)
            raise
        return put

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
        stream = torch.cuda.current_stream(destination.device) if destination.is_cuda else None
        return GetOperation(metadata, partial(self._get, metadata, destination, stream))

    def cleanup(self, request_id: str) -> None:
        """Drops the request's puts, unless they are taken within the timeout.

        Not at once: a stage also calls this after each read, a receiver still reads an aborted
        request, and a read that fails stops the stage that sent it.
        """
        self._puts.expire(request_id)

    def close(self) -> None:
        """Fails the operations that are open. Its links end on later turns of the event loop.

        Outside that loop, it leaves them to `aclose`.
        """
        self._closed = True
        self._puts.close()
        if not self._ending_links and asyncio._get_running_loop() is not None:
            self._ending_links = True
            self._finish(self._server.drain(0))
            while self._clients:
                self._finish(self._clients.popitem()[1].close())
            for end in [*self._outlets.values(), *self._inlets.values()]:
                end.task.cancel()
        self._landed.clear()

    async def aclose(self) -> None:
        """As `close`, and waits until the links have ended."""
        self.close()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def held_bytes(self) -> int:
        """Of the puts that have not ended, and of what has arrived and has not been taken."""
        sent = sum(put.nbytes for put in self._puts.by_key.values())
        return sent + sum(data.nbytes for data in self._landed.values())

    async def _push_at_once(self, put: PutOperation, data: torch.Tensor) -> bool:
        if put.receiver is None or (outlet := self._receivers.get(put.receiver)) is None:
            return False
        put.outlets.add(outlet)
        try:
            await outlet.push(put.key, data, _PUSH_PATIENCE + put.nbytes / _SLOW_BYTES_PER_SECOND)
        except RelayError:
            self._receivers.pop(put.receiver, None)
            return False
        return True

    async def _answer(self, request: Message, _: Call) -> None:
        """Returns once the put is in the caller's memory."""
        key, invitation = request["key"], Invitation(request["port"], request["secret"])
        self._open_put(key)
        outlet = self._outlet(invitation)
        try:
            await outlet.connected()
            put = self._open_put(key)
            if put.data is not None:
                if put.written is not None:
                    torch.cuda.current_stream(put.data.device).wait_event(put.written)
                put.outlets.add(outlet)
                await outlet.push(key, put.data, math.inf)
            elif request["taken"] or outlet not in put.outlets:
                raise StatusError(Status.NOT_FOUND, f"{put.receiver} has already had the put")
        except RejectedError as error:
            raise StatusError(Status.RESOURCE_EXHAUSTED, str(error)) from error
        except RelayError as error:
            raise StatusError(Status.UNAVAILABLE, str(error)) from error
        if put.receiver is not None:
            self._receivers[put.receiver] = outlet

    def _open_put(self, key: str) -> PutOperation:
        if key not in self._puts.by_key:
            raise StatusError(Status.NOT_FOUND, "the put has ended")
        return self._puts.by_key[key]

    async def _get(
        self,
        metadata: Mapping[str, Any],
        destination: torch.Tensor,
        stream: torch.cuda.Stream | None,
        timeout: float,
    ) -> None:
        self._check_open()
        sender, key = metadata["engine_id"], metadata["transfer_info"]["key"]
        try:
            async with asyncio.timeout(timeout):
                data = self._landed.pop(key, None)
                if data is None:
                    data = await self._fetch(metadata[_ADDRESS], key)
                if data.shape != destination.shape:
                    sizes = f"{data.nbytes} bytes, not {destination.nbytes}"
                    raise MismatchError(f"the put has {sizes}")
                await self._copier.copy(destination, data, stream)
        except TimeoutError:
            raise RelayTimeoutError(f"a get from {sender} timed out after {timeout:g} s") from None
        except StatusError as error:
            self._drop_lost_clients()
            raise self._failure(sender, error) from error

    async def _fetch(self, address: str, key: str) -> torch.Tensor:
        inlet = self._inlet(address)
        try:
            port, secret = await inlet.invitation()
            self._check_open()
            taken = key in inlet.keys and key not in self._landed
            request = {"key": key, "port": port, "secret": secret, "taken": taken}
            await self._client(address).call(_ROUTE, request)
            return await inlet.take(key)
        except PeerLostError as error:
            raise StatusError(Status.UNAVAILABLE, str(error)) from error

    def _outlet(self, invitation: Invitation) -> Outlet:
        if invitation not in self._outlets:
            outlet = Outlet(invitation, self.device, partial(self._outlets.pop, invitation))
            self._outlets[invitation] = outlet
            self._track(outlet.task)
        return self._outlets[invitation]

    def _inlet(self, address: str) -> Inlet:
        if address not in self._inlets:
            inlet = Inlet(self._landed, self.device, partial(self._on_inlet_ended, address))
            self._inlets[address] = inlet
            self._track(inlet.task)
        return self._inlets[address]

    def _on_inlet_ended(self, address: str) -> None:
        """What has arrived can still be taken for a while, since its sender has kept no copy."""
        keys = self._inlets.pop(address).keys

        def drop() -> None:
            for key in keys:
                self._landed.pop(key, None)

        asyncio.get_running_loop().call_later(self._timeout, drop)

    def _failure(self, sender: str, error: StatusError) -> RelayError:
        text = f"a get from {sender} failed: {error.message}"
        if self._closed:
            return RelayClosedError("the relay was closed")
        if error.status is Status.UNAVAILABLE:
            return PeerLostError(text)
        return RejectedError(text, error.status is Status.RESOURCE_EXHAUSTED)

    def _client(self, address: str) -> Client:
        if address not in self._clients:
            self._drop_lost_clients()
            self._clients[address] = Client(address, device="cpu", peer_timeout=PEER_TIMEOUT)
        return self._clients[address]

    def _drop_lost_clients(self) -> None:
        """A sender that starts again has another port, so its old one is not dialled for ever."""
        for address, client in list(self._clients.items()):
            stats = client.stats()
            if not stats.open_calls and not any(each.ready for each in stats.servers.values()):
                self._finish(self._clients.pop(address).close())

    def _finish(self, closing: Coroutine[Any, Any, None]) -> None:
        self._track(asyncio.create_task(closing))

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _check_open(self) -> None:
        if self._closed:
            raise RelayClosedError("the relay is closed")
