"""Both pushers against the plug-in's receivers. `engines/` has the real vLLM."""

import asyncio
import json
import os
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from services import dead_address, python
from support import java, until
from vllm_stand_in import StandIn

from tensor_relay.vllm import PushError, ServerState, push_weights
from tensor_relay.vllm.spool import Spool

SMALL = {"w": torch.ones(3)}
FAILS_TO_LOAD = """
import threading, sys
sys.path.insert(0, sys.argv[1])
from vllm_stand_in import StandIn
server = StandIn()
server.before["loading"] = lambda: 1 / 0
print(server.url, flush=True)
threading.Event().wait(60)
"""
# Its second worker alone loses the pusher, and then has room for only one push.
GIVES_UP_ITS_WEIGHTS = """
import os, threading, sys
sys.path.insert(0, sys.argv[1])
from vllm_stand_in import StandIn
server = StandIn(2)
def crowd_out():
    (checked,) = server.receivers[1]._downloads.values()
    checked._client.close()
    assert checked.ended.wait(60)
    def room_for_one(*_):
        if checked._spool is not None:
            raise OSError(28, "No space left on device")
        has_room.set()
    has_room, os.posix_fallocate = threading.Event(), room_for_one
    print("cut off", flush=True)
    assert has_room.wait(60)
server.before["load"] = crowd_out
print(server.url, flush=True)
threading.Event().wait(60)
"""


def weights():
    return {
        "large": torch.randn((5 << 20) + 1),
        "odd": torch.arange(3, dtype=torch.uint8),
        'é."brain"': torch.randn(4, 6).bfloat16(),
        "empty": torch.zeros(0, 3),
        "fp8": torch.randn(5).to(torch.float8_e4m3fn),
        "scalar": torch.tensor(2.5, dtype=torch.float64),
    }


def holds(server, expected):
    def same(a, b):
        return a.dtype == b.dtype and torch.equal(a.double(), b.double())

    return all(
        model.keys() == expected.keys() and all(same(model[k], v) for k, v in expected.items())
        for model in server.models
    )


def command(tensors, urls, folder):
    save_file(tensors, folder / "model.safetensors")
    options = ["--engine=vllm", "--plugin", "--weight-version=v7", "--server", *urls]
    return [*java("Main"), "push-weights", folder, *options]


