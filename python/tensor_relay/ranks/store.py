"""As much of the TCPStore protocol as ranks need to meet: a client, and a server for rank 0."""

import asyncio
import contextlib
import errno
import struct
from collections.abc import Sequence

from tensor_relay.engine import net
from tensor_relay.engine.forks import PrivateSocket
from tensor_relay.engine.net import Endpoint
from tensor_relay.errors import ProtocolError, check

_VALIDATE, _SET, _GET, _CHECK, _WAIT, _MULTI_GET, _PING = 0, 1, 3, 5, 6, 10, 13
_MAGIC = struct.pack("<I", 0x3C85F7CE)
_MAX_BLOB_BYTES = 8192
_MAX_KEYS = 65_536
# A meeting names one. This bounds what a client can have under way.
_MAX_KEYS_A_REQUEST = 16
FAILURES = (OSError, EOFError, ProtocolError)


def _blob(value: bytes) -> bytes:
    return struct.pack("<Q", len(value)) + value


async def _read_size(reader: asyncio.StreamReader, most: int) -> int:
    size = int.from_bytes(await reader.readexactly(8), "little")
    check(size <= most, f"a size of {size} is over the limit of {most}")
    return size


async def _read_blob(reader: asyncio.StreamReader) -> bytes:
    return await reader.readexactly(await _read_size(reader, _MAX_BLOB_BYTES))


async def _dial(host: str, port: int) -> PrivateSocket:
    for endpoint in await net.resolve(host, port):
        with contextlib.suppress(OSError):
            return await net.dial(endpoint)
    raise ConnectionError(f"nothing listens at {host}:{port}")


class Store:
    """A client, for one request at a time. Each raises one of `FAILURES` if the store is lost."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        family = writer.get_extra_info("socket").family
        self.local = Endpoint(family, writer.get_extra_info("sockname"))

    @staticmethod
    async def connect(host: str, port: int) -> "Store":
        """Tries until a store answers."""
        delay = 0.01
        while True:
            with contextlib.suppress(*FAILURES):
                store = Store(*await asyncio.open_connection(sock=await _dial(host, port)))
                with contextlib.ExitStack() as unless_greeted:
                    unless_greeted.callback(store.close)
                    await store._tell(bytes([_VALIDATE]) + _MAGIC)
                    unless_greeted.pop_all()
                return store
            await asyncio.sleep(delay)
            delay = min(2 * delay, 0.25)

    async def set(self, key: str, value: bytes) -> None:
        await self._tell(bytes([_SET]) + _blob(f"/{key}".encode()) + _blob(value))

    async def get_if_present(self, key: str) -> bytes | None:
        named = _blob(f"/{key}".encode())
        self._writer.write(struct.pack("<BQ", _CHECK, 1) + named)
        if await self._reader.readexactly(1) != b"\0":
            return None
        self._writer.write(bytes([_GET]) + named)
        return await _read_blob(self._reader)

    async def watch(self, seconds: float) -> None:
        """Waits that long, unless the store is lost before."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._reader.read(1)
            raise EOFError

    def close(self) -> None:
        self._writer.close()

    async def _tell(self, request: bytes) -> None:
        self._writer.write(request + bytes([_PING]) + b"ping")
        check(await self._reader.readexactly(4) == b"ping", "it does not answer as a store does")


class StoreServer:
    """Serves the requests of a meeting. It hangs up on a client that makes any other."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}
        self._waits: dict[asyncio.StreamWriter, list[bytes]] = {}
        self._clients: set[asyncio.StreamWriter] = set()
        self._servers: list[asyncio.Server] = []

    async def listen(self, endpoints: Sequence[Endpoint]) -> None:
        """Listens on each of these addresses that this machine has."""
        problem = OSError("it has no address")
        for family, address in endpoints:
            try:
                listener = PrivateSocket.listening(address, family)
            except OSError as error:
                if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                    raise
                problem = error
            else:
                server = await asyncio.start_server(self._serve, sock=listener, backlog=1024)
                self._servers.append(server)
        if not self._servers:
            raise problem

    @property
    def port(self) -> int:
        return int(self._servers[0].sockets[0].getsockname()[1])

    def close(self) -> None:
        for server in self._servers:
            server.close()
        for client in self._clients:
            client.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        try:
            with contextlib.suppress(*FAILURES):
                check(await reader.readexactly(5) == bytes([_VALIDATE]) + _MAGIC, "no client")
                while True:
                    writer.write(await self._answer(reader, writer))
                    self._end_waits()
                    await writer.drain()
        finally:
            self._clients.discard(writer)
            self._waits.pop(writer, None)
            writer.close()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bytes:
        (opcode,) = await reader.readexactly(1)
        if opcode == _PING:
            return await reader.readexactly(4)
        if opcode == _SET:
            key = await _read_blob(reader)
            check(key in self._values or len(self._values) < _MAX_KEYS, "the store is full")
            self._values[key] = await _read_blob(reader)
            return b""
        check(opcode in (_GET, _CHECK, _WAIT, _MULTI_GET), "a meeting has no such request")
        count = 1 if opcode == _GET else await _read_size(reader, _MAX_KEYS_A_REQUEST)
        keys = [await _read_blob(reader) for _ in range(count)]
        if opcode == _WAIT:
            self._waits[writer] = keys
            return b""
        if opcode == _CHECK:
            return bytes([not all(key in self._values for key in keys)])
        return b"".join(_blob(self._values.get(key, b"")) for key in keys)

    def _end_waits(self) -> None:
        for writer, keys in list(self._waits.items()):
            if all(key in self._values for key in keys):
                del self._waits[writer]
                writer.write(b"\0")
