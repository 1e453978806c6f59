"""What a server shows each client, and what an idle one costs it."""

import asyncio
import errno
import os
import shutil

import numpy as np
import pytest
from services import fails, listening, new_client, new_server, serving
from support import until

from tensor_relay import Status
from tensor_relay.channel.private import PrivateShmChannel
from tensor_relay.engine.memory.shm import SharedDirectory
from tensor_relay.errors import NativeError

LARGE = np.arange(1 << 20)


def slabs_in(root):
    return [path for path in root.glob("*/*") if path.name != "lock"]


def channels_of(server):
    return [link.channels[0] for link in server._calls.links.pools]


async def echoes(client):
    return np.array_equal((await client.call("echo", LARGE)).tensor, LARGE)


async def test_memory_is_made_on_first_use_and_freed_after_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr("tensor_relay.engine.memory.link_pools._SHRINK_PERIOD", 0.1)
    async with serving(shared_memory_directory=str(tmp_path)) as (server, client):
        await client.call("who")
        assert isinstance(channels_of(server)[0], PrivateShmChannel) and not slabs_in(tmp_path)
        for _ in range(2):
            assert await echoes(client) and slabs_in(tmp_path)
            await until(lambda: not slabs_in(tmp_path) and not server.stats().held.pool_bytes)
    assert not os.listdir(tmp_path)


async def test_one_clients_pool_is_never_shown_to_another():
    kept = []
    async with serving(transport="shm") as (server, first), new_client(server) as second:

        @server.route("kept")
        async def same_tensor(request, call):
            kept.append(kept[0] if kept else call.empty(100_000, np.uint8).fill_(7))
            return kept[0]

        for client in (first, second):
            assert (await client.call("kept")).tensor.eq(7).all()
        one, other = channels_of(server)
        assert one._exposed and other._exposed and not one._exposed.keys() & other._exposed.keys()
        (slab,) = one._exposed.values()
        with pytest.raises(NativeError, match="outside its own folder"):
            other._map(slab.handle, slab.nbytes)


async def test_a_client_that_names_anothers_folder_gets_no_shared_memory(tmp_path, monkeypatch):
    options = {"shared_memory_directory": str(tmp_path)}
    async with serving(**options) as (server, honest), new_client(server, **options) as other:
        await honest.call("who")
        victim, mark = honest._calls.links.memory.shared()._folder, SharedDirectory.mark

        def lie(self, name):
            return victim / name if name.startswith("client") else mark(self, name)

        monkeypatch.setattr(SharedDirectory, "mark", lie)
        assert await echoes(other)
        assert [channel.name for channel in channels_of(server)] == ["shm", "tcp"]


async def test_a_named_transport_never_falls_back(tmp_path):
    async with new_server(transport="shm") as server:
        for options, text in [
            ({"transport": "tcp"}, "asks for transport"),
            ({"shared_memory_directory": str(tmp_path)}, "not on this host"),
        ]:
            async with new_client(server, **options) as client:
                with fails(Status.UNAVAILABLE, text):
                    await client.call("who")


@pytest.mark.parametrize("trouble", ["full", "partly full", "deleted"])
async def test_chunks_take_the_socket_when_shared_memory_fails(trouble, tmp_path, monkeypatch):
    allocate = os.posix_fallocate

    def limited(*arguments):
        if len(slabs_in(tmp_path)) > (trouble == "partly full"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        allocate(*arguments)

    async with serving(transport="shm", shared_memory_directory=str(tmp_path)) as (_, client):
        if trouble == "deleted":
            assert await echoes(client)
            for folder in tmp_path.iterdir():
                shutil.rmtree(folder)
        else:
            monkeypatch.setattr(os, "posix_fallocate", limited)
        assert all(await asyncio.gather(*(echoes(client) for _ in range(3))))


async def test_an_idle_client_costs_no_thread_and_little_memory():
    def usage(child):
        with open(f"/proc/{child.pid}/status") as status:
            fields = dict(line.split(":", 1) for line in status)
        return int(fields["Threads"]), int(fields["VmRSS"].split()[0])

    async with asyncio.timeout(40), listening() as (child, address):
        clients = [new_client(address) for _ in range(301)]
        await clients[0].call("echo", {})
        threads, kib = usage(child)
        await asyncio.gather(*(client.call("echo", np.ones(100)) for client in clients))
        now = usage(child)
        await asyncio.gather(*(client.close() for client in clients))
        print(f"{(now[1] - kib) / 300:.0f} KiB a client")
        assert now[0] == threads and (now[1] - kib) / 300 < 256
