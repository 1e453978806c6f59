import asyncio

import pytest
from support import free_rendezvous, world

import tensor_relay
from tensor_relay import MismatchError
from tensor_relay.engine.handshake import authenticate

SIZE = 24
TCP = {"world_size": SIZE, "device": "cpu", "transport": "tcp"}


async def test_a_ring_dials_only_its_neighbours_and_the_host(monkeypatch):
    dials, dial = [], authenticate.dial
    monkeypatch.setattr(authenticate, "dial", lambda *call: dials.append(call) or dial(*call))
    relays = await world(
        SIZE,
        transport="tcp",
        send_to=lambda rank: [(rank + 1) % SIZE],
        receive_from=lambda rank: [(rank - 1) % SIZE],
    )
    await asyncio.gather(*(relay.close() for relay in relays))
    pairs = {(hello.fields["rank"], hello.fields["target"]) for _, hello, *_ in dials}
    assert SIZE <= len(pairs) <= 4 * SIZE


@pytest.mark.parametrize(("first", "second"), [([5], []), ([], [3])])
async def test_an_edge_that_one_side_lists_is_named(first, second):
    rendezvous = free_rendezvous()
    async with (
        await tensor_relay.connect(rendezvous, rank=0, send_to=[], wait_for=[], **TCP),
        await tensor_relay.connect(rendezvous, rank=3, send_to=first, wait_for=[0], **TCP),
    ):
        with pytest.raises(MismatchError, match="topologies disagree"):
            await tensor_relay.connect(rendezvous, rank=5, send_to=second, wait_for=[3], **TCP)


async def test_a_host_that_closes_at_once_strands_nobody():
    rendezvous = free_rendezvous()

    async def visit(rank):
        async with await tensor_relay.connect(rendezvous, rank=rank, send_to=[], **TCP) as relay:
            return relay.rank

    assert await asyncio.gather(*map(visit, range(SIZE))) == list(range(SIZE))
