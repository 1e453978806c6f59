"""Seeded nonsense in STATE and in the attributes of calls. It may cost a call or its link."""

import asyncio
import contextlib
import random

import numpy as np
from services import collect, is_idle, new_client, serving
from support import until

from tensor_relay import Message, Status, StatusError
from tensor_relay.engine import wire
from tensor_relay.engine.wire import Frame, Kind, Reason
from tensor_relay.errors import closed
from tensor_relay.service.server.server import Server

TEXTS = ["", "0", "1", "-1", "4", "17", "1e3", "٣", "9" * 19, "9" * 5000, "\0\n", "echo", "who"]
TYPES = ["int", "float", "bool", "bytes", "json", "other"]


def nonsense(chance, names):
    return {name: chance.choice(TEXTS) for name in names if chance.random() < 0.7}


def odd_message(chance):
    attributes = nonsense(chance, "ab") | {f":type:{chance.choice('ab')}": chance.choice(TYPES)}
    spilled = wire.attributes(attributes)[: chance.choice([0, 3, 9, None])]
    tensor = chance.choice([np.frombuffer(spilled, np.uint8), np.zeros(()), np.zeros((2, 2))])
    name = chance.choice(["a", ":attributes"])
    return Message([tensor], chance.choice([{}, attributes]), [name])


def misbehave(chance, link, stream, names):
    """Takes a few steps on a stream, in any order."""
    for _ in range(chance.randrange(4)):
        match chance.randrange(5):
            case 0 | 1 if stream.outbox.closed is None:
                stream.outbox.add(link.arrays.pack(odd_message(chance), None, True), None)
            case 2:
                stream.end(nonsense(chance, names))
            case 3:
                stream.stop_receiving("enough")
            case _:
                stream.reset(Reason(chance.choice(list(Kind)), "no"), closed("reset"))


async def link_of(client):
    await client.call("who", wait_for_ready=True)
    return next(link for link in client._calls.links.pools if link.down is None)


async def test_a_server_survives_a_clients_nonsense(caplog):
    chance = random.Random(1)
    async with serving() as (server, client), new_client(server) as bystander:
        kept = await link_of(bystander)
        for round_ in range(30):
            link, streams = await link_of(client), []
            for n in range(20):
                opening = nonsense(chance, [":route", ":timeout", ":single", ":new", "user"])
                if n % 2:
                    opening = nonsense(chance, [":single"]) | {":route": chance.choice(TEXTS[-2:])}
                stream = link.streams.claim(f"fuzz-{round_}-{n}", opening)
                stream.inbox.subscribe(2)
                stream.start_early(chance.random() < 0.7)
                misbehave(chance, link, stream, [":status"])
                streams.append((stream, opening))
            for _ in range(3):
                await client.call("who")
            for stream, opening in streams:
                if not opening.get(":route") and stream.closing_attributes:
                    assert stream.closing_attributes[":status"] == "13"
                stream.reset(Reason(Kind.CANCELLED, ""), closed("reset"))
            if round_ % 5 == 0:
                link.connection.send(wire.frame(Frame.STATE, chance.randbytes(1)))
                await link.went_down.wait()
        assert await link_of(bystander) is kept
    assert "ERROR" not in caplog.text


async def test_a_client_survives_a_servers_nonsense(caplog, monkeypatch):
    chance, honest = random.Random(2), Server._on_opened

    def on_opened(server, link, stream):
        if stream.attributes[":route"] == "who":
            return honest(server, link, stream)
        if chance.random() < 0.8:
            stream.take_up(wire.attributes(nonsense(chance, [":status"])))
        misbehave(chance, link, stream, [":status", ":message", ":new", "trailer"])
        if chance.random() < 0.1:
            link.connection.send(wire.frame(Frame.STATE, chance.choice([b"", b"\3", b"\2\1"])))
            link.connection.send(wire.frame(Frame.STATE, b"\1"))

    async def call(client):
        with contextlib.suppress(StatusError):
            await collect(client.stream("x", chance.choice([{}, [{}]]), timeout=0.03))

    monkeypatch.setattr(Server, "_on_opened", on_opened)
    async with serving() as (server, client):
        for _ in range(40):
            await link_of(client)
            await asyncio.gather(*(call(client) for _ in range(8)))
        await until(lambda: is_idle(client))
        assert {Status.UNAVAILABLE, Status.INTERNAL, Status.UNKNOWN} <= client.stats().ended.keys()
    assert "ERROR" not in caplog.text


async def test_a_link_refuses_the_default_stream():
    async with serving() as (_, client):
        link = await link_of(client)
        link.outbox.limit = 1
        put = link.outbox.add(link.arrays.pack(np.ones(1), None, False), None)
        await until(lambda: put.settled)
        assert "only calls" in str(put.failure())
