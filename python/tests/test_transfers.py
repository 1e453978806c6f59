import asyncio

import numpy as np
import pytest
import torch
from support import ask, echo, noise, pooled

from tensor_relay import Message, MismatchError, PeerCancelledError
from tensor_relay.engine import wire

SIZES = [0, 1, 4096, 32 << 10, (32 << 10) + 1, (1 << 20) + 3, (21 << 20) + 5]


@pytest.mark.parametrize("in_pool", [False, True])
async def test_every_size_comes_back_on_the_default_stream(relay, in_pool):
    for size in SIZES:
        tensor = pooled(relay, noise(relay, size)) if in_pool else noise(relay, size)
        completion = await relay.put(tensor)
        back = await relay.receive()
        assert back.device == tensor.device
        assert torch.equal(back, tensor), size
        assert completion == (0, size, relay.transport(0, relay.device))


async def test_the_transport_is_the_one_asked_for(relay):
    asked = relay.settings.transport
    expected = ("shm", "cuda-ipc") if asked == "auto" else (asked, asked)
    assert (relay.transport(0), relay.transport(0, relay.device)) == expected


async def test_the_jvm_sees_each_dtype_by_its_name(relay):
    for name, bits in wire.DTYPES:
        if bits >= 8:
            tensor = (noise(relay, 3, 16) % 2).view(getattr(torch, name))
            seen = (await echo(relay, tensor, "describe")).attributes["seen"]
            assert seen == f"{name} {list(tensor.shape)} {relay.device}"
            back = (await echo(relay, tensor)).tensor
            assert back.dtype == tensor.dtype
            assert torch.equal(back.view(torch.uint8), tensor.view(torch.uint8))


async def test_views_scalars_and_numpy_arrays_keep_their_values(relay):
    whole = pooled(relay, torch.randn(64, 48, device=relay.device))
    learned = torch.randn(5, device=relay.device, requires_grad=True)
    conjugate = torch.randn(4, dtype=torch.complex64, device=relay.device).conj()
    for tensor in (whole[7:9], whole.T, whole[:, ::2], whole[3, 4], learned * 2, conjugate):
        assert torch.equal((await echo(relay, tensor)).tensor, tensor)
    for array in (np.arange(6, dtype=">i4"), np.eye(300)[:, ::-1], np.array(2.5, np.float16)):
        back = (await echo(relay, array)).tensor.numpy()
        assert back.shape == array.shape and np.array_equal(back, array)


async def test_a_message_keeps_its_names_and_attributes(relay):
    tensors = {
        "k": noise(relay, 5 << 20),
        "none": noise(relay, 0),
        "v": pooled(relay, noise(relay, 100)),
        "höst": torch.arange(1 << 18),
    }
    back = await echo(relay, Message.of(tensors, {"layer": "7", "": "☃"}))
    assert (back.names, back.attributes, back.source) == ([*tensors], {"layer": "7", "": "☃"}, 0)
    assert all(torch.equal(back[name], tensor) for name, tensor in tensors.items())
    assert (await echo(relay, Message(attributes={"only": "words"}))).tensors == []


async def test_receive_leaves_a_message_of_two_tensors_for_receive_message(relay):
    await relay.put(Message([noise(relay, 1), noise(relay, 2)]))
    with pytest.raises(MismatchError, match="holds 2 tensors"):
        await relay.receive()
    assert [len(tensor) for tensor in (await relay.receive_message()).tensors] == [1, 2]


async def test_concurrent_puts_arrive_in_order(relay):
    tensors = [torch.full((1 + 997 * (n % 40),), n, device=relay.device) for n in range(300)]

    async def receive():
        return [await relay.receive() for _ in tensors]

    *_, back = await asyncio.gather(*map(relay.put, tensors), receive())
    assert all(map(torch.equal, back, tensors))


async def test_pages_and_columns_arrive_packed(relay):
    whole = noise(relay, 300, 5000)
    pages = [299, 0, *range(250, 10, -1)]
    back = await echo(relay, whole, "pages", pages=",".join(map(str, pages)))
    assert torch.equal(back.tensor, whole[pages])
    assert torch.equal((await echo(relay, whole, "columns", count=77)).tensor, whole[:, :77])


async def test_a_retried_put_arrives_once(relay):
    with ask(relay, "retry") as stream:
        assert [chr(tensor.item()) async for tensor in stream] == ["a", "b"]


async def test_a_prepared_put_is_refused_with_a_reason(relay):
    with pytest.raises(PeerCancelledError, match="does not fetch prepared puts"):
        await ask(relay, "prepare").receive()


async def test_the_pool_reuses_blocks_and_frees_slabs_that_the_peer_has_mapped(relay):
    first = relay.empty(1000, torch.float32)
    address = first.data_ptr()
    assert relay.stats().pool_bytes == 4096
    del first
    assert relay.empty(1000, torch.float32).data_ptr() == address
    # Each size needs a new slab, and together they pass what the pool keeps.
    for mib in range(100, 110, 2):
        tensor = relay.empty(mib << 20, torch.uint8)[-9:].fill_(mib)
        assert (await echo(relay, tensor)).tensor.tolist() == [mib] * 9


async def test_bad_input_is_refused_before_anything_is_sent(relay):
    tensor = noise(relay, 1)
    for error, text, call in [
        (TypeError, "cannot send a list", lambda: relay.put([1])),
        (TypeError, "no dtype", lambda: relay.put(torch.zeros(1, dtype=torch.complex128))),
        (TypeError, "no dtype", lambda: relay.put(np.array(["a"]))),
        (TypeError, "make it dense", lambda: relay.put(torch.eye(2).to_sparse())),
        (TypeError, "str to str", lambda: relay.put(tensor, attributes={"n": 1})),
        (ValueError, "is on meta", lambda: relay.put(torch.empty(1, device="meta"))),
        (ValueError, "over the limit", lambda: relay.put(tensor, attributes={"": "x" * 70_000})),
        (ValueError, "at most 4096", lambda: relay.put(Message([tensor] * 4097))),
        (ValueError, "name the peer", lambda: relay.put(tensor, 1)),
        (ValueError, "must be positive", lambda: relay.put(tensor, timeout=0)),
        (ValueError, "needs a name", lambda: relay.stream(0, "")),
        (ValueError, "longer than", lambda: relay.stream(0, "é" * 600)),
        (ValueError, "no edge", lambda: relay.stream(5, "a")),
        (ValueError, "negative", lambda: relay.empty(-1, torch.uint8)),
        (ValueError, "not cuda:9", lambda: relay.empty(1, torch.uint8, "cuda:9")),
    ]:
        with pytest.raises(error, match=text):
            call()
