"""What a forked child, such as a DataLoader's worker, must not share with its parent."""

import contextlib
import os
import secrets
import socket
import weakref
from typing import Any

# The id of this process, and a random name for it that peers see. A child gets its own of both.
process = os.getpid()
process_name = secrets.token_bytes(16)

_sockets: "weakref.WeakSet[PrivateSocket]" = weakref.WeakSet()


class PrivateSocket(socket.socket):
    """A non-blocking TCP socket that forked children do not keep open."""

    _listening = False

    def __init__(self, family: int, descriptor: int | None = None) -> None:
        super().__init__(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, descriptor)
        _sockets.add(self)
        self.setblocking(False)

    @staticmethod
    def listening(address: tuple[Any, ...], family: int) -> "PrivateSocket":
        bound = socket.create_server(address, family=family, backlog=1024)
        listener = PrivateSocket(family, bound.detach())
        listener._listening = True
        return listener

    def accept(self) -> tuple["PrivateSocket", Any]:
        connection, address = super().accept()
        return PrivateSocket(self.family, connection.detach()), address

    def close(self) -> None:
        if self._listening:
            # This frees the port even if a child has been forked and has not run yet.
            with contextlib.suppress(OSError):
                self.shutdown(socket.SHUT_RDWR)
        super().close()


def _leave_parent() -> None:
    global process, process_name
    process, process_name = os.getpid(), secrets.token_bytes(16)
    inherited = [each.fileno() for each in _sockets if each.fileno() >= 0]
    _sockets.clear()
    if inherited:
        # The numbers stay taken, since the objects that own them may still close them.
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in inherited:
            os.dup2(null, descriptor, inheritable=False)
        os.close(null)


os.register_at_fork(after_in_child=_leave_parent)
