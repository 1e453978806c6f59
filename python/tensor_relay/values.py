"""Between a mapping of values and a message's tensors and attributes.

A message maps strings to tensors, strings, bytes, ints, floats, bools and `None`, and to dicts,
lists and tuples of these, up to 32 deep. Nothing is pickled. A NumPy scalar arrives as Python's,
a named tuple as a tuple, and any mapping as a dict. Anything else is a `TypeError` that names
its path. Only a tensor's name may start with `:`. A message lists its tensors before its other
values, and a nested dict keeps its order.

`None` and nested values have the type `json`, in this form:

- `None`, a bool, a string, a list: itself.
- an int; a finite float: a number without a fraction or an exponent; one with either.
- any other float: `{"$float": "NaN"}`, `"Infinity"` or `"-Infinity"`.
- a tensor; bytes: `{"$tensor": NAME}`; `{"$bytes": NAME}`, whose tensor is uint8 of one
  dimension.
- a tuple: `{"$tuple": [...]}`.
- a dict whose keys are strings that do not start with `$`: an object.
- any other dict, whose keys are strings or ints: `{"$dict": [[KEY, VALUE], ...]}`.

`NAME` is a tensor of the message, and is used once. It is the value's path, cut to 240
characters, with `#N` added if that is taken. So `{"K": [{"keys": t}]}` has the tensor
`K/0/keys`, and the attribute `K` is `[{"keys":{"$tensor":"K/0/keys"}}]`.

Reading a message with a malformed value raises `MismatchError`. In a call, such a request is
`INVALID_ARGUMENT`, and such a reply `INTERNAL`. A call's message may have 2^20 attributes in 256
MiB, and a relay's 64 KiB.
"""

import json
import math
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensor_relay.errors import MismatchError

MAX_DEPTH = 32
DECIMAL = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INTEGER = re.compile(r"[-+]?[0-9]+")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}
_TYPE = ":type:"
_SCALARS = frozenset({str, int, float, bool})
# So that a path and a suffix fit in a tensor's name, at four bytes a character.
_PATH_CHARACTERS = 240


@dataclass(frozen=True, slots=True, eq=False)
class OpaqueTensor:
    """A tensor whose dtype this side's library lacks. It can be sent on as it came."""

    # The protocol's code of the dtype.
    code: int
    shape: tuple[int, ...]
    # Its bytes, as uint8.
    data: Any


def is_tensor(value: object) -> bool:
    if isinstance(value, (np.ndarray, OpaqueTensor)):
        return True
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "Tensor", ()))


