"""Between the application's tensors and spans of bytes."""

import contextlib
import gc
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tensor_relay.engine import wire
from tensor_relay.engine.memory import dtypes
from tensor_relay.engine.memory.link_pools import LinkPools
from tensor_relay.engine.memory.memory import Memory
from tensor_relay.engine.memory.span import BytesSpan, Span, StorageSpan
from tensor_relay.errors import MismatchError, NativeError
from tensor_relay.message import AnyArray, Message, Payload
from tensor_relay.values import OpaqueTensor, encode

if TYPE_CHECKING:
    import torch

# The methods that give a plain tensor for a DTensor, a pending collective, and so on.
_UNWRAPPERS = ("full_tensor", "to_local", "wait", "dequantize", "to_tensor")
_LITTLE_ENDIAN = "<|=" if sys.byteorder == "little" else "<|"


@dataclass(frozen=True, slots=True)
class _Form:
    """What tensors with one name, dtype, shape and device have in common. A stream repeats one."""

    spec: bytes
    nbytes: int
    on_gpu: bool
    # The description of a message of only this tensor: as a put, and as an element of `send`.
    alone: tuple[bytes, bytes]

    @staticmethod
    def of(spec: wire.Spec) -> "_Form":
        encoded = wire.spec(*spec)
        alone = wire.description(False, None, [encoded]), wire.description(True, None, [encoded])
        return _Form(encoded, spec.nbytes, spec.device != 0, alone)


@dataclass(slots=True)
class Packed:
    """A message that is ready to be offered, once `stream` has passed its work so far."""

    description: bytes
    parts: list[Span]
    nbytes: int
    stream: "torch.cuda.Stream | None"


