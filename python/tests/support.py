import asyncio
import contextlib
import inspect
import itertools
import os
import socket
import subprocess
import time

import pytest
import torch

import tensor_relay

_NAMES = itertools.count()


def free_rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


def java(main):
    if "TEST_CLASS_PATH" not in os.environ:
        pytest.fail("run these through PythonPeerTest, which says how to start the JVM")
    return [
        os.environ["TEST_JAVA_HOME"] + "/bin/java",
        *("--enable-native-access=ALL-UNNAMED", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"),
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *("-cp", os.environ["TEST_CLASS_PATH"], f"io.tensorrelay.cli.{main}"),
    ]


class Jvm:
    """A JvmPeer in a process of its own."""

    def __init__(
        self, rendezvous=None, rank=0, transport="auto", device="cpu", peer_timeout=15, secret=""
    ):
        self.rendezvous = rendezvous or free_rendezvous()
        self.rank = rank
        arguments = [self.rendezvous, str(rank), transport, device, str(peer_timeout)]
        self.process = subprocess.Popen(
            java("python.JvmPeer") + arguments,
            stdin=subprocess.PIPE,
            env=os.environ | {"TENSOR_RELAY_SECRET": secret},
        )

    def connect(self, **options):
        usual = {"rank": 1 - self.rank, "world_size": 2, "device": "cpu", "timeout": 60}
        return tensor_relay.connect(self.rendezvous, **usual | options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.stdin.close()
        try:
            self.process.wait(1)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


async def world(size, **options):
    """Python ranks. A callable option gives each rank its own value."""
    rendezvous = free_rendezvous()

    def connect(rank):
        own = {k: v(rank) if callable(v) else v for k, v in options.items()}
        usual = {"rank": rank, "world_size": size, "device": "cpu"}
        return tensor_relay.connect(rendezvous, **usual | own)

    return await asyncio.gather(*map(connect, range(size)), return_exceptions=True)


@contextlib.asynccontextmanager
async def pair(**options):
    relays = await world(2, close_timeout=1, **options)
    try:
        async with asyncio.timeout(10):
            yield relays
    finally:
        await asyncio.gather(*(relay.close() for relay in relays))


async def until(condition, describe=lambda: ""):
    deadline = time.monotonic() + 20
    while not (await holds if inspect.isawaitable(holds := condition()) else holds):
        assert time.monotonic() < deadline, f"it never came true: {describe()}"
        await asyncio.sleep(0.002)


def ask(relay, op, **attributes):
    """Opens a stream that the JVM serves as `op` says."""
    asked = {"op": op} | {name: str(value) for name, value in attributes.items()}
    return relay.stream(1 - relay.rank, f"request-{next(_NAMES)}", asked)


async def subscribed(*streams):
    """Waits until the peer has asked each of them for something."""
    await until(lambda: all(stream._state.outbox.limit for stream in streams))


async def jvm_stats(relay):
    with ask(relay, "stats") as stream:
        return {name: int(value) for name, value in (await stream.closing_attributes()).items()}


async def jvm_is_idle(relay):
    async def idle():
        return (await jvm_stats(relay))["held"] == 0

    await until(idle)


async def echo(relay, payload, op="echo", **attributes):
    with ask(relay, op, **attributes) as stream:
        _, reply = await asyncio.gather(stream.put(payload), stream.receive_message())
        return reply


def noise(relay, *shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8, device=relay.device)


def pooled(relay, tensor):
    return relay.empty(tensor.shape, tensor.dtype, tensor.device).copy_(tensor)
