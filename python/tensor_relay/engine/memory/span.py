"""Runs of host or GPU memory, by address."""

import ctypes
from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import torch


class Span:
    """Bytes at an address. `owner` keeps them alive."""

    __slots__ = ("address", "nbytes", "on_gpu", "owner")

    def __init__(self, address: int, nbytes: int, on_gpu: bool, owner: object) -> None:
        self.address = address
        self.nbytes = nbytes
        self.on_gpu = on_gpu
        self.owner = owner

    @staticmethod
    def of(buffer: Any) -> "Span":  # noqa: ANN401 (any object with the buffer protocol)
        array = np.frombuffer(buffer, np.uint8)
        return Span(array.ctypes.data, array.size, False, array)

    def slice(self, offset: int, nbytes: int) -> "Span":
        return Span(self.address + offset, nbytes, self.on_gpu, self)

    def has_moved(self) -> bool:
        """Whether its owner has given up these bytes, although it is still held."""
        return False

    def read(self) -> bytes:
        """A copy of host memory."""
        return ctypes.string_at(self.address, self.nbytes)

    def array(self) -> NDArray[np.uint8]:
        """A view of host memory, which keeps this span alive."""
        return np.asarray(ArrayInterface(self, "__array_interface__"))


class BytesSpan(Span):
    """Bytes that cannot change. Most ride in their offer, so nobody asks for their address."""

    __slots__ = ()
    owner: bytes

    def __init__(self, data: bytes) -> None:
        self.nbytes = len(data)
        self.on_gpu = False
        self.owner = data

    @property
    def address(self) -> int:  # type: ignore[override]
        return Span.of(self.owner).address

    def read(self) -> bytes:
        return self.owner


class StorageSpan(Span):
    """Bytes of a torch tensor. It holds the storage, since a tensor can be given another.

    Nothing can keep `resize_` from freeing a storage's memory, so a reader asks `has_moved` first.
    """

    __slots__ = ("_start",)
    owner: Any

    def __init__(self, tensor: "torch.Tensor", nbytes: int, on_gpu: bool) -> None:
        """Raises TypeError unless the storage holds `nbytes` from the tensor's first element."""
        try:
            self.address = address = tensor.data_ptr()
            self.owner = storage = tensor.untyped_storage()
            self._start = start = storage.data_ptr()
        except RuntimeError as error:
            raise TypeError(f"cannot send a tensor without memory of its own: {error}") from None
        self.nbytes = nbytes
        self.on_gpu = on_gpu
        if nbytes and (not start or address + nbytes > start + storage.nbytes()):
            raise TypeError(
                "cannot send a tensor whose storage is empty or too small, as FSDP leaves a "
                "parameter that it has resharded: gather it first"
            )

    def has_moved(self) -> bool:
        start, end = self._start, self.address + self.nbytes
        storage = self.owner
        return self.nbytes > 0 and (storage.data_ptr() != start or end > start + storage.nbytes())


class ArrayInterface:
    """Shows a span to NumPy or PyTorch, which hold this object for as long as they use it."""

    def __init__(self, span: Span, interface: str) -> None:
        self.span = span
        described = {"shape": (span.nbytes,), "typestr": "|u1", "data": (span.address, False)}
        setattr(self, interface, described | {"version": 3, "strides": None})


class Slab(Span):
    """Memory that a peer can map by its `handle`. It is freed with the last reference to it."""

    __slots__ = ("exposed", "free", "from_torch", "handle", "id", "uses")
    _ids = count(1)

    def __init__(self, span: Span, handle: bytes, free: Callable[[], object] | None = None) -> None:
        super().__init__(span.address, span.nbytes, span.on_gpu, span.owner)
        self.handle = handle
        self.free = free
        self.id = next(Slab._ids)
        # The unanswered puts that a peer may read from it.
        self.uses = 0
        # Whether it is PyTorch's, and not a pool's.
        self.from_torch = False
        self.exposed = False

    def __del__(self) -> None:
        if self.free is not None:
            self.free()
