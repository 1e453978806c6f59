"""The frames of a handshake."""

import asyncio
import socket
from collections.abc import Mapping

from tensor_relay.engine import wire
from tensor_relay.engine.pipes import SocketPipe
from tensor_relay.errors import check

Fields = Mapping[str, str]


class Conversation:
    """Reads one frame at a time and only when asked, so that what follows is left for the link."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = connection
        self._loop = asyncio.get_running_loop()

    async def say(self, fields: Fields) -> None:
        await self._write(wire.frame(wire.Frame.HANDSHAKE, wire.attributes(fields)))

    async def hear(self) -> dict[str, str]:
        (length,) = wire.I32.unpack(await self._read(4))
        check(0 < length <= wire.HANDSHAKE_BYTES, "a frame's length is out of range")
        body = await self._read(length)
        check(body[0] == wire.Frame.HANDSHAKE, "it did not keep to the handshake")
        return wire.Reader(body).attributes()

    def pipe(self) -> SocketPipe:
        """What carries the frames that follow the handshake."""
        return SocketPipe(self.socket)

    async def _write(self, data: bytes) -> None:
        await self._loop.sock_sendall(self.socket, data)

    async def _read_some(self, most: int) -> bytes:
        return await self._loop.sock_recv(self.socket, most)

    async def _read(self, nbytes: int) -> bytes:
        data = b""
        while len(data) < nbytes:
            more = await self._read_some(nbytes - len(data))
            check(more != b"", "its connection ended")
            data += more
        return data
