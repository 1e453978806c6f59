"""Who may listen where, and meetings that something gets in the way of."""

import asyncio
import contextlib
import errno
import itertools
import socket
import struct

import pytest
import torch
from support import Jvm, free_rendezvous, until, world

import tensor_relay
from tensor_relay import MismatchError, RejectedError, RelayTimeoutError
from tensor_relay.engine import net
from tensor_relay.engine.forks import PrivateSocket
from tensor_relay.ranks import store
from tensor_relay.ranks.meeting import Meeting
from tensor_relay.ranks.settings import Settings
from tensor_relay.ranks.site import Site
from tensor_relay.ranks.topology import Card


class Ranks(contextlib.AsyncExitStack):
    """Relays at one store, which close together."""

    def __init__(self, host="127.0.0.1"):
        super().__init__()
        self.port = free_port()
        self.rendezvous = f"tcp://{host}:{self.port}"

    async def join(self, rank, **options):
        usual = {"rank": rank, "world_size": 3, "device": "cpu", "timeout": 10, "close_timeout": 0}
        relay = await tensor_relay.connect(self.rendezvous, **usual | options)
        return await self.enter_async_context(relay)


def free_port():
    return int(free_rendezvous().rpartition(":")[2])


async def delivers(sender, receiver):
    def is_up(one, other):
        return other.rank in one._links and one._links[other.rank].down is None

    await until(lambda: is_up(sender, receiver) and is_up(receiver, sender))
    sent = sender.stream(receiver.rank, "check").put(torch.tensor(7))
    return (await asyncio.gather(sent, receiver.stream(sender.rank, "check").receive()))[1] == 7


