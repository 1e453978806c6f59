"""A stage of a pipeline whose work a service does."""

import asyncio
import contextlib
import dataclasses
import queue
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Unpack

import torch

from tensor_relay.service.client.client import Client
from tensor_relay.service.client.pool import Addresses
from tensor_relay.service.protocol import check_route
from tensor_relay.service.settings import Options


@dataclasses.dataclass(frozen=True)
class _Inbox:
    """All that a stage does with its scheduler's inbox, so no thread has to wait on a queue."""

    put: Callable[[Any], None]


class ServiceStage:
    """A stage's factory and its scheduler. Each request is one call, and an abort hangs up.

    The stage runs `start` on a thread of its own, and calls the rest from its event loop.
    docs/sglang-omni.md explains the keywords.
    """

    def __init__(
        self,
        addresses: Addresses,
        route: str,
        *,
        timeout: float | None = None,
        wait_for_ready: bool = False,
        params: str | None = None,
        stream: str | None = None,
        as_lists: bool = False,
        gpu_id: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        check_route(route)
        options.setdefault("device", "cpu" if gpu_id is None else f"cuda:{gpu_id}")
        self._client = Client(addresses, **options)
        self._call = partial(
            self._client.stream, route, timeout=timeout, wait_for_ready=wait_for_ready
        )
        self._params = params
        self._stream = stream
        self._as_lists = as_lists
        self._outgoing = import_module("sglang_omni.scheduling.messages").OutgoingMessage
        self._loop = asyncio.new_event_loop()
        self._stopped = asyncio.Event()
        self._calls: dict[str, asyncio.Task[None]] = {}
        self.inbox = _Inbox(partial(self._on_loop, self._on_message))
        self.outbox: queue.Queue[Any] = queue.Queue()

    def start(self) -> None:
        """Returns after `stop`."""
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._run())

    def stop(self) -> None:
        self._on_loop(self._stopped.set)

    def abort(self, request_id: str) -> None:
        self._on_loop(self._hang_up, request_id)

    def _on_loop(self, action: Callable[..., None], *arguments: object) -> None:
        with contextlib.suppress(RuntimeError):  # It has stopped.
            self._loop.call_soon_threadsafe(action, *arguments)

    async def _run(self) -> None:
        async with self._client:
            await self._stopped.wait()

    def _on_message(self, message: Any) -> None:  # noqa: ANN401
        request_id = message.request_id
        if message.type == "new_request":
            task = self._loop.create_task(self._forward(request_id, message.data))
            self._calls[request_id] = task
            task.add_done_callback(partial(self._forget, request_id))
        elif message.type == "stream_chunk":
            self._hang_up(request_id)
            self._emit(request_id, "error", TypeError("a ServiceStage takes no stream chunks"))

    def _hang_up(self, request_id: str) -> None:
        if request_id in self._calls:
            self._calls[request_id].cancel()

    def _forget(self, request_id: str, task: asyncio.Task[None]) -> None:
        if self._calls.get(request_id) is task:
            del self._calls[request_id]

    async def _forward(self, request_id: str, payload: Any) -> None:  # noqa: ANN401
        try:
            data = payload.data
            request = dict(data) if isinstance(data, Mapping) else {"data": data}
            if self._params is not None:
                request[self._params] = payload.request.params
            async with self._call(request, headers={"request-id": request_id}) as replies:
                if self._stream is None:
                    result = self._plain(dict(await replies.single()))
                else:
                    async for reply in replies:
                        self._emit_chunk(request_id, dict(reply), self._stream)
                    result = replies.trailers
            self._emit(request_id, "result", dataclasses.replace(payload, data=result))
        except Exception as error:
            self._emit(request_id, "error", error)

    def _emit_chunk(self, request_id: str, reply: dict[str, Any], name: str) -> None:
        # Anything else would stop the whole stage on its way to the next.
        if name not in reply or not (self._as_lists or isinstance(reply[name], torch.Tensor)):
            raise TypeError(f"a reply has no tensor {name!r} to stream")
        chunk = self._plain(reply.pop(name))
        self._emit(request_id, "stream", chunk, self._plain(reply))

    def _plain(self, value: Any) -> Any:  # noqa: ANN401
        return _with_lists(value) if self._as_lists else value

    def _emit(self, request_id: str, kind: str, data: object, metadata: object = None) -> None:
        self.outbox.put(self._outgoing(request_id, kind, data, metadata=metadata or None))


def _with_lists(value: object) -> object:
    if isinstance(value, torch.Tensor):
        return value.tolist()
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_lists(item) for item in value]
    return value
