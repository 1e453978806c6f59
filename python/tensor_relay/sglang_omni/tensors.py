"""A stage's tensors as bytes, on the host or a GPU."""

import asyncio
import time
from contextlib import nullcontext

import torch

from tensor_relay.engine.memory.fences import Fences
from tensor_relay.errors import NativeError

# On an idle GPU a copy takes less than the turns of the event loop that waiting would.
_SPIN = 200e-6


def flat_bytes(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """A view, if the tensor is contiguous and on `device`."""
    if tensor.dtype is torch.uint8 and tensor.stride() == (1,):
        return tensor.to(device)  # As sglang-omni packs them.
    dense = tensor.detach().resolve_conj().resolve_neg().to(device).contiguous()
    # A lone element counts as contiguous whatever its stride, which a view as bytes refuses.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


class Copier:
    """Copies into a get's destination. It waits for a GPU without holding the event loop."""

    def __init__(self) -> None:
        self._fences: Fences | None = None

    async def copy(
        self, destination: torch.Tensor, source: torch.Tensor, stream: torch.cuda.Stream | None
    ) -> None:
        """`stream` is that of a destination on a GPU, whose earlier work the copy follows."""
        if stream is None:
            destination.copy_(source)
            return
        with torch.cuda.stream(stream):
            destination.copy_(source)
        ended = asyncio.Event()
        problems: list[str] = []
        # The fence holds both until it has passed, also if this is cancelled.
        held = [destination, source]

        def passed() -> None:
            held.clear()
            ended.set()

        def failed(problem: str) -> None:
            problems.append(problem)
            ended.set()

        self._fences = self._fences or Fences(nullcontext)
        if not self._fences.spin(
            self._fences.add(stream, passed, failed), time.monotonic() + _SPIN
        ):
            await ended.wait()
        if problems:
            raise NativeError(problems[0])
