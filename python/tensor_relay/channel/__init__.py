"""The channels that a Python peer has."""

from tensor_relay.channel.mapped_providers import CudaIpcProvider, ShmProvider
from tensor_relay.channel.tcp import TcpProvider
from tensor_relay.channel.ucp import load_ucx
from tensor_relay.channel.ucx_provider import UcxProvider
from tensor_relay.engine.handshake.trial import Provider
from tensor_relay.engine.memory.memory import Memory

TRANSPORTS = ("auto", "tcp", "shm", "ucx", "cuda-ipc")


def providers(memory: Memory, peer_timeout: float) -> list[Provider]:
    """In the order in which `auto` tries them, which both sides must share."""
    return [
        ShmProvider(memory),
        UcxProvider(memory, peer_timeout),
        TcpProvider(memory),
        CudaIpcProvider(memory),
    ]


def load_library(transport: str) -> None:
    """Reports now, without waiting for a peer, if a named transport's library is missing."""
    if transport == UcxProvider.name:
        load_ucx()
