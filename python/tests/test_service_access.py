"""Secrets and TLS."""

import asyncio
import ssl
import subprocess

import numpy as np
import pytest
from services import collect, fails, listening, new_client, new_server
from support import until

from tensor_relay import Status, StatusError


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """Certificates that sign themselves, each with its key in the same file."""
    folder = tmp_path_factory.mktemp("tls")
    for name in ("localhost", "client"):
        path = folder / name
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        names = ["-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
        files = ["-keyout", f"{path}.key", "-out", f"{path}.crt"]
        subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return folder


def client_context(pems, signed=False):
    context = ssl.create_default_context(cafile=pems / "localhost.crt")
    if signed:
        context.load_cert_chain(pems / "client.crt", pems / "client.key")
    return context


async def test_both_sides_need_the_same_secret():
    async with new_server(secret="right") as server:
        for secret in ("wrong", None):
            async with new_client(server, secret=secret) as client:
                with fails(Status.UNAVAILABLE, "same secret"):
                    await client.call("who")
        async with new_client(server, secret="right") as client:
            await client.call("who")


async def test_callers_that_prove_nothing_are_limited(monkeypatch):
    monkeypatch.setattr("tensor_relay.service.server.listener._MAX_UNPROVEN", 2)
    async with asyncio.timeout(20), new_server(connect_timeout=0.5) as server:
        callers = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(3)]
        assert await callers[2][0].read() == b"" and not callers[0][0].at_eof()
        for reader, writer in callers:
            assert await reader.read() == b""
            writer.close()
        async with new_client(server) as client:
            await client.call("who")


@pytest.mark.parametrize("transport", ["tcp", "shm"])
async def test_tls_carries_calls_and_ends_each_direction_alone(pems, transport):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pems / "localhost.crt", pems / "localhost.key")
    large = np.arange(2 << 20)
    async with asyncio.timeout(20), new_server(tls=context, transport=transport) as server:
        async with new_client(f"localhost:{server.port}", tls=client_context(pems)) as client:
            replies = await collect(client.stream("echo", [large, {"n": 1}, large]))
            assert replies[1]["n"] == 1 and np.array_equal(replies[2].tensor, large)
            (link,) = server._calls.links.pools
        await until(link.ended.is_set)
        assert not link.was_lost


async def test_tls_checks_names_and_client_certificates(pems):
    files = ["--tls-cert", pems / "localhost.crt", "--tls-key", pems / "localhost.key"]
    async with listening(*files, "--tls-client-ca", pems / "client.crt") as (_, address):
        by_name = address.replace("127.0.0.1", "localhost")
        old = client_context(pems, signed=True)
        old.maximum_version = ssl.TLSVersion.TLSv1_2
        for target, context, text in [
            (address, client_context(pems, signed=True), "mismatch"),
            (by_name, ssl.create_default_context(), "certificate verify failed"),
            (by_name, client_context(pems), ""),
            (by_name, old, ""),
            (by_name, None, ""),
        ]:
            async with new_client(target, tls=context) as client:
                with fails(Status.UNAVAILABLE, text):
                    await client.call("ticks", timeout=10)
        async with new_client(by_name, tls=client_context(pems, signed=True)) as client:
            assert (await client.call("ticks", timeout=10))["tick"] == 0


@pytest.mark.ucx
@pytest.mark.parametrize("why", ["would bypass TLS", "a server has to ask for it by name"])
async def test_ucx_is_refused_beside_tls_and_by_a_server_that_has_not_named_it(pems, why):
    of_server, of_client = {}, {}
    if "TLS" in why:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pems / "localhost.crt", pems / "localhost.key")
        of_server, of_client = {"tls": context, "transport": "ucx"}, {"tls": client_context(pems)}
    async with (
        asyncio.timeout(20),
        new_server(**of_server) as server,
        new_client(f"localhost:{server.port}", transport="ucx", **of_client) as client,
    ):
        with pytest.raises(StatusError, match=why):
            await client.call("who", {})
