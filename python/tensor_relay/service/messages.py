"""Packs and unpacks the messages of calls."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensor_relay.engine import wire
from tensor_relay.engine.memory.arrays import Arrays, Packed
from tensor_relay.engine.memory.span import BytesSpan
from tensor_relay.errors import MismatchError, ProtocolError
from tensor_relay.message import Message, Payload

_SPILLED = ":attributes"
_SPILLED_BYTES = 256 << 20
_SPILLED_PAIRS = 1 << 20
_EMPTY = Message()


@dataclass(slots=True)
class Outgoing:
    packed: Packed
    # Whether it still reads the application's tensors, which must not change until it has arrived.
    borrowed: bool


def pack(arrays: Arrays, payload: "Payload | None") -> Outgoing:
    """Takes a GPU tensor behind the calling thread's current stream. Thread-safe."""
    packed = None
    if type(payload) is dict and _SPILLED not in payload:
        try:  # noqa: SIM105 (a context manager costs as much as the packing)
            packed = arrays.pack(payload, None, True)
        except ValueError:
            pass  # Its attributes may only need spilling. Any other error comes again below.
    if packed is None:
        packed = arrays.pack(_fitted(payload), None, True)
    if packed.stream is not None or packed.nbytes > wire.INLINE_BYTES:
        return Outgoing(packed, True)
    # A copy this small costs less than waiting for the receiver's answer.
    parts = packed.parts
    for at, part in enumerate(parts):
        if type(part) is not BytesSpan:
            parts[at] = BytesSpan(part.read())
    return Outgoing(packed, False)


def unpack(message: Message) -> Message:
    """Raises `MismatchError` if it is malformed."""
    if message.names and message.names[-1] == _SPILLED:
        attributes = _read_spilled(message)
        message = Message(message.tensors[:-1], attributes, message.names[:-1], message.source)
    len(message)  # Decodes it.
    return message


def _fitted(payload: "Payload | None") -> Payload:
    if payload is None:
        return _EMPTY
    if isinstance(payload, Mapping):
        return _spill(payload if isinstance(payload, Message) else Message.of(payload))
    return payload


def _spill(message: Message) -> Message:
    """Moves attributes that are too many for an offer into a tensor."""
    if _SPILLED in message.names:
        raise ValueError(f"a tensor cannot be named {_SPILLED!r}")
    attributes = message.attributes
    # A character takes at most four bytes, so most messages need not be encoded to tell.
    characters = sum([len(name) + len(str(text)) + 2 for name, text in attributes.items()])
    if 4 * characters <= wire.ATTRIBUTE_BYTES:
        return message
    if len(attributes) > _SPILLED_PAIRS:
        raise ValueError(f"a message holds at most {_SPILLED_PAIRS} attributes")
    encoded = wire.attributes(attributes, _SPILLED_BYTES - 4)
    if len(encoded) - 4 <= wire.ATTRIBUTE_BYTES:
        return message
    names = message.names or [""] * len(message.tensors)
    return Message([*message.tensors, np.frombuffer(encoded, np.uint8)], {}, [*names, _SPILLED])


def _read_spilled(message: Message) -> dict[str, str]:
    try:
        encoded = Message([message.tensors[-1]], {":type:": "bytes"})
        if message.attributes or message.tensors[-1].shape[:1] > (_SPILLED_BYTES,):
            raise ProtocolError("it is too large, or the offer has attributes too")
        return wire.Reader(encoded[""], 0).attributes(_SPILLED_PAIRS)
    except (ProtocolError, MismatchError) as error:
        raise MismatchError(f"the tensor {_SPILLED!r} is malformed: {error}") from None
