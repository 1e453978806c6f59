"""The trials of `shm` and `cuda-ipc`. What a failed one made is freed as its references go."""

import secrets
from functools import partial

from tensor_relay.channel.mapped import RelayChannel
from tensor_relay.channel.staging import RESERVE_BYTES, STAGING_SLOTS
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.engine.handshake.trial import Provider, Trial
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.errors import NativeError, ProtocolError

_PROBE_BYTES = 32


class ShmProvider(Provider):
    name = "shm"

    async def attempt(self, trial: Trial) -> Opener:
        staging: list[Slab] = []

        def make_slots() -> Fields:
            staging.append(self.memory.shared().allocate(RESERVE_BYTES))
            return {}

        await trial.step(make_slots)
        await trial.share_lanes()
        return partial(RelayChannel, self.memory, staging[0])


class CudaIpcProvider(Provider):
    name = "cuda-ipc"
    for_gpu = True

    def check(self) -> None:
        self.memory.require_gpu()

    async def attempt(self, trial: Trial) -> Opener:
        memory = self.memory
        staging: list[Slab] = []

        def make_slots() -> Fields:
            staging.append(memory.require_gpu().driver.allocate(STAGING_SLOTS * (4 << 20)))
            return {}

        await trial.step(make_slots)
        await exchange_probes(trial, memory, staging[0])
        return partial(RelayChannel, memory, staging[0])


async def exchange_probes(trial: Trial, memory: Memory, slab: Slab) -> None:
    """Has each side read the other's GPU memory."""

    def write_probe() -> Fields:
        probe = secrets.token_bytes(_PROBE_BYTES)
        memory.copy_now(slab, Span.of(probe))
        return {"handle": slab.handle.hex(), "probe": probe.hex()}

    def read_probe() -> Fields:
        try:
            handle, probe = bytes.fromhex(peer["handle"]), bytes.fromhex(peer["probe"])
        except (KeyError, ValueError):
            raise ProtocolError("its probe is malformed") from None
        if memory.read(memory.require_gpu().driver.open(handle, _PROBE_BYTES)) != probe:
            raise NativeError("the peer's handle opened other memory")
        return {}

    peer = await trial.step(write_probe)
    await trial.step(read_probe)
