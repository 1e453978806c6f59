"""The channel of `tcp`: a chunk's bytes follow its frame."""

from collections.abc import Callable

from tensor_relay.engine import wire
from tensor_relay.engine.channel import Channel, Chunk, Landing, Opener
from tensor_relay.engine.connection import Connection
from tensor_relay.engine.handshake.trial import Provider, Trial
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.engine.wire import Reader

_CHUNK_BYTES = 512 << 10


class TcpProvider(Provider):
    name = "tcp"

    async def attempt(self, trial: Trial) -> Opener:
        return lambda connection, _: TcpChannel(connection, self.memory)


class TcpChannel(Channel):
    name = "tcp"

    def __init__(self, connection: Connection, memory: Memory, chunk_suffix: bytes = b"") -> None:
        self._chunk_suffix = chunk_suffix
        self._connection = connection
        self._memory = memory

    def send(
        self, chunk: Chunk, source: Span, slab: Slab | None, let_go: Callable[[], None]
    ) -> int:
        if self._connection.backlog >= _CHUNK_BYTES:
            return 0
        nbytes = min(chunk.limit, _CHUNK_BYTES)
        payload = self._memory.read(source.slice(chunk.offset, nbytes))
        transfer, part, offset, _ = chunk
        self._connection.send(wire.chunk(transfer, part, offset, nbytes, self._chunk_suffix))
        self._connection.send(payload)
        return nbytes

    def receive(self, landing: Landing, destination: Span, frame: Reader) -> None:
        filled = 0

        def take(piece: bytes) -> None:
            nonlocal filled
            landing.fill(destination.slice(filled, len(piece)), Span.of(piece))
            filled += len(piece)

        self._connection.expect(destination.nbytes, take)
