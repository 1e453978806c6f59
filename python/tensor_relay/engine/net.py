"""Looks names up, and dials."""

import asyncio
import contextlib
import errno
import ipaddress
import socket
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensor_relay.engine.forks import PrivateSocket


class Endpoint(NamedTuple):
    """A resolved address, as `bind` and `connect` take it."""

    family: int
    address: tuple[Any, ...]

    @property
    def host(self) -> str:
        return str(self.address[0])


def is_loopback(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


async def resolve(host: str, port: int) -> list[Endpoint]:
    """Each of a host's addresses once."""
    found: Sequence[tuple[int, int, int, str, tuple[Any, ...]]]
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
    except socket.gaierror:
        # Only a name needs a thread of the executor, which the application's work can fill.
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(Endpoint(family, address) for family, _, _, _, address in found))


async def dial(endpoint: Endpoint) -> PrivateSocket:
    """Connects without ever standing in a listener's way.

    The kernel may pick the dialled port as the source port. If nothing listens there yet, the
    socket connects to itself, and holds the port that its peer is about to bind.
    """
    with contextlib.ExitStack() as unless_connected:
        connection = unless_connected.enter_context(PrivateSocket(endpoint.family))
        # Lets a listener bind the port even while this socket has it.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        await asyncio.get_running_loop().sock_connect(connection, endpoint.address)
        if connection.getsockname() == connection.getpeername():
            # A reset leaves nothing in TIME_WAIT.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
        unless_connected.pop_all()
    return connection
