"""Descriptors, shared memory, threads and forks."""

import asyncio
import contextlib
import errno
import os
import shutil
import socket
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from support import free_rendezvous, pair, until, world

import tensor_relay
from tensor_relay import PeerLostError
from tensor_relay.engine.pipes import LaneSize

MIB = 1 << 20


def sizes_in(folder):
    for path in folder.glob("*/*"):
        with contextlib.suppress(FileNotFoundError):
            yield path.stat().st_size


def bytes_in(folder):
    return sum(sizes_in(folder))


async def arrives(client, server, array):
    _, back = await asyncio.gather(client.put(array), server.receive())
    return np.array_equal(back, array)


def filled(relay, nbytes, value):
    array = relay.empty(nbytes, np.uint8)
    array[:] = value
    return array


@contextlib.contextmanager
def forked(work=lambda: None):
    """A child that has done `work`, and lives until the block ends."""
    here, there = socket.socketpair()
    child = os.fork()
    if child == 0:
        try:
            here.close()
            _held = work()
            there.send(b"done")
            there.recv(1)
        finally:
            os._exit(0)
    there.close()
    try:
        here.settimeout(20)
        assert here.recv(4) == b"done"
        yield
    finally:
        here.close()
        os.waitpid(child, 0)


async def test_pool_tensors_keep_no_descriptors():
    async with pair(arrays="numpy") as (client, server):
        before = len(os.listdir("/proc/self/fd"))
        held = [filled(client, 2 * MIB, n) for n in range(20)]
        for array in held:
            assert await arrives(client, server, array)
        assert len(os.listdir("/proc/self/fd")) <= before


async def test_transfers_go_on_after_the_folder_is_deleted(tmp_path, caplog):
    async with pair(arrays="numpy", shared_memory_directory=str(tmp_path)) as (client, server):
        earlier = filled(client, 2 * MIB, 1)
        for value in (2, 3):
            for folder in tmp_path.iterdir():
                shutil.rmtree(folder)
            for array in (earlier, np.full(5 * MIB, value, np.uint8), filled(client, 9 * MIB, 4)):
                assert await arrives(client, server, array)
        assert not caplog.records
    assert os.listdir(tmp_path) == []


async def test_a_jvm_still_receives_after_the_folder_is_deleted(relay):
    earlier = relay.empty(6 * MIB, np.uint8, "cpu").fill_(5)
    if relay.settings.transport != "tcp":
        shutil.rmtree(relay._memory.shared()._folder)
    await relay.put(earlier)
    assert (await relay.receive()).equal(earlier)


async def test_an_idle_cache_shrinks(tmp_path, monkeypatch):
    monkeypatch.setattr("tensor_relay.engine.memory.memory._SHRINK_PERIOD", 0.02)
    async with pair(arrays="numpy", shared_memory_directory=str(tmp_path)) as (client, server):
        before = bytes_in(tmp_path)
        kept, *burst = [filled(client, 10 * MIB, n) for n in range(5)]
        while burst:
            assert await arrives(client, server, burst.pop())
        await until(lambda: bytes_in(tmp_path) <= before + kept.nbytes)
        assert await arrives(client, server, kept)


async def test_an_idle_mesh_of_sixteen_fits_in_64_mib(tmp_path):
    relays = await world(16, arrays="numpy", close_timeout=0, shared_memory_directory=str(tmp_path))
    try:
        print(f"A mesh of 16 has {bytes_in(tmp_path) / MIB:.0f} MiB of shared memory")
        assert MIB < bytes_in(tmp_path) <= 64 * MIB
        array = np.full(MIB, 7, np.uint8)
        _, back = await asyncio.gather(relays[3].put(array, 11), relays[11].receive())
        assert np.array_equal(back, array)
    finally:
        await asyncio.gather(*(relay.close() for relay in relays))


async def test_staging_slots_exist_only_while_they_are_used(tmp_path, monkeypatch):
    monkeypatch.setattr("tensor_relay.channel.staging._IDLE_PERIOD", 0.02)

    def has_slots():
        return any(size == 4 * MIB for size in sizes_in(tmp_path))

    async with pair(arrays="numpy", shared_memory_directory=str(tmp_path)) as (client, server):
        for value in (1, 2):
            assert not has_slots()
            array = np.full(9 * MIB, value, np.uint8)
            sending = asyncio.ensure_future(arrives(client, server, array))
            while not has_slots():
                assert not sending.done()
                await asyncio.sleep(0)
            assert await sending
            await until(lambda: not has_slots())


