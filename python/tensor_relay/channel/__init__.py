"""The channels that a Python peer has."""

from tensor_relay.channel.mapped_providers import CudaIpcProvider, ShmProvider
from tensor_relay.channel.tcp import TcpProvider
from tensor_relay.engine.handshake.trial import Provider
from tensor_relay.engine.memory.memory import Memory


def providers(memory: Memory) -> list[Provider]:
    """In the order in which `auto` tries them, which both sides must share."""
    return [ShmProvider(memory), TcpProvider(memory), CudaIpcProvider(memory)]
