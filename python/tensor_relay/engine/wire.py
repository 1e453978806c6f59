"""The codec: fields, frames and their limits, as in docs/protocol.md."""

import math
import struct
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from tensor_relay.errors import (
    Cause,
    MismatchError,
    PeerCancelledError,
    ProtocolError,
    RejectedError,
    RelayClosedError,
    RelayError,
    check,
)

VERSION = 1
FRAME_BYTES = 1 << 20
HANDSHAKE_BYTES = 32 << 10
INLINE_BYTES = 32 << 10
NAME_BYTES = 1024
ATTRIBUTE_BYTES = 64 << 10
MESSAGE_TENSORS = 4096
MAX_RUNS = 1 << 16
STREAMS = 16_384
WANTED_GRANTS = 1024
SLOT_BITS = 15
SLOT_MASK = (1 << SLOT_BITS) - 1
DEFAULT_STREAM = 0
PREPARED_STREAM = 1

# Names and bits, in the order of their codes.
DTYPES = (
    ("bool", 8),
    ("uint8", 8),
    ("int8", 8),
    ("uint16", 16),
    ("int16", 16),
    ("uint32", 32),
    ("int32", 32),
    ("uint64", 64),
    ("int64", 64),
    ("float16", 16),
    ("bfloat16", 16),
    ("float32", 32),
    ("float64", 64),
    ("complex64", 64),
    ("float8_e4m3fn", 8),
    ("float8_e5m2", 8),
    ("float8_e8m0fnu", 8),
    ("float8_e4m3fnuz", 8),
    ("float8_e5m2fnuz", 8),
    ("float4_e2m1fn", 4),
    ("float6_e2m3fn", 6),
    ("float6_e3m2fn", 6),
)


class Frame(IntEnum):
    HANDSHAKE = 1
    PING = 2
    BYE = 3
    STATE = 4
    OPEN = 10
    JOIN = 11
    LIMIT = 12
    END = 13
    STOP = 14
    RESET = 15
    OFFER = 20
    PARK = 21
    ACCEPT = 22
    CHUNK = 23
    COMMIT = 24
    DONE = 25
    WITHDRAW = 26
    REFUSE = 27
    DROPPED = 28
    EXPORT = 30
    UNEXPORT = 31
    UNMAPPED = 32
    TAKEN = 33
    WANT = 42
    GRANT = 43
    WAIVE = 44


class Kind(IntEnum):
    CANCELLED = 0
    FAILED = 1
    REJECTED = 2
    BUSY = 3
    MISMATCH = 4
    CLOSED = 5
    WITHDRAWN = 6


class ParkReason(IntEnum):
    NO_SUBSCRIBER = 0
    NO_DEMAND = 1
    NOT_FETCHED = 2
    BUDGET = 3
    FINDING_MEMORY = 4
    BEHIND_ANOTHER = 5


class Attachment(IntEnum):
    NONE = 0
    LOCATION = 1
    INLINE = 2


class Interest(IntEnum):
    """What a LIMIT says of its stream's subscriber, and of where a GPU's tensors may be written."""

    NONE = 0
    SUBSCRIBED = 1
    GRANTS_HOST = 2
    GRANTS_GPU = 3


class Farewell(IntEnum):
    DRAINED = 0
    CUT_SHORT = 1
    BROKEN = 2


def printable(text: str) -> str:
    """Text from or for a peer, cut short and unable to forge a log line."""
    if len(text) <= 1000 and text.isprintable():
        return text
    return "".join(c if c.isprintable() else "?" for c in text[:1000])


class Reason(NamedTuple):
    """Why one side ended a transfer or a stream, as it tells the other."""

    kind: Kind
    text: str

    def cause(self, peer: str, subject: str) -> Cause:
        def error() -> RelayError:
            if self.kind in (Kind.CANCELLED, Kind.FAILED):
                message = f"{peer} {self.kind.name.lower()} {subject}: {self.text}"
                return PeerCancelledError(message, self.text, self.kind == Kind.FAILED)
            if self.kind == Kind.MISMATCH:
                return MismatchError(f"{peer} cannot take {subject}: {self.text}")
            if self.kind == Kind.CLOSED:
                return RelayClosedError(f"{peer} is closing, and refused {subject}", retryable=True)
            return RejectedError(f"{peer} rejected {subject}: {self.text}", self.kind == Kind.BUSY)

        return error