class Arrays:
    """Takes torch tensors and NumPy arrays, and gives the kind that the relay is set to."""

    def __init__(self, memory: Memory, opaque_dtypes: bool = False) -> None:
        self._memory = memory
        self._opaque_dtypes = opaque_dtypes
        self._gpu = memory.gpu
        self._library: Any = sys.modules["torch"] if memory.uses_torch else np
        self._plain_type = self._library.Tensor if memory.uses_torch else None
        self._form = lru_cache(maxsize=1024)(self._make_form)
        self._bytes_alone = lru_cache(maxsize=1024)(self._describe_bytes_alone)

    def pack(self, payload: Payload, attributes: Mapping[str, str] | None, element: bool) -> Packed:
        if type(payload) is dict and len(payload) == 1 and not attributes:
            ((name, value),) = payload.items()
            if type(value) is bytes:
                nbytes = len(value)
                description = self._bytes_alone(name, nbytes, element)
                return Packed(description, [BytesSpan(value)], nbytes, None)
        if type(payload) is not self._plain_type and isinstance(payload, Mapping):
            return self._pack_mapping(payload, attributes, element)
        form, part = self._describe(payload, "")
        description = form.alone[element]
        if attributes:
            description = wire.description(element, attributes, [form.spec])
        stream = self._gpu.source_stream() if form.on_gpu and self._gpu else None
        return Packed(description, [part], part.nbytes, stream)

    def land(self, spec: wire.Spec) -> Span:
        """Memory for a tensor that is coming, which is the span's `owner`."""
        try:
            dtype, shape = dtypes.from_wire(self._library, spec.dtype, spec.shape)
        except TypeError as error:
            if not self._opaque_dtypes:
                raise MismatchError(str(error)) from None
            flat = self.land(wire.Spec(spec.name, dtypes.UINT8, (spec.nbytes,), spec.device))
            opaque = OpaqueTensor(spec.dtype, spec.shape, flat.owner)
            return Span(flat.address, flat.nbytes, flat.on_gpu, opaque)
        with contextlib.suppress(MemoryError, RuntimeError, ValueError):
            return self._allocate(spec, dtype, shape)
        # Tensors that were dropped in reference cycles hold their memory until a collection.
        gc.collect()
        try:
            return self._allocate(spec, dtype, shape)
        except (MemoryError, RuntimeError, ValueError) as error:
            raise NativeError(f"no memory for {dtype}{list(shape)}: {error}") from None

    def check_device(self, device: object) -> None:
        if str(device) not in self._memory.device_names():
            raise ValueError(f"the tensor is on {device}, and this relay on {self._memory.device}")

    def hand_over(self, span: Span) -> AnyArray:
        tensor: Any = span.owner
        if span.on_gpu and self._gpu:
            self._gpu.hand_over(tensor.data if isinstance(tensor, OpaqueTensor) else tensor)
        return tensor

    def empty(
        self,
        shape: int | Sequence[int],
        dtype: object,
        device: object,
        pools: LinkPools | None = None,
    ) -> AnyArray:
        """A tensor in one link's pools, or else in those that all links share."""
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        if min(shape, default=0) < 0:
            raise ValueError(f"a dimension of {shape} is negative")
        if isinstance(dtype, type):
            dtype = np.dtype(dtype)
        code, wire_shape = dtypes.to_wire(dtype, shape)
        kind, _ = dtypes.from_wire(self._library, code, wire_shape)
        nbytes = math.prod(wire_shape) * wire.DTYPES[code][1] // 8
        gpu = self._gpu if str(device) != "cpu" else None
        if device is not None and str(device) not in self._memory.device_names():
            raise ValueError(f"this relay's device is {self._memory.device}, not {device}")
        if gpu:
            block = (pools.require_gpu() if pools else gpu.pool).take(
                max(1, nbytes), gpu.stream_key()
            )
            return gpu.view(block)[:nbytes].view(kind).view(shape)
        flat = (pools.host if pools else self._memory.host_pool).take(max(8, nbytes)).array()
        if self._library is np:
            return flat[:nbytes].view(kind).reshape(shape)
        return self._library.from_numpy(flat)[:nbytes].view(kind).view(shape)

    def _pack_mapping(
        self, payload: Mapping[str, Any], attributes: Mapping[str, str] | None, element: bool
    ) -> Packed:
        named: Iterable[tuple[str, AnyArray]]
        if type(payload) is not dict and isinstance(payload, Message):
            names = payload.names or [""] * len(payload.tensors)
            named, values = zip(names, payload.tensors, strict=True), payload.attributes
        else:
            tensors, values = encode(payload)
            named = tensors.items()
        specs, parts, nbytes, on_gpu = [], [], 0, False
        for name, tensor in named:
            form, part = self._describe(tensor, name)
            specs.append(form.spec)
            parts.append(part)
            nbytes += part.nbytes
            on_gpu |= part.on_gpu
        if attributes:
            values = {**values, **attributes}
        if len(parts) == 1 and not values:
            description = form.alone[element]
        else:
            description = wire.description(element, values, specs)
        stream = self._gpu.source_stream() if on_gpu and self._gpu else None
        return Packed(description, parts, nbytes, stream)

    def _describe_bytes_alone(self, name: str, nbytes: int, element: bool) -> bytes:
        """The description of a message whose only value is bytes."""
        _, values = encode({name: b""})
        return wire.description(element, values, [wire.spec(name, dtypes.UINT8, (nbytes,), 0)])

    def _allocate(self, spec: wire.Spec, dtype: Any, shape: tuple[int, ...]) -> Span:  # noqa: ANN401
        library = self._library
        if library is np:
            array = np.empty(shape, dtype)
            return Span(array.ctypes.data, array.nbytes, False, array)
        if library.is_inference_mode_enabled():
            # The mode is the thread's, and says nothing about the task that will take this.
            with library.inference_mode(False):
                return self._allocate(spec, dtype, shape)
        if spec.device and self._gpu:
            tensor = self._gpu.empty(shape, dtype)
        else:
            tensor = library.empty(shape, dtype=dtype, device="cpu")
        if type(tensor) is not library.Tensor:
            raise RuntimeError(f"a mode of this thread makes each tensor a {type(tensor).__name__}")
        return Span(tensor.data_ptr(), spec.nbytes, tensor.is_cuda, tensor)

    def _describe(self, tensor: AnyArray, name: str) -> tuple[_Form, Span]:
        try:
            ready = (
                type(tensor) is self._plain_type
                and tensor.is_contiguous()
                and not (tensor.is_conj() or tensor.is_neg() or tensor.is_nested)
            )
        except RuntimeError:
            ready = False  # Some sparse layouts cannot say.
        if not ready:
            if isinstance(tensor, np.ndarray):
                array = _plain_array(tensor)
                form = self._form(name, array.dtype, array.shape, "cpu")
                return form, Span(array.ctypes.data, form.nbytes, False, array)
            if isinstance(tensor, OpaqueTensor):
                return self._describe_opaque(tensor, name)
            tensor = self._densify(tensor)
        form = self._form(name, tensor.dtype, tensor.shape, tensor.device)
        return form, StorageSpan(tensor, form.nbytes, form.on_gpu)

    def _describe_opaque(self, tensor: OpaqueTensor, name: str) -> tuple[_Form, Span]:
        _, part = self._describe(tensor.data, name)
        number = self._gpu.index + 1 if self._gpu and part.on_gpu else 0
        return _Form.of(wire.Spec(name, tensor.code, tensor.shape, number)), part

    def _densify(self, tensor: AnyArray) -> AnyArray:
        _check_plain_tensor(tensor)
        if not tensor.is_meta:
            # This checks the storage, which copying a view would read unchecked.
            StorageSpan(tensor, _extent(tensor), tensor.is_cuda)
        with self._gpu.driver.relaxed() if self._gpu else contextlib.nullcontext():
            return tensor.detach().resolve_conj().resolve_neg().contiguous()

    def _make_form(self, name: str, dtype: object, shape: Sequence[int], device: object) -> _Form:
        self.check_device(device)
        number = self._gpu.index + 1 if self._gpu and str(device) != "cpu" else 0
        return _Form.of(wire.Spec(name, *dtypes.to_wire(dtype, shape), number))


