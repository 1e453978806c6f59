"""TLS 1.3 for a handshake and its link. Earlier versions cannot end one direction alone."""

import contextlib
import socket
import ssl

from tensor_relay.engine.handshake.conversation import Conversation
from tensor_relay.engine.pipes import SocketPipe
from tensor_relay.errors import ProtocolError, check

# One record. OpenSSL's memory buffers never shrink, so they get little at a time.
_PIECE_BYTES = 16 << 10
_WRITE_BYTES = 256 << 10


class _Session:
    """The state of TLS, between two buffers."""

    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self.incoming, self.outgoing, server_name is None, server_name)


class TlsConversation(Conversation):
    def __init__(
        self, connection: socket.socket, context: ssl.SSLContext, server_name: str | None
    ) -> None:
        """A client gives the name that the certificate must have, and a server None."""
        super().__init__(connection)
        self._session = _Session(context, server_name)

    async def secure(self) -> None:
        tls = self._session.tls
        while True:
            try:
                tls.do_handshake()
                break
            except ssl.SSLWantReadError:
                await self._flush()
                check(await self._fill(), "its connection ended in the TLS handshake")
            except ssl.SSLError:
                # The alert tells the peer why.
                with contextlib.suppress(OSError):
                    await self._flush()
                raise
        await self._flush()
        check(tls.version() == "TLSv1.3", f"it has {tls.version()}, and a link needs TLSv1.3")

    def pipe(self) -> SocketPipe:
        return TlsPipe(self.socket, self._session)

    async def _write(self, data: bytes) -> None:
        self._session.tls.write(data)
        await self._flush()

    async def _read_some(self, most: int) -> bytes:
        while True:
            try:
                return self._session.tls.read(most)
            except ssl.SSLWantReadError:
                if not await self._fill():
                    return b""

    async def _flush(self) -> None:
        if self._session.outgoing.pending:
            await super()._write(self._session.outgoing.read())

    async def _fill(self) -> bool:
        data = await super()._read_some(_PIECE_BYTES)
        self._session.incoming.write(data)
        return bool(data)


class TlsPipe(SocketPipe):
    """Input ends with the peer's close_notify or with the socket's, whichever comes first."""

    def __init__(self, connection: socket.socket, session: _Session) -> None:
        super().__init__(connection)
        self._session = session
        self._unsent = bytearray()
        self._has_leftovers = True
        self._output_ends = False

    def read(self) -> bytes:
        data = memoryview(super().read())
        pieces: list[bytes] = []
        try:
            if self._has_leftovers:
                # They came with the handshake's last frame.
                self._has_leftovers = False
                self._decrypt(pieces)
            for at in range(0, len(data), _PIECE_BYTES):
                self._session.incoming.write(data[at : at + _PIECE_BYTES])
                self._decrypt(pieces)
        except ssl.SSLZeroReturnError:
            self._end_input()
        except ssl.SSLError as error:
            self._end_input()
            raise ProtocolError(f"TLS failed: {error}") from None
        return b"".join(pieces)

    def discard(self) -> bool:
        with contextlib.suppress(ProtocolError):
            return super().discard()
        return False

    def write(self, data: bytes | bytearray) -> int:
        self._send()
        if self._unsent:
            return 0
        count = min(len(data), _WRITE_BYTES)
        try:
            for at in range(0, count, _PIECE_BYTES):
                self._session.tls.write(data[at : at + _PIECE_BYTES])
                self._unsent += self._session.outgoing.read()
        except ssl.SSLError:
            return len(data)  # The input has failed too, and that is what takes the link down.
        self._send()
        return count

    def park(self, wants_room: bool) -> bool:
        self._send()
        return super().park(wants_room or bool(self._unsent))

    def end_output(self) -> None:
        # It queues close_notify, and raises because the peer's has not come.
        with contextlib.suppress(ssl.SSLError):
            self._session.tls.unwrap()
        self._output_ends = True
        self._send()

    def _decrypt(self, pieces: list[bytes]) -> None:
        session = self._session
        with contextlib.suppress(ssl.SSLWantReadError):
            while session.incoming.pending or session.tls.pending():
                piece = session.tls.read(_PIECE_BYTES)
                if not piece:
                    raise ssl.SSLZeroReturnError
                pieces.append(piece)

    def _send(self) -> None:
        if self._session.outgoing.pending:
            self._unsent += self._session.outgoing.read()
        if self._unsent:
            del self._unsent[: super().write(self._unsent)]
        if self._output_ends and not self._unsent:
            self._output_ends = False
            super().end_output()
