"""The few calls of UCX that the `ucx` channel needs, on host memory."""

import ctypes
import functools
import os
import struct
import time
from collections.abc import Callable
from ctypes import addressof, byref, c_char_p, c_int8, c_uint, c_void_p
from typing import Any, NamedTuple

from tensor_relay.engine import forks
from tensor_relay.engine.memory.span import Span
from tensor_relay.errors import NativeError

VARIABLE = "TENSOR_RELAY_UCX_LIBRARY"
# The first that says which transports an endpoint uses.
_LEAST = (1, 14)
_IN_PROGRESS = 1
_MAX_LANES = 64
_DRAIN_LIMIT = 1.0
_WHOLE_TAG = (1 << 64) - 1
# What UCX reads as it loads. It would take over SIGHUP, and log to the application's output.
_ENVIRONMENT = {"UCX_DEBUG_SIGNO": "0", "UCX_LOG_FILE": "stderr"}

# Each function's result, and its number of parameters, which all fit a pointer.
_FUNCTIONS: dict[str, tuple[Any, int]] = {
    "ucs_status_string": (c_char_p, 1),
    "ucp_config_read": (c_int8, 3),
    "ucp_config_modify": (c_int8, 3),
    "ucp_config_release": (None, 1),
    "ucp_init_version": (c_int8, 5),
    "ucp_mem_map": (c_int8, 3),
    "ucp_mem_unmap": (c_int8, 2),
    "ucp_worker_create": (c_int8, 3),
    "ucp_worker_query": (c_int8, 2),
    "ucp_worker_release_address": (None, 2),
    "ucp_worker_progress": (c_uint, 1),
    "ucp_worker_destroy": (None, 1),
    "ucp_ep_create": (c_int8, 3),
    "ucp_ep_query": (c_int8, 2),
    "ucp_ep_close_nbx": (ctypes.c_int64, 2),
    "ucp_tag_send_nbx": (ctypes.c_int64, 5),
    "ucp_tag_recv_nbx": (ctypes.c_int64, 6),
    "ucp_tag_recv_request_test": (c_int8, 2),
    "ucp_request_check_status": (c_int8, 1),
    "ucp_request_cancel": (None, 2),
    "ucp_request_free": (None, 1),
}


def _struct(layout: str, *fields: int) -> "ctypes.Array[ctypes.c_char]":
    """The start of a structure of ucp.h, whose first field is a mask of those that are set."""
    return ctypes.create_string_buffer(struct.pack(layout, *fields), 512)


def _on_error(cell: int, _endpoint: int, status: int) -> None:
    c_int8.from_address(cell).value = status


_ON_ERROR = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int8)(_on_error)


def _candidates() -> list[str]:
    if chosen := os.environ.get(VARIABLE):
        return [chosen]
    prefixes = [os.environ.get("CONDA_PREFIX"), os.environ.get("HPCX_UCX_DIR")]
    prefixes += ["/opt/hpcx/ucx", "/usr/local/ucx", "/usr/local"]
    return ["libucp.so.0", *(f"{prefix}/lib/libucp.so.0" for prefix in prefixes if prefix)]


def _open(path: str) -> ctypes.CDLL:
    unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(unset)
    try:
        return ctypes.CDLL(path)
    finally:
        for name in unset:
            os.environ.pop(name, None)


@functools.cache
def load_ucx() -> ctypes.CDLL:
    """The process's one copy of UCX. A failure says what was tried, and is not remembered."""
    problems = []
    for path in _candidates():
        try:
            library = _open(path)
            parts = c_uint(), c_uint(), c_uint()
            library.ucp_get_version(*map(byref, parts))
        except (OSError, AttributeError) as error:
            problems.append(str(error))
            continue
        version = tuple(part.value for part in parts)
        if version < _LEAST:
            found = ".".join(map(str, version))
            raise NativeError(f"{path} is UCX {found}, and 1.{_LEAST[1]} or newer is needed")
        for name, (result, parameters) in _FUNCTIONS.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, [c_void_p] * parameters
        return library
    raise NativeError(f"cannot load UCX: {'; '.join(problems)}. Give its path in {VARIABLE}")


def _check(what: str, status: int) -> None:
    if status:
        raise NativeError(f"{what} failed: {load_ucx().ucs_status_string(status).decode()}")


def _create(function: str, *arguments: object) -> int:
    handle = c_void_p()
    _check(function, getattr(load_ucx(), function)(*arguments, byref(handle)))
    return handle.value or 0


@functools.cache
def _first_user() -> int:
    """The process that has UCX's thread and devices. A child shares its epoll, but has neither."""
    return forks.process


@functools.cache
def _context(rdma_only: bool, on_loopback: bool) -> int:
    """Has the Java side's settings, for its reasons, unless the user has set their variables."""
    settings = {
        "RCACHE_ENABLE": "n",
        "TLS": "^sm,cuda,tcp" if rdma_only else "^sm,cuda",
        **({} if rdma_only else {"TCP_CONN_NB": "y", "TCP_TX_SEG_SIZE": "64K"}),
        **({"NET_DEVICES": "lo"} if on_loopback else {}),
    }
    config = _create("ucp_config_read", None, None)
    try:
        for name, value in settings.items():
            if f"UCX_{name}" not in os.environ:
                load_ucx().ucp_config_modify(config, name.encode(), value.encode())
        # Tags as the only feature, and workers on several threads.
        return _create("ucp_init_version", *_LEAST, _struct("QQ32xi", 0x21, 1, 1), config)
    finally:
        load_ucx().ucp_config_release(config)


