"""Files of shared memory."""

import contextlib
import ctypes
import fcntl
import mmap
import os
import re
import secrets
import shutil
import tempfile
import threading
import weakref
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import partial
from itertools import count
from pathlib import Path

from tensor_relay.engine import forks
from tensor_relay.engine.memory.span import Slab, Span
from tensor_relay.errors import NativeError

_FOLDER = re.compile("tensorrelay-[0-9a-f]{16}-[0-9a-f]{16}")
_HANDLE = re.compile(_FOLDER.pattern.encode() + b"/[0-9]{1,18}")
_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_int64
_LIBC.mmap.restype = ctypes.c_ssize_t
_LIBC.munmap.argtypes = c_void_p, c_size_t


def _own_prefix() -> str:
    return f"tensorrelay-{forks.process_name[:8].hex()}-"


def _map(descriptor: int, nbytes: int) -> Span:
    """Calls libc, because an `mmap.mmap` keeps a descriptor open for as long as it lives."""
    if os.fstat(descriptor).st_size < nbytes:
        raise OSError(f"the file is shorter than {nbytes} bytes")
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | mmap.MAP_POPULATE
    address = _LIBC.mmap(None, nbytes, access, flags, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    mapping = Slab(Span(address, nbytes, False, None), b"", partial(_LIBC.munmap, address, nbytes))
    return mapping.slice(0, nbytes)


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
        if not folder.name.startswith(_own_prefix()):
            with contextlib.suppress(OSError), open(folder / "lock", "r+b") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


class SharedDirectory:
    """One relay's files, in a folder that only its owner can enter. Thread-safe.

    If the folder is deleted, as systemd does at logout, later files go into a new one.
    """

    def __init__(self, root: str) -> None:
        self._root = Path(root).absolute()
        self._prefix = os.fsencode(self._root) + b"/"
        self._names = count(1)
        self._lock = threading.Lock()
        _sweep(self._root)
        self._make_folder()

    def allocate(self, nbytes: int) -> Slab:
        try:
            path = self._new_path()
            with contextlib.ExitStack() as unless_mapped:
                unless_mapped.callback(path.unlink, missing_ok=True)
                with open(path, "x+b", opener=partial(os.open, mode=0o600)) as file:
                    # Touching a hole in a full file system is SIGBUS, not an error.
                    os.posix_fallocate(file.fileno(), 0, nbytes)
                    span = _map(file.fileno(), nbytes)
                unless_mapped.pop_all()
        except OSError as error:
            problem = f"cannot make a file of {nbytes} bytes in {self._root}: {error}"
            raise NativeError(problem) from None
        handle = f"{path.parent.name}/{path.name}".encode()
        return Slab(span, handle, partial(_if_owner, os.getpid(), path))

    def mark(self, name: str) -> Path:
        """Makes an empty file, by which a peer can tell that this folder is this side's."""
        try:
            path = self._new_path().with_name(name)
            path.touch(0o600, exist_ok=False)
        except OSError as error:
            raise NativeError(f"cannot make a file in {self._root}: {error}") from None
        return path

    def is_marked(self, folder: str, name: str) -> bool:
        """Whether a peer's folder holds this file. The folder's name is untrusted."""
        foreign = _FOLDER.fullmatch(folder) is not None and folder != self._folder.name
        return foreign and os.path.isfile(self._root / folder / name)

    def has(self, slab: Slab) -> bool:
        """Whether a peer can still open this slab's file."""
        return os.access(self._prefix + slab.handle, os.F_OK)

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
        except OSError as error:
            raise NativeError(f"cannot map the peer's shared memory: {error}") from None

    def close(self) -> None:
        with self._lock:
            self._remove_folder()

    def _new_path(self) -> Path:
        with self._lock:
            if self._remove_folder.alive and not (self._folder / "lock").exists():
                remove_old = self._remove_folder
                self._root.mkdir(parents=True, exist_ok=True)
                self._make_folder()
                remove_old()
            return self._folder / str(next(self._names))

    def _make_folder(self) -> None:
        folder = self._root / (_own_prefix() + secrets.token_hex(8))
        folder.mkdir(0o700)
        # Locked under another name first, so that no sweep finds it free.
        lock, unnamed = tempfile.mkstemp(dir=folder)
        self._folder = folder
        self._remove_folder = weakref.finalize(self, _if_owner, os.getpid(), folder, lock)
        fcntl.lockf(lock, fcntl.LOCK_EX)
        os.rename(unnamed, folder / "lock")
