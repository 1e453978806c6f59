"""Between the dtypes and shapes of PyTorch or NumPy, and those of the protocol."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensor_relay.engine import wire

_CODES = {name: code for code, (name, _) in enumerate(wire.DTYPES)}
UINT8 = _CODES["uint8"]
_FP4 = "float4_e2m1fn"
# PyTorch's element is a byte with two of the protocol's, along the last dimension.
_FP4_PAIR = "float4_e2m1fn_x2"


def to_wire(dtype: object, shape: Sequence[int]) -> tuple[int, tuple[int, ...]]:
    """The protocol's code and shape for an array. Raises TypeError if there are none."""
    name = str(dtype).removeprefix("torch.")
    if name == _FP4_PAIR:
        if not shape:
            raise TypeError(f"a {dtype} tensor needs a dimension to hold its pair: reshape it to 1")
        return _CODES[_FP4], (*shape[:-1], 2 * shape[-1])
    if name not in _CODES:
        raise TypeError(f"the protocol has no dtype {dtype}")
    if wire.DTYPES[_CODES[name]][1] < 8:
        raise TypeError(
            f"an array of {dtype} has a byte for each element, and the protocol packs them: "
            f"send its view as uint8, or packed FP4 as torch.{_FP4_PAIR}"
        )
    return _CODES[name], tuple(shape)


def from_wire(library: Any, code: int, shape: tuple[int, ...]) -> tuple[Any, tuple[int, ...]]:  # noqa: ANN401
    """The dtype and shape in `library`, torch or numpy. Raises TypeError if there are none."""
    name = wire.DTYPES[code][0]
    if library is np:
        if name.startswith(("bfloat", "float8", "float4", "float6_")):
            raise TypeError(f"NumPy has no dtype {name}")
        return np.dtype(name), shape
    if name == _FP4:
        if not shape or shape[-1] % 2:
            raise TypeError(f"PyTorch holds {name} in pairs, and {list(shape)} has no even rows")
        name, shape = _FP4_PAIR, (*shape[:-1], shape[-1] // 2)
    if not hasattr(library, name):
        raise TypeError(f"PyTorch has no dtype {name}")
    return getattr(library, name), shape
