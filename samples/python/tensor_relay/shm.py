"""Files of shared memory."""

import contextlib
import fcntl
import mmap
import os
import re
import secrets
import shutil
import tempfile
import weakref
from functools import partial
from itertools import count
from pathlib import Path

from .errors import NativeError
from .span import Slab, Span

_HANDLE = re.compile(rb"tensorrelay-[0-9a-f]{16}-[0-9a-f]{16}/[0-9]{1,18}")
_OWN_PREFIX = f"tensorrelay-{secrets.token_hex(8)}-"


def _map(descriptor: int, nbytes: int) -> Span:
    return Span.of(mmap.mmap(descriptor, nbytes, mmap.MAP_SHARED | mmap.MAP_POPULATE))


def _if_owner(process: int, path: Path, lock: int | None = None) -> None:
    """Removes a file, or a folder with its lock, unless this is a forked child."""
    if os.getpid() != process:
        return
    if lock is None:
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path, ignore_errors=True)
        os.close(lock)


def _sweep(root: Path) -> None:
    """Removes the folders of processes that have ended, whose locks are free."""
    for folder in root.glob(f"tensorrelay-{'?' * 16}-{'?' * 16}"):
        # Closing any descriptor of a file drops this process's lock, so it never opens its own.
        if not folder.name.startswith(_OWN_PREFIX):
            with contextlib.suppress(OSError), open(folder / "lock", "r+b") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


class SharedDirectory:
    """One relay's files, in a folder that only its owner can enter."""

    def __init__(self, root: str) -> None:
        self._root = Path(root)
        _sweep(self._root)
        self._folder = self._root / (_OWN_PREFIX + secrets.token_hex(8))
        self._folder.mkdir(0o700)
        self._names = count(1)
        # Locked under another name first, so that no sweep finds it free.
        lock, unnamed = tempfile.mkstemp(dir=self._folder)
        self.close = weakref.finalize(self, _if_owner, os.getpid(), self._folder, lock)
        fcntl.lockf(lock, fcntl.LOCK_EX)
        os.rename(unnamed, self._folder / "lock")

    def allocate(self, nbytes: int) -> Slab:
        path = self._folder / str(next(self._names))
        try:
            with open(path, "x+b", opener=partial(os.open, mode=0o600)) as file:
                # Touching a hole in a full file system is SIGBUS, not an error.
                os.posix_fallocate(file.fileno(), 0, nbytes)
                span = _map(file.fileno(), nbytes)
        except OSError as error:
            path.unlink(missing_ok=True)
            raise NativeError(f"{self._root} has no room for {nbytes} bytes: {error}") from None
        handle = f"{self._folder.name}/{path.name}".encode()
        return Slab(span, handle, partial(_if_owner, os.getpid(), path))

    def open(self, handle: bytes, nbytes: int) -> Span:
        """Maps a peer's file until the span is dropped. The handle is untrusted."""
        if not _HANDLE.fullmatch(handle):
            raise NativeError("the peer named a file that is not a relay's")
        try:
            descriptor = os.open(self._root / handle.decode(), os.O_RDWR | os.O_NOFOLLOW)
            try:
                return _map(descriptor, nbytes)
            finally:
                os.close(descriptor)
        except (OSError, ValueError) as error:
            raise NativeError(f"cannot map the peer's shared memory: {error}") from None
