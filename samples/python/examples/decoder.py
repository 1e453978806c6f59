"""The first stage of `tensor-relay serve`: a PyTorch decoder that emits each hidden state."""

import argparse
import asyncio
import contextlib
import gc
import logging
import signal
import sys
import weakref
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime

import torch

import tensor_relay

WIDTH = 256
RANK, WORLD_SIZE = 1, 3
LOG = logging.getLogger("decoder")


def now() -> str:
    return datetime.now(UTC).isoformat()


class Decoder(torch.nn.Module):
    """One layer of attention over a sliding KV cache, and an MLP.

    Its weights are built and not trained. It attends to the token one prompt's length back, and so
    repeats its prompt, which lets any client check its answer. A token is a code point.
    """

    bits: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("bits", 1 << torch.arange(32))
        self.mlp = torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh())
        self.requires_grad_(False)

    def embed(self, numbers: torch.Tensor | int) -> torch.Tensor:
        """Component `i` is 1 if bit `i` is set, and else -1."""
        return torch.where(self.bits & numbers != 0, 1.0, -1.0)

    def prefill(self, prompt: str) -> torch.Tensor:
        """The KV cache: for each token, its position's embedding and its own."""
        pairs = torch.tensor([*enumerate(map(ord, prompt))], device=self.bits.device)
        return self.embed(pairs.T.unsqueeze(-1)).contiguous()

    def generate(self, cache: torch.Tensor, tokens: int) -> Iterator[torch.Tensor]:
        keys, values = cache
        for step in range(tokens):
            attended = torch.softmax(8 * (keys @ self.embed(step)), 0) @ values
            hidden = attended.repeat(WIDTH // 32)
            hidden += 0.1 * self.mlp(hidden)
            keys[step % len(keys)] = self.embed(step + len(keys))
            values[step % len(keys)] = hidden.view(-1, 32).sum(0).sign()
            yield hidden


class Stage:
    def __init__(self, relay: tensor_relay.Relay) -> None:
        self.relay = relay
        self.model = Decoder().to(relay.device)
        self.caches: weakref.WeakValueDictionary[str, torch.Tensor] = weakref.WeakValueDictionary()
        self.tokens = 0
        self.turn = asyncio.Lock()

    async def handle(self, stream: tensor_relay.Stream) -> None:
        asked = await stream.attributes()
        if "stats" in asked:
            await stream.end(self.describe())
            return
        try:
            await stream.send(self.decode(stream.name, asked["prompt"], int(asked["tokens"])))
        finally:
            LOG.info("The decoder stopped request %s at %s", stream.name, now())

    async def decode(self, request: str, prompt: str, tokens: int) -> AsyncIterator[torch.Tensor]:
        async with self.next_turn():
            cache = self.caches[request] = self.model.prefill(prompt)
        steps = self.model.generate(cache, tokens)
        for _ in range(tokens):
            async with self.next_turn():
                hidden = next(steps)
                self.tokens += 1
            yield hidden

    @contextlib.asynccontextmanager
    async def next_turn(self) -> AsyncIterator[None]:
        """One step for each turn of the event loop, so that a cancel never waits behind many."""
        async with self.turn:
            yield
            await asyncio.sleep(0)

    def describe(self) -> dict[str, str]:
        stats = self.relay.stats()
        counts = {
            "transfers": stats.outgoing + stats.incoming,
            "streams": stats.streams - 1,
            "bytes": stats.pool_bytes + sum(cache.nbytes for cache in self.caches.values()),
            "tokens": self.tokens,
        }
        return {name: str(count) for name, count in counts.items()}


async def run(rendezvous: str, device: str | None, timeout: float) -> None:
    relay = await tensor_relay.connect(
        rendezvous,
        rank=RANK,
        world_size=WORLD_SIZE,
        engine_id="decoder",
        device=device,
        timeout=timeout,
    )
    async with relay:
        stage = Stage(relay)
        # Loads the kernels, which would otherwise hold up the first request.
        next(stage.model.generate(stage.model.prefill("warm"), 1))
        # A full collection would walk all of PyTorch's objects, and hold up a cancel for 100 ms.
        gc.freeze()
        serving = asyncio.create_task(relay.serve(stage.handle))
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        print(f"Decoding on {relay.device}, over {relay.transport(2, relay.device)}", flush=True)
        with contextlib.suppress(asyncio.CancelledError):
            await serving


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rendezvous", required=True, metavar="tcp://HOST:PORT")
    parser.add_argument("--device", help="cpu or cuda:N; by default a GPU if there is one")
    parser.add_argument("--timeout", type=float, default=30, help="seconds to wait for the others")
    parser.add_argument("-v", "--verbose", action="store_true", help="logs each request's end")
    arguments = parser.parse_args()
    logging.basicConfig(level="INFO" if arguments.verbose else "WARNING", format="%(message)s")
    # A step is too small to share among threads.
    torch.set_num_threads(1)
    try:
        asyncio.run(run(arguments.rendezvous, arguments.device, arguments.timeout))
    except (tensor_relay.RelayError, ValueError) as error:
        sys.exit(f"decoder: {error}")


if __name__ == "__main__":
    main()
