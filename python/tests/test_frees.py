"""A link goes on while a GPU's free waits, and tells the peer of an unmapping only after it."""

import asyncio
import contextlib
import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
from support import pair, until

from tensor_relay.engine.memory import frees


@contextlib.contextmanager
def waiting_free():
    gpu_is_idle = threading.Event()
    frees.start(gpu_is_idle.wait)
    try:
        yield
    finally:
        gpu_is_idle.set()


async def pass_one(sender, receiver, array):
    await asyncio.gather(sender.put(array), receiver.receive())


AT_EXIT = """
import os, threading
from tensor_relay.engine.memory import frees
class Slab:
    def __del__(self):
        frees.start(lambda: os.write(1, b"freed"))
slab = Slab()
threading.Thread.start = os.abort
"""


def test_a_free_at_exit_starts_no_thread():
    ended = subprocess.run([sys.executable, "-c", AT_EXIT], capture_output=True, timeout=60)
    assert (ended.returncode, ended.stdout) == (0, b"freed")


async def test_a_slab_is_freed_only_once_its_peers_frees_have_ended():
    async with pair(transport="shm", arrays="numpy") as (sender, receiver):
        (channel, *_) = sender._links[1].channels
        array = sender.empty(4 << 20, np.uint8)
        await pass_one(sender, receiver, array)
        slab = sender._memory.host_pool._index[1][0]
        with waiting_free():
            channel.conceal(slab)
            for _ in range(2):
                await pass_one(sender, receiver, np.arange(3))
            assert slab.id in channel._exposed
        await until(lambda: slab.id not in channel._exposed)


async def test_a_deferred_copy_lets_go_of_its_memory_without_the_collector():
    memory, done = np.zeros(1), asyncio.Event()
    held = weakref.ref(memory)
    gc.disable()
    try:
        with waiting_free():
            frees.after(lambda _=memory: done.set())
            del memory
        await done.wait()
        assert held() is None
    finally:
        gc.enable()


async def test_a_link_lets_go_only_once_frees_have_ended():
    async with pair(transport="shm", arrays="numpy") as (first, second):
        links = first._links[1], second._links[0]
        with waiting_free():
            closing = asyncio.create_task(first.close())
            await until(lambda: all(link._has_let_go for link in links))
            assert not any(link._output_ended for link in links)
        await closing
        await until(lambda: all(link.ended.is_set() for link in links))
