"""Between the application's tensors and spans of bytes."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from . import wire
from .errors import MismatchError, NativeError
from .memory import Memory
from .message import AnyArray, Message, Payload
from .span import Span

if TYPE_CHECKING:
    import torch

_CODES = {name: code for code, (name, _) in enumerate(wire.DTYPES)}


def _code(dtype: object) -> int:
    name = str(dtype).removeprefix("torch.")
    if name not in _CODES:
        raise TypeError(f"the protocol has no dtype {dtype}")
    return _CODES[name]


@dataclass(frozen=True, slots=True)
class _Form:
    """What tensors with one name, dtype, shape and device have in common. A stream repeats one."""

    spec: bytes
    nbytes: int
    on_gpu: bool
    # The description of a message of only this tensor: as a put, and as an element of `send`.
    alone: tuple[bytes, bytes]


@dataclass(slots=True)
class Parcel:
    """A message that is ready to be offered, once `stream` has passed its work so far."""

    description: bytes
    parts: list[Span]
    stream: "torch.cuda.Stream | None"


class Arrays:
    """Takes torch tensors and NumPy arrays, and gives the kind that the relay is set to."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._gpu = memory.gpu
        self._library: Any = sys.modules["torch"] if memory.uses_torch else np
        self._form = lru_cache(maxsize=1024)(self._make_form)

    def pack(self, payload: Payload, attributes: Mapping[str, str] | None, element: bool) -> Parcel:
        if isinstance(payload, Message):
            attributes = {**payload.attributes, **(attributes or {})}
            names = payload.names or [""] * len(payload.tensors)
            packed = list(map(self._describe, payload.tensors, names))
            description = wire.description(element, attributes, [form.spec for form, _ in packed])
            parts = [part for _, part in packed]
            on_gpu = any(part.on_gpu for part in parts)
        else:
            form, part = self._describe(payload, "")
            description, parts, on_gpu = form.alone[element], [part], form.on_gpu
            if attributes:
                description = wire.description(element, attributes, [form.spec])
        stream = self._gpu.current_stream() if on_gpu and self._gpu else None
        return Parcel(description, parts, stream)

    def land(self, spec: wire.Spec) -> Span:
        """Memory for a tensor that is coming, which is the span's `owner`."""
        name = wire.DTYPES[spec.dtype][0]
        try:
            dtype = self._dtype(name)
        except TypeError as error:
            raise MismatchError(str(error)) from None
        try:
            if self._library is np:
                array = np.empty(spec.shape, dtype)
                return Span(array.ctypes.data, array.nbytes, False, array)
            if spec.device and self._gpu:
                tensor = self._gpu.empty(spec.shape, dtype)
            else:
                tensor = self._library.empty(spec.shape, dtype=dtype, device="cpu")
        except (MemoryError, RuntimeError, ValueError) as error:
            raise NativeError(f"no memory for {name}{list(spec.shape)}: {error}") from None
        return Span(tensor.data_ptr(), spec.nbytes, tensor.is_cuda, tensor)

    def hand_over(self, span: Span) -> AnyArray:
        tensor: Any = span.owner
        if span.on_gpu and self._gpu:
            # Once dropped, its memory is reused only after the caller's kernels have read it.
            tensor.record_stream(self._gpu.current_stream())
        return tensor

    def empty(self, shape: int | Sequence[int], dtype: object, device: object) -> AnyArray:
        """A tensor in the pool."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        if min(shape, default=0) < 0:
            raise ValueError(f"a dimension of {shape} is negative")
        if isinstance(dtype, type):
            dtype = np.dtype(dtype)
        name, bits = wire.DTYPES[_code(dtype)]
        kind = self._dtype(name)
        nbytes = math.prod(shape) * bits // 8
        gpu = self._gpu if str(device) != "cpu" else None
        if device is not None and str(device) not in self._memory.device_names():
            raise ValueError(f"this relay's device is {self._memory.device}, not {device}")
        if gpu:
            block = gpu.pool.take(max(1, nbytes), gpu.current_stream().cuda_stream)
            return gpu.view(block)[:nbytes].view(kind).view(shape)
        flat = self._memory.take_host(max(8, nbytes)).array()
        if self._library is np:
            return flat[:nbytes].view(kind).reshape(shape)
        return self._library.from_numpy(flat)[:nbytes].view(kind).view(shape)

    def _dtype(self, name: str) -> Any:  # noqa: ANN401 (of either library)
        if self._library is np:
            if name.startswith(("bfloat", "float8", "float4", "float6_")):
                raise TypeError(f"NumPy has no dtype {name}")
            return np.dtype(name)
        if not hasattr(self._library, name):
            raise TypeError(f"PyTorch has no dtype {name}")
        return getattr(self._library, name)

    def _describe(self, tensor: AnyArray, name: str) -> tuple[_Form, Span]:
        try:
            dense = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
        except (AttributeError, RuntimeError):
            dense = False
        if not dense:
            if isinstance(tensor, np.ndarray):
                array = np.asarray(tensor, tensor.dtype.newbyteorder("<"), order="C")
                form = self._form(name, array.dtype, array.shape, "cpu")
                return form, Span(array.ctypes.data, form.nbytes, False, array)
            tensor = _densify(tensor)
        form = self._form(name, tensor.dtype, tensor.shape, tensor.device)
        return form, Span(tensor.data_ptr(), form.nbytes, form.on_gpu, tensor)

    def _make_form(self, name: str, dtype: object, shape: Sequence[int], device: object) -> _Form:
        if str(device) not in self._memory.device_names():
            raise ValueError(f"the tensor is on {device}, and this relay on {self._memory.device}")
        number = self._gpu.index + 1 if self._gpu and str(device) != "cpu" else 0
        spec = wire.Spec(name, _code(dtype), tuple(shape), number)
        encoded = wire.spec(*spec)
        alone = wire.description(False, None, [encoded]), wire.description(True, None, [encoded])
        return _Form(encoded, spec.nbytes, number != 0, alone)


def _densify(tensor: AnyArray) -> AnyArray:
    library = sys.modules.get("torch")
    if library is None or not isinstance(tensor, library.Tensor):
        raise TypeError(f"cannot send a {type(tensor).__name__}: use a tensor or a Message")
    if tensor.layout is not library.strided:
        raise TypeError(f"cannot send a {tensor.layout} tensor: make it dense")
    return tensor.detach().resolve_conj().resolve_neg().contiguous()
