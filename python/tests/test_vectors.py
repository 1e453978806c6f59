"""The vectors that the Java codec is tested with too."""

import struct
from pathlib import Path

import pytest

from tensor_relay.engine import wire
from tensor_relay.engine.handshake import authenticate
from tensor_relay.engine.wire import Frame, Kind, Layout, Offer, Reader, Reason, Spec
from tensor_relay.errors import ProtocolError


def rows():
    text = (Path(__file__).parents[2] / "docs/protocol-vectors.txt").read_text("utf-8")
    lines = [line.split() for line in text.splitlines() if line and not line.startswith("#")]
    return {name: rest for name, *rest in lines}


def pairs(text):
    return dict(pair.split("=") for pair in text.split(",") if pair)


def reason(text):
    kind, words = text.split(",")
    return Reason(Kind[kind.upper()], words)


def spec(text):
    name, dtype, *shape = text.split(",")
    return name, [known for known, _ in wire.DTYPES].index(dtype), tuple(map(int, shape))


def whole(name):
    return bytes.fromhex(rows()[name][-1])


def fields_of(name, skip):
    return Reader(whole(name)[4:], 1 + skip)


# How each kind of field is parsed, written and read.
KINDS = {
    "u8": (int, lambda value: bytes([value]), Reader.u8),
    "i32": (int, wire.i32, Reader.i32),
    "i64": (int, wire.i64, Reader.i64),
    "str": (str, wire.string, Reader.string),
    "blob": (bytes.fromhex, wire.blob, Reader.blob),
    "raw": (bytes.fromhex, bytes, lambda frame: frame.take(len(frame.body) - frame.at)),
    "attrs": (pairs, wire.attributes, Reader.attributes),
    "reason": (reason, wire.reason, Reader.reason),
}


def test_every_frame_is_written_and_read_as_its_vector():
    frames = {name: row for name, row in rows().items() if name not in ("dtypes", "proof")}
    assert {row[0] for row in frames.values()} == set(Frame.__members__)
    for name, (kind, *fields, _) in frames.items():
        written, frame, fields = b"", fields_of(name, 0), iter(fields)
        for field_kind, text in (field.split(":", 1) for field in fields):
            if field_kind == "spec":
                value = Spec(*spec(text), int(next(fields).removeprefix("i32:")))
                written += wire.spec(*value)
                assert frame.spec() == value
            else:
                parse, write, read = KINDS[field_kind]
                written += write(parse(text))
                assert read(frame) == parse(text), name
        assert wire.frame(Frame[kind], written) == whole(name), name


def test_offers_and_chunks_are_built_and_parsed_as_their_vectors():
    specs = [Spec("k", 10, (2, 1024), 1), Spec("scale", 11, (), 0)]
    described = wire.description(True, {"layer": "7"}, [wire.spec(*each) for each in specs])
    assert wire.offer(65537, 2, described, b"\0") == whole("offer-agreed")
    assert fields_of("offer-agreed", 16).offer() == Offer(True, "", {"layer": "7"}, specs, 0)
    described = wire.description(False, None, [wire.spec("", 8, (5_000_000_000,), 4)])
    assert wire.offer(32768, 0, described, wire.location(9, 4096)) == whole("offer-location")
    assert fields_of("offer-inline", 16).offer().key == "step-7"
    assert wire.chunk(32768, 1, 1 << 32, 512) == whole("chunk-tcp")
    assert wire.chunk(32768, 0, 0, 512, wire.read_from(6, 9, 1024)) == whole("chunk-mapped")
    assert fields_of("chunk-strided", 52).layout() == Layout(8, 32, 2, 4, None)
    assert fields_of("chunk-listed", 52).layout() == Layout(8, 8, 0, 2, struct.pack("<2i", 5, 1))
    assert wire.numbered(Frame.COMMIT, 32768) == whole("commit")
    assert wire.on_channel(Frame.TAKEN, 1, 6) == whole("taken")
    assert wire.want(True, 8192, 32) == whole("want")
    assert wire.GRANT_FIELDS.unpack(whole("grant")[5:]) == (5, True, 8192, 9, 16384)


def test_an_offer_that_is_cut_short_breaks_the_protocol():
    body = whole("offer-agreed")[4:]
    for length in range(17, len(body)):
        with pytest.raises(ProtocolError):
            Reader(body[:length], 17).offer()


def test_dtypes_and_the_proof():
    assert rows()["dtypes"] == [f"{name}:{bits}" for name, bits in wire.DTYPES]
    secret, role, dialler, listener, expected = rows()["proof"]
    assert authenticate.proof(secret, role, pairs(dialler), pairs(listener)) == expected