def _extent(view: "torch.Tensor") -> int:
    """The bytes from a view's first element to the end of its last."""
    last = sum((size - 1) * stride for size, stride in zip(view.shape, view.stride(), strict=True))
    return (last + 1) * view.element_size() if view.numel() else 0


def _plain_array(array: NDArray[Any]) -> NDArray[Any]:
    """The array's values, contiguous and little-endian."""
    if type(array) is np.ndarray:
        if array.flags.c_contiguous and array.dtype.byteorder in _LITTLE_ENDIAN:
            return array
    elif isinstance(array, np.ma.MaskedArray):
        raise TypeError("cannot send a masked array: send its filled(), or its data and its mask")
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _check_plain_tensor(tensor: AnyArray) -> None:
    """Refuses anything but a torch tensor whose values are the bytes of its storage."""
    library, kind = sys.modules.get("torch"), type(tensor)
    if library is None or not isinstance(tensor, library.Tensor):
        raise TypeError(f"cannot send a {kind.__name__}: use a tensor or a Message")
    if tensor.is_nested:
        raise TypeError("cannot send a nested tensor: send a Message of its unbind()")
    if kind.__torch_dispatch__ is not library.Tensor.__torch_dispatch__:
        calls = [f"{name}()" for name in _UNWRAPPERS if name in vars(kind)]
        raise TypeError(
            f"cannot send a {kind.__name__}, whose values are not in a storage of its own: "
            f"send {'its ' + ' or '.join(calls) if calls else 'a plain torch.Tensor'}"
        )
    if tensor.layout is not library.strided:
        raise TypeError(f"cannot send a {tensor.layout} tensor: make it dense")
