"""Runs `async def` tests on one event loop, each with a time limit, against a real JVM."""

import asyncio
import gc
import inspect

import pytest
import torch
from support import Jvm, jvm_is_idle, until

import tensor_relay
from tensor_relay.channel.ucp import load_ucx

# They need another project's checkout, and run only when they are named.
collect_ignore = ["engines"]

LOOP = asyncio.new_event_loop()
ON_GPU = ["cuda-ipc", "auto", "shm", "tcp"]
LINKS = [
    pytest.param(("tcp", "cpu"), id="tcp"),
    pytest.param(("shm", "cpu"), id="shm"),
    pytest.param(("ucx", "cpu"), id="ucx", marks=pytest.mark.ucx),
    pytest.param(("ucx", "cuda:0"), id="ucx-gpu", marks=[pytest.mark.gpu, pytest.mark.ucx]),
    *(pytest.param((name, "cuda:0"), id=f"{name}-gpu", marks=pytest.mark.gpu) for name in ON_GPU),
]


def run(coroutine):
    return LOOP.run_until_complete(asyncio.wait_for(coroutine, 100))


def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("ucx"):
        try:
            load_ucx()
        except tensor_relay.NativeError as error:
            pytest.skip(str(error))


def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    run(test(**{name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}))
    return True


@pytest.fixture(scope="session", params=LINKS)
def linked(request):
    transport, device = request.param
    # The loop stands still between tests, so neither side may take silence for a loss.
    with Jvm(transport=transport, device=device, peer_timeout=600) as jvm:
        relay = run(jvm.connect(transport=transport, device=device, peer_timeout=600))
        yield relay
        run(relay.close())


@pytest.fixture
def relay(linked):
    """A relay whose peer, rank 0, is a JVM. Neither may hold anything after the test."""
    yield linked
    gc.collect()
    run(until(lambda: linked.stats() == tensor_relay.Stats(), linked.stats))
    run(jvm_is_idle(linked))
