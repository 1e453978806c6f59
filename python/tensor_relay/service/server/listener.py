"""A server's port, and the handshakes of those who call it."""

import asyncio
import contextlib
import errno
import logging
import socket
from collections.abc import Awaitable, Callable, Sequence

from tensor_relay.engine import net
from tensor_relay.engine.forks import PrivateSocket
from tensor_relay.engine.handshake import authenticate
from tensor_relay.engine.handshake.authenticate import DeclinedError, Greeting
from tensor_relay.engine.handshake.conversation import Fields
from tensor_relay.errors import ProtocolError, RelayError
from tensor_relay.service.links import Links, agree_on_transport

_LOG = logging.getLogger("tensor_relay")
_MAX_UNPROVEN = 2048
_ACCEPTS_PER_TURN = 64
_ACCEPT_PAUSE = 0.1


def listen(endpoints: Sequence[net.Endpoint]) -> list[PrivateSocket]:
    """Binds one port on each of a name's addresses that this host has."""
    sockets: list[PrivateSocket] = []
    with contextlib.ExitStack() as unless_bound:
        for number, (family, address) in enumerate(endpoints, 1):
            port = sockets[0].getsockname()[1] if sockets else address[1]
            try:
                bound = PrivateSocket.listening((address[0], port, *address[2:]), family)
                sockets.append(unless_bound.enter_context(bound))
            except OSError as error:
                absent = error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
                if not absent or (number == len(endpoints) and not sockets):
                    raise
        unless_bound.pop_all()
    return sockets


class Listener:
    def __init__(
        self,
        sockets: list[PrivateSocket],
        links: Links,
        open_link: Callable[[Greeting], Awaitable[None]],
    ) -> None:
        self.port: int = sockets[0].getsockname()[1]
        self._sockets = sockets
        self._links = links
        self._open_link = open_link
        # Each handshake's connection, until a link has taken it.
        self._handshakes: dict[asyncio.Task[None], socket.socket] = {}
        self._unproven = 0
        self._last_warning = ""
        for each in sockets:
            self._watch(each)

    def close(self) -> None:
        while self._sockets:
            each = self._sockets.pop()
            self._links.loop.remove_reader(each)
            each.close()
        for task in self._handshakes:
            task.cancel()

    def _watch(self, listener: PrivateSocket) -> None:
        if listener in self._sockets:
            self._links.loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: PrivateSocket) -> None:
        for _ in range(_ACCEPTS_PER_TURN):
            try:
                connection, _ = listener.accept()
            except BlockingIOError:
                return
            except OSError as error:
                # Out of descriptors, most likely.
                self._warn(f"cannot accept a connection: {error}")
                self._links.loop.remove_reader(listener)
                self._links.loop.call_later(_ACCEPT_PAUSE, self._watch, listener)
                return
            if self._unproven >= _MAX_UNPROVEN:
                connection.close()
                continue
            self._unproven += 1
            task = self._links.spawn(self._answer(connection))
            self._handshakes[task] = connection
            task.add_done_callback(self._on_handshake_over)

    def _on_handshake_over(self, task: asyncio.Task[None]) -> None:
        if (connection := self._handshakes.pop(task, None)) is not None:
            connection.close()

    async def _answer(self, connection: socket.socket) -> None:
        limit = self._links.settings.connect_timeout
        try:
            try:
                async with asyncio.timeout(limit):
                    greeting = await self._greet(connection)
            finally:
                self._unproven -= 1
            async with asyncio.timeout(limit):
                await self._open_link(greeting)
        except (ProtocolError, OSError) as error:
            # Such as a probe that only connects.
            _LOG.debug("Hung up on a caller: %r", error)
        except (DeclinedError, RelayError) as error:
            self._warn(f"refused a client: {error}")
        else:
            task = asyncio.current_task()
            assert task is not None
            del self._handshakes[task]

    async def _greet(self, connection: socket.socket) -> Greeting:
        def why_stale(heard: Fields) -> str | None:
            return None if heard.get("service") == "client" else "a server listens at its address"

        def admit(greeting: Greeting) -> Greeting:
            agree_on_transport(greeting)
            return greeting

        links = self._links
        conversation = await links.converse(connection, None)
        secret = links.settings.secret
        return await authenticate.answer(conversation, links.hello(), secret, why_stale, admit)

    def _warn(self, text: str) -> None:
        """Says each thing once, though a refused client calls again and again."""
        if text != self._last_warning:
            self._last_warning = text
            _LOG.warning("The server %s %s", self._links.settings.id, text)
