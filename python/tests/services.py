"""Servers and clients on loopback, which must hold nothing when a test is done with them."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support import until

import tensor_relay
from tensor_relay import Client, Server, StatusError

HOST = {"device": "cpu"}


def address_of(server):
    return f"127.0.0.1:{server.port}"


def dead_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def new_server(address="127.0.0.1:0", **options):
    server = Server(address, **HOST | {"drain_timeout": 2} | options)

    @server.route("echo", stream_requests=True)
    async def echo(requests, call):
        async for request in requests:
            yield request

    @server.route("who")
    async def who(request, call):
        return {"id": server.id}

    return server


def new_client(*servers, **options):
    addresses = [each if isinstance(each, str) else address_of(each) for each in servers]
    return Client(addresses, **HOST | options)


def is_idle(side):
    stats = side.stats()
    routes = getattr(stats, "routes", {}).values()
    return stats.held[:3] == (0, 0, 0) and not any(each.running or each.queued for each in routes)


@contextlib.asynccontextmanager
async def serving(server_options=None, **options):
    async with (
        asyncio.timeout(20),
        new_server(**options | (server_options or {})) as server,
        new_client(server, **options) as client,
    ):
        yield server, client
        await until(lambda: is_idle(server) and is_idle(client), server.stats)
        assert client.stats().open_calls == 0


@contextlib.contextmanager
def fails(status, text=""):
    with pytest.raises(StatusError) as caught:
        yield caught
    assert caught.value.status is status and text in caught.value.message, caught.value


async def collect(replies):
    return [reply async for reply in replies]


def python(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(Path(tensor_relay.__file__).parent.parent)}
    return subprocess.Popen(
        [sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, text=True, **options
    )


@contextlib.asynccontextmanager
async def process(*arguments):
    """A server in a process of its own, and the address that it prints."""
    with python(*arguments) as child:
        try:
            line = await asyncio.wait_for(asyncio.to_thread(child.stdout.readline), 60)
            assert line.startswith("listening on "), line
            yield child, line.split()[2]
        finally:
            child.kill()


def listening(*options, address="127.0.0.1:0"):
    return process("-m", "tensor_relay", "listen", address, "--device", "cpu", *options)
