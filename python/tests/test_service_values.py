"""What a message can hold."""

import numpy as np
import pytest
import torch
from services import fails, serving

from tensor_relay import Message, MismatchError, Status

ONE = torch.ones(1)
VALUES = {
    "tensor": torch.arange(6, dtype=torch.bfloat16).view(2, 3),
    "text": "☃\0",
    "bytes": b"\0\xff",
    "empty": b"",
    "int": -(1 << 70),
    "floats": [0.1, 1.0, 1e300, float("nan"), float("-inf"), -0.0],
    "nan": float("nan"),
    "bool": True,
    "none": None,
    "a/b": ONE * 2,
    "a": {"z": ONE, "b": ONE * 3, "x.y": (), "x/y": {}, "x": {"y": ONE * 4}, "": [[]]},
    "keys": {2: ONE * 5, "2": ONE * 6, "$tensor": "a/b", "k" * 2000: (b"x", None, False)},
}


def through(values):
    sent = Message.of(values)
    return Message(sent.tensors, sent.attributes, sent.names)


@pytest.mark.parametrize("transport", ["tcp", "shm"])
async def test_values_go_there_and_back(transport):
    async with serving(transport=transport) as (server, client):
        server.route("again")(lambda request, call: dict(request))
        for padding in ("", "é" * 32_000, "é" * 33_000, "x" * 3_000_000):
            values = VALUES | {"padding": padding}
            reply = await client.call("again", values)
            assert {k: repr(v) for k, v in reply.items()} == {k: repr(v) for k, v in values.items()}


def test_the_wire_form():
    message = Message.of({"n": 7, "f": float("inf"), "b": b"x", "K": [{"keys": ONE}]})
    assert message.names == ["b", "K/0/keys"]
    assert message.attributes == {
        **{"n": "7", ":type:n": "int", "f": "Infinity", ":type:f": "float", ":type:b": "bytes"},
        **{"K": '[{"keys":{"$tensor":"K/0/keys"}}]', ":type:K": "json"},
    }


def test_numpy_scalars_become_python_ones():
    scalars = [np.int8(1), np.float32(0.5), np.bool_(True), np.float64(2), np.str_("s")]
    message = through({"all": scalars, **dict(zip("abcde", scalars, strict=True))})
    assert repr(message["all"]) == repr([message[k] for k in "abcde"]) == "[1, 0.5, True, 2.0, 's']"


def test_what_cannot_come_back_is_refused():
    loop = []
    loop.append(loop)
    for value in ({1}, 1j, np.complex64(1), np.datetime64(1, "ns"), {(1, 2): 3}, loop, object()):
        with pytest.raises(TypeError, match="'x"):
            Message.of({"x": value})
    with pytest.raises(TypeError, match="must be strings"):
        Message.of({1: 2})


MALFORMED = [
    ("int", "1_0"),
    ("int", "9" * 5000),
    ("float", "nan"),
    ("bool", "True"),
    ("bytes", ""),
    ("json", "{"),
    ("json", "[" * 40 + "]" * 40),
    ("json", "[" * 30_000),
    ("json", '{"$tensor":"absent"}'),
    ("json", '[{"$tensor":"t"},{"$tensor":"t"}]'),
    ("json", '{"$bytes":"t"}'),
    ("json", '{"$dict":[[[],1]]}'),
    ("json", '{"$tuple":1}'),
]


async def test_a_malformed_value_costs_only_its_call():
    messages = [Message([ONE], {"x": text, ":type:x": kind}, ["t"]) for kind, text in MALFORMED]
    async with serving() as (server, client):
        server.route("bad")(lambda request, call: messages[request["n"]])
        for n, message in enumerate(messages):
            with pytest.raises(MismatchError, match="'x' is malformed"):
                dict(message)
            with fails(Status.INVALID_ARGUMENT, "'x' is malformed"):
                await client.call("echo", message)
            with fails(Status.INTERNAL, "'x' is malformed"):
                await client.call("bad", {"n": n})