class _Move(NamedTuple):
    # 0 for a send that was done at once.
    request: int
    is_receive: bool
    span: Span
    on_done: Callable[[], None]


class Endpoint:
    """A worker with one peer. Only destroying a worker ends a receive that has begun."""

    _worker = 0

    def __init__(self, rdma_only: bool, on_loopback: bool) -> None:
        self._ucp = load_ucx()
        if _first_user() != forks.process:
            raise NativeError("UCX does not survive a fork: start this process with spawn")
        self._context = _context(rdma_only, on_loopback)
        self._process = forks.process
        self._endpoint = 0
        self._status = c_int8()
        self._received = (ctypes.c_uint64 * 2)()
        self._moves: list[_Move] = []
        self._registered: list[tuple[int, Span]] = []
        serialized = _struct("Qi", 1, 1)
        self._worker = _create("ucp_worker_create", self._context, serialized)

    def address(self) -> bytes:
        attributes = _struct("Q", 2)
        _check("ucp_worker_query", self._ucp.ucp_worker_query(self._worker, attributes))
        address, nbytes = struct.unpack_from("QQ", attributes, 16)
        copy = ctypes.string_at(address, nbytes)
        self._ucp.ucp_worker_release_address(self._worker, address)
        return copy

    def connect(self, peer_address: bytes) -> None:
        peer = ctypes.create_string_buffer(peer_address)
        callback = ctypes.cast(_ON_ERROR, c_void_p).value or 0
        # It handles the peer's errors, or else UCX might abort the process.
        wanted = _struct("QQiQQ", 7, addressof(peer), 1, callback, addressof(self._status))
        self._endpoint = _create("ucp_ep_create", self._worker, wanted)

    def lanes(self) -> list[tuple[str, str]]:
        """The transports that UCX has chosen, each with its device."""
        names = (c_char_p * (2 * _MAX_LANES))()
        attributes = _struct("Q288xQIQ", 8, addressof(names), _MAX_LANES, 16)
        _check("ucp_ep_query", self._ucp.ucp_ep_query(self._endpoint, attributes))
        (count,) = struct.unpack_from("I", attributes, 304)
        texts = [(name or b"").decode() for name in names[: 2 * count]]
        return list(zip(texts[::2], texts[1::2], strict=True))

    def register(self, span: Span) -> int:
        """Returns a handle for sends from `span`, which lasts until `close`."""
        place = _struct("QQQ8xi", 0x13, span.address, span.nbytes, 0)
        handle = _create("ucp_mem_map", self._context, place)
        self._registered.append((handle, span))
        return handle

    def send(self, tag: int, source: Span, handle: int, on_done: Callable[[], None]) -> None:
        """Starts a send. `handle` is 0 for memory that is not registered."""
        on_host = _struct("I60xQ", 0x140 if handle else 0x40, handle)
        request = self._ucp.ucp_tag_send_nbx(
            self._endpoint, source.address, source.nbytes, tag, on_host
        )
        self._add(_Move(request, False, source, on_done))

    def receive(self, tag: int, destination: Span, on_done: Callable[[], None]) -> None:
        # It always asks for a request, which has the length that came.
        on_host = _struct("I", 0x10040)
        request = self._ucp.ucp_tag_recv_nbx(
            self._worker, destination.address, destination.nbytes, tag, _WHOLE_TAG, on_host
        )
        self._add(_Move(request, True, destination, on_done))

    def poll(self) -> bool:
        """Calls `on_done` of the finished moves, and returns whether anything has happened."""
        progressed = bool(self._ucp.ucp_worker_progress(self._worker))
        for move in [move for move in self._moves if self._is_done(move)]:
            if move in self._moves:
                self._moves.remove(move)
                self._free(move.request)
                move.on_done()
            progressed = True
        if not progressed:
            _check("UCX's connection", self._status.value)
        return progressed

    def close(self) -> None:
        """Gives up the unfinished moves, and lets go of their memory. Safe to repeat."""
        worker, self._worker = self._worker, 0
        if not worker or self._process != forks.process:
            return
        for move in self._moves:
            if move.is_receive:
                self._ucp.ucp_request_cancel(worker, move.request)
        if self._endpoint:
            by_force = _struct("II", 0x10, 1)
            self._drain(worker, self._ucp.ucp_ep_close_nbx(self._endpoint, by_force))
        for move in self._moves:
            self._free(move.request)
        self._ucp.ucp_worker_destroy(worker)
        for handle, _ in self._registered:
            self._ucp.ucp_mem_unmap(self._context, handle)
        self._moves, self._registered = [], []

    def __del__(self) -> None:
        self.close()

    def _add(self, move: _Move) -> None:
        _check("a move in UCX", min(move.request, 0))
        self._moves.append(move)

    def _is_done(self, move: _Move) -> bool:
        if not move.request:
            return True
        if move.is_receive:
            status = self._ucp.ucp_tag_recv_request_test(move.request, self._received)
        else:
            status = self._ucp.ucp_request_check_status(move.request)
        if status == _IN_PROGRESS:
            return False
        _check("a move in UCX", status)
        if move.is_receive and self._received[1] != move.span.nbytes:
            raise NativeError("the peer sent fewer bytes than it had announced")
        return True

    def _drain(self, worker: int, request: int) -> None:
        deadline = time.monotonic() + _DRAIN_LIMIT
        while time.monotonic() < deadline and (
            self._ucp.ucp_worker_progress(worker)
            or (request > 0 and self._ucp.ucp_request_check_status(request) == _IN_PROGRESS)
        ):
            pass
        self._free(max(request, 0))

    def _free(self, request: int) -> None:
        if request:
            self._ucp.ucp_request_free(request)
