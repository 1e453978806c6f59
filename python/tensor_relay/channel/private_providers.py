"""The trials of a link between a client and a server."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from tensor_relay.channel.mapped_providers import CudaIpcProvider, exchange_probes
from tensor_relay.channel.private import Folders, PrivateCudaIpcChannel, PrivateShmChannel
from tensor_relay.channel.tcp import TcpProvider
from tensor_relay.channel.ucx_provider import UcxProvider
from tensor_relay.engine.channel import Opener
from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.engine.handshake.trial import Provider, Trial
from tensor_relay.engine.memory.link_pools import LinkPools
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.pool import SLAB_BYTES
from tensor_relay.engine.memory.span import Slab
from tensor_relay.engine.peer import Role
from tensor_relay.errors import NativeError


def private_providers(
    memory: Memory, peer_timeout: float, pools: Callable[[], LinkPools]
) -> list[Provider]:
    """In the order in which `auto` tries them. `pools` is called as the link opens."""
    return [
        _ShmProvider(memory, pools),
        UcxProvider(memory, peer_timeout, for_services=True),
        TcpProvider(memory),
        _CudaIpcProvider(memory, pools),
    ]


async def _prove_same_host(trial: Trial, memory: Memory) -> Folders:
    """Has each side show that it can write to the folder that it names."""
    peer_serves = trial.peer.role is Role.LEADER
    own, theirs = ("client", "server") if peer_serves else ("server", "client")
    marks: list[Path] = []

    def mark() -> Fields:
        marks.append(memory.shared().mark(f"{own}-{trial.peer.epoch}"))
        return {"folder": marks[0].parent.name}

    def find_theirs() -> Fields:
        if not memory.shared().is_marked(folder, f"{theirs}-{trial.peer.epoch}"):
            raise NativeError("the peer's shared memory is not on this host")
        return {}

    try:
        folder = (await trial.step(mark)).get("folder", "")
        await trial.step(find_theirs)
    finally:
        for path in marks:
            with contextlib.suppress(OSError):
                path.unlink()
    return Folders(f"{marks[0].parent.name}/".encode(), f"{folder}/".encode())


class _ShmProvider(Provider):
    name = "shm"

    def __init__(self, memory: Memory, pools: Callable[[], LinkPools]) -> None:
        super().__init__(memory)
        self._pools = pools

    async def attempt(self, trial: Trial) -> Opener:
        folders = await _prove_same_host(trial, self.memory)
        return lambda connection, index: PrivateShmChannel(
            self.memory, self._pools().host, folders, connection, index
        )


class _CudaIpcProvider(CudaIpcProvider):
    def __init__(self, memory: Memory, pools: Callable[[], LinkPools]) -> None:
        super().__init__(memory)
        self._pools = pools

    async def attempt(self, trial: Trial) -> Opener:
        memory = self.memory
        probe: list[Slab] = []

        def allocate() -> Fields:
            # A whole slab, since the driver packs smaller allocations into one that a handle maps.
            probe.append(memory.require_gpu().allocate_zeroed(SLAB_BYTES))
            return {}

        await trial.step(allocate)
        await _prove_same_host(trial, memory)
        # The peer has unmapped the probe before its last step, so it can be freed after this.
        await exchange_probes(trial, memory, probe[0])
        return lambda connection, index: PrivateCudaIpcChannel(
            memory, self._pools().require_gpu(), connection, index
        )
