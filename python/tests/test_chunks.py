"""A sender that cuts its messages in its own way, rightly or wrongly."""

import asyncio
import itertools

import pytest
import torch
from support import pair

from tensor_relay import Message, PeerLostError
from tensor_relay.engine import wire
from tensor_relay.engine.receive.coverage import Coverage
from tensor_relay.errors import ProtocolError

TENSORS = [torch.arange(1, 9, dtype=torch.uint8), torch.arange(11, 19, dtype=torch.uint8)]


async def receive_cut_as(chunks, monkeypatch):
    """Sends two tensors of 8 bytes as these (tensor, offset, length), and then COMMIT."""
    async with pair(transport="tcp") as (client, server):
        link = client._links[1]

        def send(chunk, *_):
            for part, offset, nbytes in chunks if chunk.part == 0 else ():
                link.connection.send(wire.chunk(chunk.transfer, part, offset, nbytes))
                link.connection.send(TENSORS[part][offset : offset + nbytes].numpy().tobytes())
            return 8

        monkeypatch.setattr(link.channels[0], "send", send)
        putting = asyncio.create_task(client.put(Message.of(dict(zip("ab", TENSORS, strict=True)))))
        try:
            return await server.receive_message()
        finally:
            await asyncio.gather(putting, return_exceptions=True)


async def test_chunks_may_come_in_any_order(monkeypatch):
    chunks = [(1, 6, 2), (0, 5, 3), (0, 0, 2), (1, 0, 6), (0, 2, 3)]
    message = await receive_cut_as(chunks, monkeypatch)
    assert torch.equal(message["a"], TENSORS[0]) and torch.equal(message["b"], TENSORS[1])


@pytest.mark.parametrize(
    ("chunks", "problem"),
    [
        ([(0, 0, 8), (0, 0, 8)], "two chunks overlap"),
        ([(0, 0, 5), (0, 4, 3), (1, 0, 8)], "two chunks overlap"),
        ([(0, 4, 3), (0, 0, 5), (1, 0, 8)], "two chunks overlap"),
        ([(0, 0, 3), (0, 4, 4), (1, 0, 8)], "COMMIT comes before the last chunk"),
    ],
)
async def test_a_message_with_unwritten_bytes_is_never_delivered(chunks, problem, monkeypatch):
    with pytest.raises(PeerLostError, match=problem):
        await receive_cut_as(chunks, monkeypatch)


def test_coverage_agrees_with_a_set_of_bytes():
    for runs in itertools.product(itertools.combinations(range(6), 2), repeat=3):
        coverage, covered = Coverage(), set()
        for start, end in runs:
            if covered.isdisjoint(range(start, end)):
                coverage.add(0, start, end - start)
                covered.update(range(start, end))
            else:
                with pytest.raises(ProtocolError):
                    coverage.add(0, start, end - start)
        assert coverage.nbytes == len(covered)
