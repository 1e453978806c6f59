"""A sender that gives its puts keys, as a JVM does."""

import asyncio

import numpy as np
import pytest
from support import pair, until

from tensor_relay import Message, MismatchError
from tensor_relay.engine import wire

ONE = np.ones(1)


def put(relay, key, payload=ONE):
    packed = relay._arrays.pack(payload, None, False)
    # An empty key follows the first flag.
    packed.description = b"\0" + wire.string(key) + packed.description[5:]
    return relay._links[1].put(relay._links[1].outbox, packed, 5)


@pytest.mark.parametrize("failure", ["cancel", "loss"])
async def test_the_retry_of_a_failed_put_is_known_however_many_puts_follow(failure):
    async with pair(arrays="numpy", spin=0, prefetch=6000) as (client, server):
        await asyncio.gather(put(client, "first"), server.receive())
        attempt = asyncio.create_task(put(client, "step", np.array(7)))
        await asyncio.sleep(0)
        server._links[0].poll()
        assert server.stats().incoming == 1 and not attempt.done()
        attempt.cancel() if failure == "cancel" else client._links[1].lose("a test cut it")
        await asyncio.gather(attempt, return_exceptions=True)
        assert await server.receive() == 7
        await until(lambda: client._links[1].down is None and server._links[0].down is None)
        receiving = asyncio.create_task(server.receive())
        await asyncio.gather(*(put(client, str(n)) for n in range(4200)), receiving)
        await put(client, "step", np.array(7))
        assert server.stats().incoming == 4199


async def test_one_key_for_two_different_messages_is_a_mismatch():
    async with pair(arrays="numpy") as (client, server):
        await asyncio.gather(put(client, "step"), server.receive())
        for other in (
            np.ones(2),
            np.ones(1, np.int64),
            Message.of({"named": ONE}),
            Message([ONE], {"layer": "2"}),
        ):
            with pytest.raises(MismatchError, match="key 'step' has arrived with other"):
                await put(client, "step", other)
        await put(client, "step")
        assert server.stats().incoming == 0
