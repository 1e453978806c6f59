"""sglang-omni's own multi-process runner, from the checkout that TENSOR_RELAY_SGLANG_OMNI names."""

import asyncio
import contextlib
import os
import subprocess
import tempfile

import pytest
import torch
from services import address_of, is_idle, new_server
from support import java, until

from tensor_relay import Status, StatusError
from tensor_relay.sglang_omni import OmniRelay, install, use_relay

CHECKOUT = os.environ.get("TENSOR_RELAY_SGLANG_OMNI")

pytestmark = pytest.mark.skipif(not CHECKOUT, reason="TENSOR_RELAY_SGLANG_OMNI is not set")


@pytest.fixture(autouse=True)
def checkout(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT)


@pytest.fixture
def jvm():
    command = [*java("Main"), "listen", "127.0.0.1:0", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


def stage(name, factory=None, **settings):
    factory = factory or f"omni_stages.{name}"
    return {"name": name, "process": name, "factory": factory} | settings


def service(arguments, factory="tensor_relay.sglang_omni.ServiceStage", **settings):
    return stage("service", factory, factory_args=arguments, **settings)


@contextlib.asynccontextmanager
async def pipeline(*stages):
    """Every stage must live until the end, and then exit cleanly."""
    from sglang_omni.config import PipelineConfig
    from sglang_omni.pipeline.mp_runner import MultiProcessPipelineRunner

    # A socket's path is short, so not pytest's folder.
    with tempfile.TemporaryDirectory() as folder:
        config = PipelineConfig(model_path="toy", stages=stages, endpoints={"base_path": folder})
        runner = MultiProcessPipelineRunner(use_relay(config))
        await runner.start(timeout=80)
        processes = [process for group in runner._groups for process in group.processes]
        try:
            yield runner.coordinator
            assert all(process.is_alive() for process in processes)
        finally:
            await runner.stop()
        assert [process.exitcode for process in processes] == [0] * len(stages)


def request(inputs, **params):
    from sglang_omni.proto import OmniRequest

    return OmniRequest(inputs, params)


async def test_requests_pass_a_jvm_while_others_are_aborted(jvm):
    address = (await asyncio.to_thread(jvm.stdout.readline)).split()[2]
    async with pipeline(
        stage("make", next=["service", "negate"]),
        service({"addresses": address, "route": "echo", "timeout": 60}, next="check"),
        stage("negate", next="check"),
        stage("check", wait_for=["service", "negate"], merge_fn="omni_stages.merge", terminal=True),
    ) as coordinator:
        right = {"right": True, "model": "toy", "relay": "OmniRelay"}

        def submit(n):
            inputs = {"first": n, "size": [1, 500, 20_000, 300_000][n % 4]}
            return asyncio.create_task(coordinator.submit(f"request-{n}", request(inputs)))

        aborted = 0
        for start in range(0, 300, 20):
            running = {n: submit(n) for n in range(start, start + 20)}
            victims = {n for n in running if n % 3 == 0}
            # Before they have moved, or once the first is through and the rest are anywhere.
            await (asyncio.wait([running[start]]) if start % 40 else asyncio.sleep(0))
            gone = {n for n in victims if await coordinator.abort(f"request-{n}")}
            await asyncio.wait(running.values())
            aborted += sum(running[n].cancelled() for n in gone)
            for n, task in running.items():
                assert (n in gone and task.cancelled()) or task.result() == right
        assert aborted >= 40
        # It follows the aborted ones. A stage that is stopped with a transfer open exits with 1.
        assert await submit(300) == right


async def test_a_dead_jvm_fails_requests_and_not_the_stage(jvm):
    address = (await asyncio.to_thread(jvm.stdout.readline)).split()[2]
    arguments = {"addresses": address, "route": "echo"}
    async with pipeline(service(arguments, terminal=True)) as coordinator:
        assert await coordinator.submit("a", request("text")) == {"raw_inputs": "text"}
        jvm.kill()
        jvm.wait()
        with pytest.raises(RuntimeError, match="UNAVAILABLE"):
            await coordinator.submit("b", request("text"))


async def test_an_abort_hangs_up_and_a_status_fails_only_its_request():
    server, started = new_server(), asyncio.Event()

    @server.route("work")
    async def work(request, call):
        if request["options"].get("wait"):
            started.set()
            await asyncio.Event().wait()
        if request["options"].get("fail"):
            raise StatusError(Status.INVALID_ARGUMENT, "as asked")
        return {
            "id": call.headers["request-id"],
            "twice": [2 * torch.tensor(request["raw_inputs"])],
        }

    async with server:
        arguments = {"addresses": address_of(server), "route": "work"}
        arguments |= {"params": "options", "as_lists": True}
        async with pipeline(service(arguments, terminal=True)) as coordinator:
            waiting = asyncio.create_task(coordinator.submit("a", request([], wait=True)))
            await started.wait()
            with pytest.raises(RuntimeError, match="INVALID_ARGUMENT: as asked"):
                await coordinator.submit("b", request([], fail=True))
            assert await coordinator.submit("c", request([1, 2])) == {"id": "c", "twice": [[2, 4]]}
            assert await coordinator.abort("a")
            await until(lambda: is_idle(server))
            assert waiting.cancelled()
            assert server.stats().routes["work"].ended[Status.CANCELLED] == 1


async def test_replies_are_streamed_to_the_next_stage():
    server, streaming = new_server(), asyncio.Event()

    @server.route("generate")
    async def generate(request, call):
        if request["raw_inputs"] < 0:
            yield {"row": "no tensor"}
        for step in range(request["raw_inputs"]):
            yield {"row": torch.full((2,), step), "step": torch.tensor([step])}
            if step == 50:
                streaming.set()
                await asyncio.Event().wait()
        call.trailers["reason"] = "length"

    async with server:
        arguments = {"addresses": address_of(server), "route": "generate", "stream": "row"}
        async with pipeline(
            service(
                arguments, "omni_stages.streaming_service", next="Collect", stream_to=["Collect"]
            ),
            stage("Collect", terminal=True, can_accept_stream_before_payload=True),
        ) as coordinator:
            endless = asyncio.create_task(coordinator.submit("endless", request(100)))
            await streaming.wait()
            assert await coordinator.abort("endless")
            with pytest.raises(RuntimeError, match="no tensor 'row'"):
                await coordinator.submit("bad", request(-1))
            assert await coordinator.submit("short", request(20)) == {
                "chunks": [[[step, step], step] for step in range(20)],
                "trailers": {"reason": "length"},
            }
            await until(lambda: is_idle(server))
            assert endless.cancelled()


async def test_its_router_builds_our_relay_for_a_gpu_and_keeps_its_own_for_pages(monkeypatch):
    from sglang_omni.comm.data_ref import TransportKind
    from sglang_omni.comm.router import CommRouter
    from sglang_omni.relay import base, cuda_ipc

    def build():
        router = CommRouter(
            stage_name="a", gpu_id=0, same_process_targets=None, gpu_stage_names={"a", "b"}
        )
        return contextlib.closing(router.relay(TransportKind.CUDA_IPC))

    monkeypatch.setattr(base, "RELAY_REGISTRY", dict(base.RELAY_REGISTRY))
    install(gpu=False)
    with build() as relay:
        assert isinstance(relay, cuda_ipc.CudaIpcRelay)
    install()
    with build() as relay:
        assert isinstance(relay, OmniRelay) and relay.device == "cuda:0"
        with pytest.raises(KeyError, match="unknown cuda_ipc KV pool"):
            relay.prepare_kv_destination("none")
    await relay.aclose()