# Why streams and puts end with their link. It is never sent.
LINK_DOWN = Reason(Kind.CANCELLED, "the link is down")


class Spec(NamedTuple):
    """One tensor of an offer. `device` is 0 for the host, else 1 + the GPU's index."""

    name: str
    dtype: int
    shape: tuple[int, ...]
    device: int

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * DTYPES[self.dtype][1] // 8


class Offer(NamedTuple):
    element: bool
    key: str
    attributes: dict[str, str]
    specs: list[Spec]
    attachment: int


class Layout(NamedTuple):
    """Equal runs of a slab. Run `r` starts at `r` units, or at the `r`-th i32 of the index."""

    run: int
    unit: int
    skip: int
    runs: int
    index_bytes: bytes | None


I32 = struct.Struct("<i")
I64 = struct.Struct("<q")
HEAD = struct.Struct("<iB")
LIMIT_FIELDS = struct.Struct("<qqB")
GRANT_FIELDS = struct.Struct("<q?qqq")
_WANT = struct.Struct("<?qi")
_WRITE = struct.Struct("<Bq")
_OFFER_HEAD = struct.Struct("<iBqq")
_OFFER = Frame.OFFER.value
_INLINE = bytes([Attachment.INLINE])
_LOCATION = struct.Struct("<Bqq")
_CHUNK = struct.Struct("<qiqq")
NO_ATTRIBUTES = I32.pack(0)
i32 = I32.pack
i64 = I64.pack


def blob(value: bytes) -> bytes:
    return i32(len(value)) + value


def string(value: str) -> bytes:
    encoded = value.encode()
    return i32(len(encoded)) + encoded


def name(value: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"a name must be a str, not {type(value).__name__}")
    if len(value.encode()) > NAME_BYTES:
        raise ValueError(f"a name is longer than {NAME_BYTES} bytes")
    return string(value)


def attributes(values: Mapping[str, str] | None, most: int = ATTRIBUTE_BYTES) -> bytes:
    if not values:
        return NO_ATTRIBUTES
    fields: list[bytes] = []
    for key, value in values.items():
        if not isinstance(key, str) or not isinstance(value, str):
            raise TypeError(f"attributes map str to str, not {key!r} to {value!r}")
        first, second = key.encode(), value.encode()
        fields += i32(len(first)), first, i32(len(second)), second
    pairs = b"".join(fields)
    if len(pairs) > most:
        raise ValueError(f"attributes take {len(pairs)} bytes, over the limit of {most}")
    return i32(len(values)) + pairs


def reason(value: Reason) -> bytes:
    return bytes([value.kind]) + string(printable(value.text))


def spec(tensor_name: str, dtype: int, shape: tuple[int, ...], device: int) -> bytes:
    return name(tensor_name) + struct.pack(f"<BB{len(shape)}qi", dtype, len(shape), *shape, device)


def frame(kind: Frame, fields: bytes = b"") -> bytes:
    return HEAD.pack(len(fields) + 1, kind) + fields


def numbered(kind: Frame, number: int, fields: bytes = b"") -> bytes:
    """A frame about the stream or the transfer with this number."""
    return frame(kind, i64(number) + fields)


def on_channel(kind: Frame, channel: int, number: int, fields: bytes = b"") -> bytes:
    """A frame about a slab or a read of a channel."""
    return frame(kind, bytes([channel]) + i64(number) + fields)


def description(element: bool, values: Mapping[str, str] | None, specs: Sequence[bytes]) -> bytes:
    """The fields of an OFFER between the stream and the attachment, with no key or request id."""
    listed = b"".join(specs)
    if len(specs) > MESSAGE_TENSORS or len(listed) > FRAME_BYTES // 2:
        raise ValueError(
            f"a message holds at most {MESSAGE_TENSORS} tensors, with 512 KiB of names and shapes"
        )
    head = b"\1\0\0\0\0\0\0\0\0" if element else b"\0\0\0\0\0\0\0\0\0"
    return head + attributes(values) + i32(len(specs)) + listed


def offer(transfer: int, stream: int, described: bytes, attachment: bytes) -> bytes:
    length = 17 + len(described) + len(attachment)
    return _OFFER_HEAD.pack(length, _OFFER, transfer, stream) + described + attachment