async def test_tensors_are_staged_when_shared_memory_is_full(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async with pair(arrays="numpy") as (client, server):
        monkeypatch.setattr(os, "posix_fallocate", full)
        assert await arrives(client, server, np.arange(MIB + 3).astype(np.uint8))


async def test_offers_beyond_a_small_lanes_slots_wait_for_accept(monkeypatch):
    monkeypatch.setattr("tensor_relay.engine.handshake.trial.SMALL_LANE", LaneSize(64 << 10, 2))
    async with pair(arrays="numpy") as (client, server):
        arrays = [filled(client, MIB, n) for n in range(8)]

        async def receive():
            return [(await server.receive()).copy() for _ in arrays]

        *_, back = await asyncio.gather(*map(client.put, arrays), receive())
        assert all(map(np.array_equal, back, arrays))


async def test_a_cache_yields_to_a_need(tmp_path, monkeypatch, caplog):
    allocate = os.posix_fallocate

    def in_40_mib(descriptor, offset, nbytes):
        if bytes_in(tmp_path) + nbytes > 40 * MIB:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        allocate(descriptor, offset, nbytes)

    monkeypatch.setattr(os, "posix_fallocate", in_40_mib)
    async with pair(arrays="numpy", shared_memory_directory=str(tmp_path)) as (client, server):
        client.empty(20 * MIB, np.uint8)
        shared = filled(client, 22 * MIB, 1)
        assert not caplog.records
        private = filled(client, 22 * MIB, 2)
        assert "No space left" in caplog.text
        assert await arrives(client, server, shared) and await arrives(client, server, private)


async def test_a_tensor_that_outlives_its_relay_is_unmapped_when_dropped(tmp_path):
    def mapped():
        return str(tmp_path) in Path("/proc/self/maps").read_text()

    async with pair(arrays="numpy", shared_memory_directory=str(tmp_path)) as (client, server):
        array = filled(client, 4 * MIB, 1)
        assert await arrives(client, server, array)
    assert mapped() and array.all()
    del array
    await until(lambda: not mapped())


async def test_a_large_tensor_arrives_when_no_thread_can_be_started(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    async with pair(arrays="numpy") as (client, server):
        with monkeypatch.context() as limited:
            limited.setattr(threading.Thread, "start", refuse)
            assert await arrives(client, server, filled(client, 4 * MIB, 1))
        assert await arrives(client, server, filled(client, 4 * MIB, 2))


async def test_an_exception_after_a_copy_costs_only_its_link(monkeypatch):
    sink, broken, healthy = await world(3, arrays="numpy", close_timeout=0)

    def fail_once(*_):
        monkeypatch.undo()
        raise MemoryError

    monkeypatch.setattr(sink._links[1].receiver, "_deliver", fail_once)
    async with sink, broken, healthy, asyncio.timeout(10):
        errors = await asyncio.gather(
            broken.put(filled(broken, 4 * MIB, 1), 0), sink.receive(1), return_exceptions=True
        )
        assert [type(error) for error in errors] == [PeerLostError] * 2
        assert (await asyncio.gather(healthy.put(np.array(7), 0), sink.receive(2)))[1] == 7


async def test_a_fence_whose_query_fails_lets_nothing_go_until_it_has_passed():
    from tensor_relay.engine.memory.fences import Fences

    answers, heard = [RuntimeError("it failed"), False, True, True], []

    def query():
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    def passed():
        heard.append(len(answers))
        raise KeyError("the next fence is still told")

    stream = SimpleNamespace(cuda_stream=5, record_event=lambda: SimpleNamespace(query=query))
    fences = Fences(contextlib.nullcontext)
    for _ in range(2):
        fences.add(stream, passed, heard.append)
    await until(lambda: len(heard) == 4)
    assert heard == ["it failed", "it failed", 0, 0]


async def test_the_folders_of_forked_workers_are_swept(tmp_path):
    def connect():
        return asyncio.run(world(2, arrays="numpy", shared_memory_directory=str(tmp_path)))

    with forked(connect):
        async with pair(shared_memory_directory=str(tmp_path)):
            assert len(os.listdir(tmp_path)) == 4
    async with pair(shared_memory_directory=str(tmp_path)):
        assert len(os.listdir(tmp_path)) == 2


async def test_a_forked_child_keeps_no_socket_and_cannot_use_the_relay():
    rendezvous = free_rendezvous()

    def sockets():
        links = set()
        for name in os.listdir("/proc/self/fd"):
            with contextlib.suppress(FileNotFoundError):
                links.add(os.readlink(f"/proc/self/fd/{name}"))
        return {link for link in links if link.startswith("socket:")}

    def connect():
        options = {"world_size": 2, "arrays": "numpy", "timeout": 10}
        return asyncio.gather(
            *(tensor_relay.connect(rendezvous, rank=r, **options) for r in (0, 1))
        )

    def in_child():
        assert not ours & sockets()
        with pytest.raises(RuntimeError, match="parent process"):
            client.empty(1, np.uint8)

    before = sockets()
    client, server = await connect()
    ours = sockets() - before
    assert ours
    with forked(in_child):
        assert await arrives(client, server, np.arange(3))
        await asyncio.gather(client.close(), server.close())
        client, server = await connect()
        await asyncio.gather(client.close(), server.close())