def encode(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors by name, and the attributes."""
    tensors: dict[str, Any] = {}
    attributes: dict[str, str] = {}
    for key, value in values.items():
        if not isinstance(key, str):
            raise TypeError(f"a message's keys must be strings, not {key!r}")
        if type(value) not in _SCALARS and is_tensor(value):
            tensors[key] = value
            continue
        if key.startswith(":"):
            raise ValueError(f"a key cannot start with ':', as {key!r} does")
        if isinstance(value, np.generic):
            value = _python_scalar(value)
        if isinstance(value, str):
            attributes[key] = value
            continue
        if isinstance(value, bool):
            kind, attributes[key] = "bool", "true" if value else "false"
        elif isinstance(value, int):
            kind, attributes[key] = "int", int.__repr__(value)
        elif isinstance(value, float):
            text = float.__repr__(value)
            kind, attributes[key] = "float", _NOT_FINITE.get(text, text)
        elif isinstance(value, bytes | bytearray | memoryview):
            kind, tensors[key] = "bytes", np.frombuffer(bytes(value), np.uint8)
        else:
            form = _Flattener(tensors, values).flatten(value, key, 1)
            kind = "json"
            attributes[key] = json.dumps(form, ensure_ascii=False, separators=(",", ":"))
        attributes[_TYPE + key] = kind
    return tensors, attributes


def decode(tensors: dict[str, Any], attributes: Mapping[str, str]) -> dict[str, Any]:
    """Turns the tensors by name into all values. What a peer sent is untrusted."""
    others: dict[str, Any] = {}
    key = ""
    try:
        for name, text in attributes.items():
            if not name.startswith(":"):
                key = name
                kind = attributes.get(_TYPE + key)
                others[key] = text if kind is None else _parse(kind, text, tensors)
            elif name.startswith(_TYPE):
                key = name.removeprefix(_TYPE)
                if text == "bytes":
                    others[key] = _to_bytes(_take(tensors, key))
                elif text in ("int", "float", "bool", "json") and key not in attributes:
                    raise ValueError("it has only a type")
    except (ValueError, RecursionError) as error:
        raise MismatchError(f"the value {key[:200]!r} is malformed: {error}") from None
    for key, value in others.items():
        tensors.setdefault(key, value)
    return tensors


def _python_scalar(value: np.generic) -> object:
    """Leaves one that Python cannot hold exactly, such as a long double or a date."""
    exact = value.dtype.kind in "biuUS" or (value.dtype.kind == "f" and value.itemsize <= 8)
    return value.item() if exact else value


class _Flattener:
    """Makes the JSON form of one nested value, and moves its tensors out of it."""

    def __init__(self, tensors: dict[str, Any], reserved: Mapping[str, Any]) -> None:
        self._tensors = tensors
        self._reserved = reserved

    def flatten(self, value: object, path: str, depth: int) -> object:
        if isinstance(value, np.generic):
            value = _python_scalar(value)
        if value is None or isinstance(value, str | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$float": _NOT_FINITE[float.__repr__(value)]}
        if isinstance(value, bytes | bytearray | memoryview):
            return {"$bytes": self._add(path, np.frombuffer(bytes(value), np.uint8))}
        if is_tensor(value):
            return {"$tensor": self._add(path, value)}
        if not isinstance(value, Mapping | list | tuple):
            raise TypeError(
                f"cannot send the {type(value).__name__} at {path!r}: a message holds tensors, "
                "strings, bytes, ints, floats, bools and None, and dicts, lists and tuples of them"
            )
        if depth > MAX_DEPTH:
            raise TypeError(f"{path!r} is nested over {MAX_DEPTH} deep, or holds itself")
        if isinstance(value, Mapping):
            return self._flatten_mapping(value, path, depth)
        items = [self.flatten(item, f"{path}/{n}", depth + 1) for n, item in enumerate(value)]
        return {"$tuple": items} if isinstance(value, tuple) else items

    def _flatten_mapping(self, value: Mapping[Any, Any], path: str, depth: int) -> object:
        pairs = []
        for key, item in value.items():
            plain = _python_scalar(key) if isinstance(key, np.generic) else key
            if not isinstance(plain, str | int):
                raise TypeError(f"the keys at {path!r} must be strings or ints, not {key!r}")
            pairs.append((plain, self.flatten(item, f"{path}/{plain}", depth + 1)))
        if all(isinstance(key, str) and not key.startswith("$") for key, _ in pairs):
            return dict(pairs)
        return {"$dict": pairs}

    def _add(self, path: str, tensor: object) -> str:
        name = path[:_PATH_CHARACTERS]
        number = len(self._tensors)
        while name in self._tensors or name in self._reserved:
            name, number = f"{path[:_PATH_CHARACTERS]}#{number}", number + 1
        self._tensors[name] = tensor
        return name


def _parse(kind: str, text: str, tensors: dict[str, Any]) -> object:
    if kind == "int":
        _require(_INTEGER.fullmatch(text) is not None, "it is no int")
        return int(text)
    if kind == "float":
        _require(text in _NOT_FINITE.values() or bool(DECIMAL.fullmatch(text)), "it is no float")
        return float(text)
    if kind == "bool":
        _require(text in ("true", "false"), "it is no bool")
        return text == "true"
    # A type of a later release stays text.
    return _rebuild(json.loads(text), tensors, 1) if kind == "json" else text


def _rebuild(form: object, tensors: dict[str, Any], depth: int) -> object:
    alone = isinstance(form, dict) and len(form) == 1
    match form:
        case {"$tensor": str(name)} if alone:
            return _take(tensors, name)
        case {"$bytes": str(name)} if alone:
            return _to_bytes(_take(tensors, name))
        case {"$float": str(text)} if alone:
            return _parse("float", text, tensors)
        case list() | dict() if depth > MAX_DEPTH:
            raise ValueError(f"it is nested over {MAX_DEPTH} deep")
        case list():
            return [_rebuild(item, tensors, depth + 1) for item in form]
        case {"$tuple": list(items)} if alone:
            return tuple(_rebuild(item, tensors, depth + 1) for item in items)
        case {"$dict": list(pairs)} if alone:
            _require(all(map(_is_pair, pairs)), "a $dict holds something other than pairs")
            return {key: _rebuild(item, tensors, depth + 1) for key, item in pairs}
        case dict():
            _require(not any(key.startswith("$") for key in form), "a key with $ is unknown")
            return {key: _rebuild(item, tensors, depth + 1) for key, item in form.items()}
    return form


def _is_pair(pair: object) -> bool:
    return isinstance(pair, list) and len(pair) == 2 and isinstance(pair[0], str | int)


def _take(tensors: dict[str, Any], name: str) -> object:
    _require(name in tensors, "it names a tensor that is missing, or used twice")
    return tensors.pop(name)


def _to_bytes(tensor: Any) -> bytes:  # noqa: ANN401
    is_uint8 = str(getattr(tensor, "dtype", "")) in ("uint8", "torch.uint8")
    _require(is_uint8 and tensor.ndim == 1, "bytes are a uint8 tensor of one dimension")
    return bytes((tensor if isinstance(tensor, np.ndarray) else tensor.cpu().numpy()).data)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