def inline_offer(transfer: int, stream: int, described: bytes, data: bytes) -> bytes:
    """An offer with its tensor's bytes, which it copies once."""
    head = _OFFER_HEAD.pack(18 + len(described) + len(data), _OFFER, transfer, stream)
    return b"".join((head, described, _INLINE, data))


def location(slab: int, offset: int) -> bytes:
    return _LOCATION.pack(1, slab, offset)


def written_into(grant: int) -> bytes:
    return _WRITE.pack(4, grant)


def grant_for(nbytes: int, on_gpu: bool) -> int:
    """The size of the grant for a tensor, or 0 if there is none."""
    if not 0 < nbytes <= (32 << 20 if on_gpu else 1 << 20):
        return 0
    unit = min(max(1 << (nbytes - 1).bit_length(), 4096), 2 << 20)
    return -(-nbytes // unit) * unit


def want(on_gpu: bool, size: int, count: int) -> bytes:
    return frame(Frame.WANT, _WANT.pack(on_gpu, size, count))


def chunk(transfer: int, part: int, offset: int, length: int, where: bytes = b"") -> bytes:
    return frame(Frame.CHUNK, _CHUNK.pack(transfer, part, offset, length) + where)


def read_from(read_id: int, slab: int, offset: int) -> bytes:
    """What a CHUNK adds on a mapped channel, for bytes in one piece."""
    return struct.pack("<qqqB", read_id, slab, offset, 0)


class Reader:
    """The fields of one frame, which are untrusted."""

    __slots__ = ("at", "body")

    def __init__(self, body: bytes, at: int = 1) -> None:
        self.body = body
        self.at = at

    def take(self, length: int) -> bytes:
        start = self.at
        self.at = start + length
        if length < 0 or self.at > len(self.body):
            raise ProtocolError("a frame ends inside a field")
        return self.body[start : self.at]

    def u8(self) -> int:
        return self.take(1)[0]

    def i32(self) -> int:
        try:
            value: int = I32.unpack_from(self.body, self.at)[0]
        except struct.error:
            raise ProtocolError("a frame ends inside a field") from None
        self.at += 4
        return value

    def i64(self) -> int:
        try:
            value: int = I64.unpack_from(self.body, self.at)[0]
        except struct.error:
            raise ProtocolError("a frame ends inside a field") from None
        self.at += 8
        return value

    def count(self, most: int) -> int:
        value = self.i32()
        check(0 <= value <= most, "a count is out of range")
        return value

    def code(self, codes: int) -> int:
        value = self.u8()
        check(value < codes, "a code is unknown")
        return value

    def blob(self) -> bytes:
        return self.take(self.i32())

    def string(self) -> str:
        return self.take(self.i32()).decode("utf-8", "replace")

    def attributes(self, most: int = ATTRIBUTE_BYTES // 8) -> dict[str, str]:
        return {self.string(): self.string() for _ in range(self.count(most))}

    def reason(self) -> Reason:
        return Reason(Kind(self.code(len(Kind))), printable(self.string()))

    def spec(self) -> Spec:
        tensor_name, dtype, rank = self.string(), self.code(len(DTYPES)), self.u8()
        shape = struct.unpack(f"<{rank}q", self.take(8 * rank))
        check(min(shape, default=0) >= 0, "a dimension is negative")
        return Spec(tensor_name, dtype, shape, self.count(1 << 15))

    def offer(self) -> Offer:
        """Reads from after the stream's number up to what the attachment adds."""
        element, key = self.u8() != 0, self.string()
        self.blob()
        values = self.attributes()
        specs = [self.spec() for _ in range(self.count(MESSAGE_TENSORS))]
        attachment = self.code(len(Attachment))
        check(
            attachment == Attachment.NONE or len(specs) == 1,
            "only one tensor can ride in its offer",
        )
        return Offer(element, key, values, specs, attachment)

    def layout(self) -> Layout | None:
        form = self.code(3)
        if form == 0:
            return None
        run, unit, skip, runs = self.i64(), self.i64(), self.i64(), self.count(MAX_RUNS)
        check(run > 0 and unit > 0 and 0 <= skip < run, "a layout's sizes are out of range")
        return Layout(run, unit, skip, runs, self.take(4 * runs) if form == 2 else None)