def name_host(monkeypatch, address, failures=0):
    """Makes node-a resolve to `address`, after failing some times."""
    real, lookups = socket.getaddrinfo, itertools.count()

    def getaddrinfo(host, port, *more, flags=0, **options):
        if host != "node-a":
            return real(host, port, *more, flags=flags, **options)
        if flags or next(lookups) < failures:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(address, port, *more, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


@pytest.fixture
def bound(monkeypatch):
    """The hosts that were asked to be bound. A wildcard is narrowed, to stay on loopback."""
    hosts, real = [], PrivateSocket.listening

    def listening(address, family):
        hosts.append(address[0])
        return real(("127.0.0.1", address[1]), family)

    monkeypatch.setattr(PrivateSocket, "listening", listening)
    return hosts


@pytest.mark.parametrize("host, listen_on", [("0.0.0.0", None), ("127.0.0.1", "0.0.0.0")])
async def test_off_loopback_needs_a_secret_or_a_trusted_network(
    host, listen_on, bound, monkeypatch
):
    async def start(**options):
        async with Ranks(host) as ranks:
            await ranks.join(0, wait_for=[], listen_on=listen_on, **options)

    with pytest.raises(ValueError, match=r"TENSOR_RELAY_SECRET.*trusted_network=True"):
        await start()
    assert bound == []
    await start(secret="s")
    await start(trusted_network=True)
    monkeypatch.setenv("TENSOR_RELAY_TRUSTED_NETWORK", "1")
    await start()
    assert bound.count("0.0.0.0") == 3
    with pytest.raises(ValueError, match="off loopback"):
        await start(trusted_network=False)


async def test_a_rank_whose_store_is_off_loopback_refuses_before_it_dials():
    with pytest.raises(ValueError, match=r"10\.0\.0\.1 is off loopback"):
        await Site(Settings("tcp://10.0.0.1:29500", 1, 2)).survey()


async def test_a_hosts_own_name_on_loopback_is_named_or_stands_for_every_interface(
    monkeypatch, bound
):
    name_host(monkeypatch, "127.0.0.1")
    async with Ranks("node-a") as ranks:
        with pytest.raises(RelayTimeoutError, match=r"only on loopback.*TENSOR_RELAY_SECRET"):
            await ranks.join(0, timeout=0.3)
        await ranks.join(0, wait_for=[], secret="s")
    assert bound == ["127.0.0.1", "127.0.0.1", "0.0.0.0", "0.0.0.0"]
    card = Site.new_card("0.0.0.0", 7, net.Endpoint(socket.AF_INET, ("127.0.0.1", 1)))
    far = Site(Settings("tcp://10.0.0.1:29500", 1, 2, secret="s"))
    await far.survey()
    assert far.locate(Card.parse(str(card))).address == ("10.0.0.1", 7)


async def test_rank_0_waits_for_its_stores_name(monkeypatch):
    name_host(monkeypatch, "127.0.0.1", failures=2)
    async with Ranks("node-a") as ranks:
        first = await ranks.join(0, wait_for=[])
        assert await delivers(first, await ranks.join(1, wait_for=[0]))


async def test_listen_on_takes_a_port():
    port = free_port()
    async with Ranks() as ranks:
        first = await ranks.join(0, wait_for=[], listen_on=f"127.0.0.2:{port}")
        assert first._meeting._card[:2] == ("127.0.0.2", port)
        with pytest.raises(RejectedError, match=rf"127.0.0.2:{port}.*in use"):
            await ranks.join(1, listen_on=f"127.0.0.2:{port}")
        assert await delivers(first, await ranks.join(1, wait_for=[0]))
    for text, parsed in {"::1": ("::1", 0), "[::1]:7": ("::1", 7), "a_b": ("a_b", 0)}.items():
        assert Settings(ranks.rendezvous, 0, 2, listen_on=text).listen_address() == parsed
    for bad in ("a:65536", "a:b", "tcp://a:1"):
        with pytest.raises(ValueError, match="HOST:PORT"):
            Settings(ranks.rendezvous, 0, 2, listen_on=bad)


async def test_both_sides_name_the_secret():
    errors = await world(2, timeout=1, secret=str)
    assert ["same secret" in str(error) for error in errors] == [True, True]


async def test_a_dial_that_meets_itself_is_refused_and_leaves_the_port_free(monkeypatch):
    address, connect = ("127.0.0.1", free_port()), PrivateSocket.connect

    def from_the_same_port(connection, target):
        connection.bind(target)
        connect(connection, target)

    monkeypatch.setattr(PrivateSocket, "connect", from_the_same_port)
    with pytest.raises(ConnectionRefusedError):
        await net.dial(net.Endpoint(socket.AF_INET, address))
    with socket.socket() as listener:
        listener.bind(address)


async def test_a_link_comes_back_after_refused_connections(monkeypatch):
    async with Ranks() as ranks:
        one = await ranks.join(0, wait_for=[])
        other = await ranks.join(1, wait_for=[0])
        refused = []

        async def refuse(endpoint):
            refused.append(endpoint)
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")

        with monkeypatch.context() as firewall:
            firewall.setattr(net, "dial", refuse)
            one._links[1].lose("a reset")
            await until(lambda: len(refused) >= 6)
        assert await delivers(one, other)


@pytest.mark.parametrize("options", [{}, {"wait_for": []}, {"secret": "other"}])
async def test_a_second_process_with_a_live_rank_fails_and_does_no_harm(options):
    async with Ranks() as ranks:
        await ranks.join(0, wait_for=[])
        first = await ranks.join(1, wait_for=[0], engine_id="first")
        with pytest.raises(MismatchError, match="taken twice, by 'first' and 'second'"):
            await ranks.join(1, engine_id="second", **options)
        assert await delivers(first, await ranks.join(2))


async def test_a_twin_that_slipped_in_takes_over_when_the_first_leaves(monkeypatch, caplog):
    async def nobody(*_):
        return None

    async with Ranks() as ranks:
        hub = await ranks.join(0, wait_for=[], peer_timeout=1)
        first = await ranks.join(1, wait_for=[0], peer_timeout=1)
        with monkeypatch.context() as unseen:
            unseen.setattr(Meeting, "_holder_of", nobody)
            second = await ranks.join(1, wait_for=[], peer_timeout=1)
        await until(lambda: "cannot link to a peer: rank 1 is taken twice" in caplog.text)
        await first.close()
        assert await delivers(hub, second)


async def test_two_runs_on_one_store_and_name_stay_apart(monkeypatch):
    async with Ranks() as ranks:
        old = await ranks.join(0, wait_for=[], run_id="old")
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "new")
        with pytest.raises(RelayTimeoutError, match="another run"):
            await ranks.join(1, wait_for=[0], timeout=0.5)
        new = await ranks.join(0, wait_for=[], host_store=False)
        assert await delivers(new, await ranks.join(1, wait_for=[0]))
        assert await delivers(old, await ranks.join(1, wait_for=[0], run_id="old"))
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
        assert await delivers(new, await ranks.join(2, wait_for=[0]))


async def test_a_jvm_and_python_agree_on_runs_and_twins(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "one")
    with Jvm() as jvm:
        async with await jvm.connect():
            with pytest.raises(MismatchError, match="rank 0 is taken twice"):
                await jvm.connect(rank=0, host_store=False)
            with pytest.raises(RelayTimeoutError, match="another run"):
                await jvm.connect(run_id="two", timeout=1)


async def test_the_store_hangs_up_on_a_request_that_no_meeting_makes():
    async with Ranks() as ranks:
        await ranks.join(0, wait_for=[])
        reader, writer = await asyncio.open_connection("127.0.0.1", ranks.port)
        writer.write(b"\0" + store._MAGIC + struct.pack("<BQ", store._CHECK, 1024))
        async with asyncio.timeout(5):
            assert await reader.read() == b""
        writer.close()
