"""The service from which workers fetch a trainer's tensors, and to which they report."""

import asyncio
import json
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from tensor_relay.engine.waiting import Signal
from tensor_relay.message import Message
from tensor_relay.service.call import Call
from tensor_relay.service.server.server import Server
from tensor_relay.service.status import Status, StatusError

_PIECE_BYTES = 8 << 20


class WorkerError(Exception):
    """Its text starts with the server's URL."""


class Source:
    """It belongs to one event loop."""

    def __init__(self, weights: Mapping[str, Any], urls: Sequence[str]) -> None:
        self.push = secrets.token_hex(16)
        # The servers on which an earlier push has left its update open.
        self.left_open: set[int] = set()
        self._weights = dict(weights)
        self._manifest = _manifest_of(self._weights)
        self._urls = urls
        self._counts: Counter[tuple[int, str]] = Counter()
        self._problem: str | None = None
        self._changed = Signal()
        self._moved_at = 0.0

    def add_routes(self, server: Server) -> None:
        server.route("weights")(self._send)
        server.route("report")(self._hear)

    async def reached(self, step: str, workers: Sequence[int], timeout: float) -> None:
        """Waits for every worker of every server, while any bytes move within the timeout."""
        self._moved_at = time.monotonic()
        while True:
            if self._problem is not None:
                raise WorkerError(self._problem)
            late = [at for at, count in enumerate(workers) if self._counts[at, step] < count]
            if not late:
                return
            left = self._moved_at + timeout - time.monotonic()
            if left <= 0:
                count = f"{self._counts[late[0], step]} of {workers[late[0]]} workers"
                raise TimeoutError(f"{self._urls[late[0]]}: {count} {step} within {timeout:g} s")
            try:
                await asyncio.wait_for(self._changed.wait(), left)
            except TimeoutError:
                continue

    async def _send(self, _: Message, call: Call) -> AsyncIterator[dict[str, Any]]:
        server = self._server_of(call)
        self._count(server, "connected")
        try:
            yield {"manifest": self._manifest}
            for tensor in self._weights.values():
                data = await asyncio.to_thread(_bytes_of, tensor)
                for at in range(0, len(data), _PIECE_BYTES):
                    piece = data[at : at + _PIECE_BYTES]
                    yield {"data": piece if piece.is_cpu else await asyncio.to_thread(piece.cpu)}
                    self._moved_at = time.monotonic()
            await asyncio.Event().wait()
        except Exception as error:
            self._fail(server, f"the weights could not be read: {error!r}")
            raise
        finally:
            # A worker that has failed hangs up first, and then says why.
            asyncio.get_running_loop().call_later(1, self._fail, server, "a worker has gone")

    async def _hear(self, report: Message, call: Call) -> None:
        server = self._server_of(call)
        if report["problem"]:
            self._fail(server, report["problem"])
            return
        if report["step"] == "received" and report["open"]:
            self.left_open.add(server)
        self._count(server, report["step"])

    def _server_of(self, call: Call) -> int:
        server = call.headers.get("server", "")
        is_ours = secrets.compare_digest(call.headers.get("push", "").encode(), self.push.encode())
        if not is_ours or server not in map(str, range(len(self._urls))):
            raise StatusError(Status.PERMISSION_DENIED, "this is another push")
        return int(server)

    def _count(self, server: int, step: str) -> None:
        self._counts[server, step] += 1
        self._changed.fire()

    def _fail(self, server: int, problem: str) -> None:
        self._problem = self._problem or f"{self._urls[server]}: {problem}"
        self._changed.fire()


def _manifest_of(weights: Mapping[str, Any]) -> str:
    import torch

    for name, tensor in weights.items():
        plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not isinstance(name, str) or not plain:
            hint = ": gather a DTensor with full_tensor()" if hasattr(tensor, "full_tensor") else ""
            raise TypeError(f"{name!r} is a {type(tensor).__name__}, not a plain tensor{hint}")
        if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
            raise TypeError(f"{name!r} has no dense data of its own")
    if not any(tensor.numel() for tensor in weights.values()):
        raise ValueError("there are no weights to push")
    # They are read on other threads, which do not wait for the caller's streams.
    for device in {tensor.device for tensor in weights.values() if tensor.is_cuda}:
        torch.cuda.synchronize(device)
    dtypes = [str(tensor.dtype).removeprefix("torch.") for tensor in weights.values()]
    shapes = [list(tensor.shape) for tensor in weights.values()]
    return json.dumps({"names": list(weights), "dtypes": dtypes, "shapes": shapes})


def _bytes_of(tensor: Any) -> Any:  # noqa: ANN401
    import torch

    flat = tensor.detach().contiguous().view(-1)
    # A single element counts as contiguous with any stride, which a view as bytes refuses.
    return flat.as_strided(flat.shape, (1,)).view(torch.uint8)