@pytest.fixture(params=["python", "java"])
def push(request, tmp_path):
    """Returns the error's text, or None."""

    def from_python(tensors, urls):
        try:
            return push_weights(tensors, urls, version="v7", timeout=30)
        except PushError as error:
            return str(error)

    def from_java(tensors, urls):
        arguments = command(tensors, urls, tmp_path)
        done = subprocess.run(arguments, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode in (0, 1), done.stderr
        return done.stderr if done.returncode else None

    pusher = from_python if request.param == "python" else from_java
    return lambda tensors, *servers: asyncio.to_thread(pusher, tensors, [s.url for s in servers])


async def has_let_go(*servers):
    downloads = [d for s in servers for r in s.receivers for d in r._downloads.values()]
    await until(lambda: all(d.ended.is_set() and d._spool is None for d in downloads))


async def test_every_worker_of_every_server_gets_every_byte_twice(push, monkeypatch):
    monkeypatch.setenv("TENSOR_RELAY_API_KEY", "key")
    monkeypatch.setenv("TENSOR_RELAY_SECRET", "a secret that both sides know")
    with StandIn(2) as first, StandIn() as second:
        for tensors in (weights(), weights()):
            assert await push(tensors, first, second) is None
            for server in (first, second):
                assert holds(server, tensors) and not server.paused and not server.updating
                assert (server.version, server.authorization) == ("v7", "Bearer key")
        await has_let_go(first, second)


async def test_weights_that_one_worker_refuses_pause_no_server(push):
    with StandIn() as first, StandIn(2) as second:
        second.receivers[1]._check = lambda _: {}["absent bias"]
        problem = await push(SMALL, first, second)
        assert f"{second.url}: KeyError: 'absent bias'" in problem
        assert problem.count("not paused by this push") == 2
        for server in (first, second):
            assert holds(server, {}) and "pause" not in server.steps and not server.updating
        await has_let_go(first, second)


async def test_a_worker_that_goes_in_the_middle_pauses_no_server(push, monkeypatch):
    append = Spool.append
    with StandIn() as server:

        def vanish(spool, piece):
            append(spool, piece)
            next(iter(server.receivers[0]._downloads.values()))._client.close()

        monkeypatch.setattr(Spool, "append", vanish)
        assert f"{server.url}: a worker has gone" in await push(weights(), server)
        assert holds(server, {}) and "pause" not in server.steps
        await has_let_go(server)


async def test_a_killed_pusher_changes_nothing_and_the_next_push_closes_its_update(push, tmp_path):
    with StandIn(2) as server:
        with subprocess.Popen(command(SMALL, [server.url], tmp_path)) as pusher:
            server.before["pause"] = lambda: (pusher.kill(), pusher.wait())
            try:
                await until(lambda: server.paused)
            finally:
                pusher.kill()
        assert holds(server, {}) and server.updating
        server.before.clear()
        assert await push({"w": torch.zeros(3)}, server) is None
        assert holds(server, {"w": torch.zeros(3)}) and not server.paused
        await has_let_go(server)


async def test_a_worker_whose_loading_fails_exits():
    with python("-c", FAILS_TO_LOAD, Path(__file__).parent, stderr=subprocess.DEVNULL) as worker:
        try:
            url = (await asyncio.to_thread(worker.stdout.readline)).strip()
            with pytest.raises(PushError, match="division by zero; the worker has exited") as error:
                await asyncio.to_thread(push_weights, SMALL, url)
            assert error.value.servers == {url: ServerState.LOADING}
            assert worker.wait(30) == 1
        finally:
            worker.kill()


async def test_a_push_is_refused_while_another_is_under_way(monkeypatch):
    monkeypatch.setattr("tensor_relay.vllm.download._TURN_LIMIT", 0.01)
    go_on = threading.Event()
    with StandIn() as server:
        server.before["pause"] = lambda: go_on.wait(60)
        first = asyncio.create_task(asyncio.to_thread(push_weights, SMALL, server.url))
        await until(lambda: "pause" in server.steps)
        with pytest.raises(PushError, match="another push"):
            await asyncio.to_thread(push_weights, {"w": torch.zeros(3)}, server.url)
        go_on.set()
        await first
        assert holds(server, SMALL)


async def test_a_refused_push_does_not_make_only_some_workers_load_the_first(monkeypatch):
    monkeypatch.setattr("tensor_relay.vllm.download._TURN_LIMIT", 0.01)
    go_on = threading.Event()
    with StandIn(2) as server:
        server.before["pause"] = lambda: go_on.wait(60)
        first = asyncio.create_task(asyncio.to_thread(push_weights, SMALL, server.url))
        await until(lambda: "pause" in server.steps)
        (cut_off,) = server.receivers[1]._downloads.values()
        await asyncio.to_thread(cut_off._client.close)
        await until(cut_off.ended.is_set)
        with pytest.raises(PushError, match="another push"):
            await asyncio.to_thread(push_weights, {"w": torch.zeros(3)}, server.url)
        go_on.set()
        with pytest.raises(PushError):
            await first
        assert holds(server, SMALL) or holds(server, {}), server.models


async def test_a_push_takes_the_room_of_one_whose_pusher_was_killed(monkeypatch, tmp_path):
    with StandIn() as server:
        with subprocess.Popen(command(SMALL, [server.url], tmp_path)) as pusher:
            server.before["pause"] = lambda: (pusher.kill(), pusher.wait())
            try:
                await until(lambda: server.paused)
            finally:
                pusher.kill()
        server.before.clear()
        (left,) = server.receivers[0]._downloads.values()

        def room_for_one(*_):
            if left._spool is not None:
                raise OSError(28, "No space left on device")

        monkeypatch.setattr(os, "posix_fallocate", room_for_one)
        await asyncio.to_thread(push_weights, {"w": torch.zeros(3)}, server.url)
        assert holds(server, {"w": torch.zeros(3)})


async def test_a_worker_that_is_told_to_load_weights_which_it_gave_up_exits():
    script = ("-c", GIVES_UP_ITS_WEIGHTS, Path(__file__).parent)
    with python(*script, stderr=subprocess.PIPE) as worker:
        try:
            url = (await asyncio.to_thread(worker.stdout.readline)).strip()
            first = asyncio.create_task(asyncio.to_thread(push_weights, SMALL, url))
            assert await asyncio.to_thread(worker.stdout.readline) == "cut off\n"
            with pytest.raises(PushError):
                await asyncio.to_thread(push_weights, {"w": torch.zeros(3)}, url)
            with pytest.raises(PushError) as error:
                await first
            assert error.value.servers == {url: ServerState.LOADING}
            assert worker.wait(30) == 1
            assert "not here; the worker has exited" in worker.stderr.read()
        finally:
            worker.kill()


@pytest.mark.parametrize("transport", ["shm", "tcp"])
async def test_a_live_state_dict_may_hold_views_and_parameters(transport):
    layer = torch.nn.Linear(4, 3)
    tensors = dict(layer.named_parameters()) | {"t": layer.weight.T, "one": layer.weight[:1, 2]}
    with StandIn() as server:
        await asyncio.to_thread(push_weights, tensors, server.url, transport=transport)
        assert holds(server, tensors)


async def test_a_worker_without_room_says_where(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    with StandIn() as server, pytest.raises(PushError, match=f"{tempfile.gettempdir()} cannot"):
        await asyncio.to_thread(push_weights, SMALL, server.url)


async def test_workers_that_never_connect_are_counted():
    with StandIn() as server:
        server.receivers[0].invite = lambda **_: None
        with pytest.raises(PushError, match=r"0 of 1 workers connected .* TENSOR_RELAY_SECRET"):
            await asyncio.to_thread(push_weights, SMALL, server.url, timeout=1)


@pytest.mark.parametrize(
    ("tensors", "options", "error", "text"),
    [
        ({}, {}, ValueError, "no weights"),
        ({"w": [1.0]}, {}, TypeError, "not a plain tensor"),
        ({"w": torch.ones(1, device="meta")}, {}, TypeError, "no dense data"),
        (SMALL, {"servers": []}, ValueError, "at least one"),
        (SMALL, {"servers": "127.0.0.1:1"}, ValueError, "http://HOST:PORT"),
        (SMALL, {"pause": "soon"}, ValueError, "abort, wait or keep"),
        (SMALL, {"listen_on": "0.0.0.0:0"}, ValueError, "cannot dial"),
        (SMALL, {}, PushError, "GET /get_world_size"),
    ],
)
def test_bad_input_is_named(tensors, options, error, text):
    with pytest.raises(error, match=text):
        push_weights(tensors, **{"servers": f"http://{dead_address()}"} | options)


def test_a_spool_takes_no_more_than_its_manifest_and_keeps_what_it_took():
    spool = Spool(json.dumps({"names": ["w"], "dtypes": ["uint8"], "shapes": [[2]]}))
    with pytest.raises(ValueError, match="more bytes"):
        spool.append(memoryview(b"abc"))
    spool.append(memoryview(b"ab"))
    dict(spool.tensors())["w"].zero_()
    assert dict(spool.tensors())["w"].tolist() == list(b"ab")
    spool.close()
