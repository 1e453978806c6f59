"""A real vLLM. TENSOR_RELAY_VLLM is its `vllm` command, with this package installed beside it."""

import asyncio
import contextlib
import copy
import json
import os
import shlex
import signal
import subprocess
import time
import urllib.request

import pytest
import torch
from services import dead_address
from support import java

from tensor_relay.vllm import PushError, ServerState, push_weights, source

COMMAND = os.environ.get("TENSOR_RELAY_VLLM")
# Longer than a block, so that its KV is cached.
PROMPT = [(7 * n) % 250 for n in range(150)]
LAYER = "model.layers.1.self_attn."

pytestmark = pytest.mark.skipif(not COMMAND, reason="TENSOR_RELAY_VLLM is not set")


def model(seed):
    from transformers import Qwen2Config, Qwen2ForCausalLM

    torch.manual_seed(seed)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    # Its vocabulary is one that vLLM pads.
    made = Qwen2ForCausalLM(Qwen2Config(vocab_size=250, tie_word_embeddings=True, **sizes, **heads))
    for parameter in made.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return made.eval()


def expected(made):
    ids = made.generate(torch.tensor([PROMPT]), max_new_tokens=16, do_sample=False)
    return ids[0, len(PROMPT) :].tolist()


def ask(url, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url + path, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as reply:
        return json.loads(reply.read() or "{}")


def tokens(url):
    body = {"prompt": PROMPT, "max_tokens": 16, "temperature": 0, "return_token_ids": True}
    return ask(url, "/v1/completions", body)["choices"][0]["token_ids"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("model"), dead_address()
    model(0).save_pretrained(folder)
    options = f"""--host 127.0.0.1 --port {address.partition(":")[2]} --dtype float32
        --skip-tokenizer-init --enforce-eager --max-model-len 256 --kv-cache-memory-bytes 8388608
        --weight-transfer-config {{"backend":"tensor_relay"}}"""
    command = [*shlex.split(COMMAND), "serve", folder, *options.split()]
    environment = os.environ | {"VLLM_SERVER_DEV_MODE": "1"}
    with subprocess.Popen(command, env=environment, start_new_session=True) as server:
        try:
            await_health(server, f"http://{address}")
            assert tokens(f"http://{address}") == expected(model(0))
            yield f"http://{address}"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def await_health(server, url):
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            return ask(url, "/health")
        with contextlib.suppress(subprocess.TimeoutExpired):
            pytest.fail(f"vLLM has exited with {server.wait(0.5)}")
    return pytest.fail("vLLM has not come up")


async def push(url, weights):
    await asyncio.to_thread(push_weights, weights, url, timeout=60)


async def test_a_trainer_pushes_after_each_step(url):
    trained, seen = model(1), [tokens(url)]
    optimizer, ids = torch.optim.Adam(trained.parameters(), 0.05), torch.tensor([PROMPT])
    for _ in range(3):
        trained(ids, labels=ids).loss.backward()
        optimizer.step()
        await push(url, trained.state_dict())
        assert tokens(url) == expected(trained) not in seen
        seen.append(tokens(url))


def test_the_command_pushes_twice(url, tmp_path):
    for seed in (2, 3):
        model(seed).save_pretrained(tmp_path / str(seed), max_shard_size="300KB")
        options = ["--engine=vllm", "--plugin", "--server", url]
        command = [*java("Main"), "push-weights", tmp_path / str(seed), *options]
        before = tokens(url)
        subprocess.run(command, check=True, timeout=60)
        assert tokens(url) == expected(model(seed)) != before


@pytest.mark.parametrize(
    ("changes", "text"),
    [
        ({f"{LAYER}{part}_proj.bias": None for part in "qkv"}, "qkv_proj', but not its bias"),
        ({f"{LAYER}k_proj.weight": None}, "fills .* elements of .*qkv_proj"),
        ({f"{LAYER}o_proj.weight": torch.ones(3, 3)}, "refuses the push at .*o_proj"),
        ({"model.unknown.weight": torch.ones(3)}, "unknown"),
    ],
)
async def test_weights_that_do_not_fit_change_nothing(url, changes, text):
    old = model(4)
    await push(url, old.state_dict())
    weights = {k: v for k, v in (model(5).state_dict() | changes).items() if v is not None}
    with pytest.raises(PushError, match=text) as error:
        await push(url, weights)
    assert error.value.servers == {url: ServerState.UNCHANGED}
    assert tokens(url) == expected(old)


async def test_a_push_that_breaks_off_half_way_changes_nothing(url, monkeypatch):
    old, new, meanwhile, read = model(6), model(7), [], source._bytes_of
    await push(url, old.state_dict())

    def break_off(tensor):
        if tensor.data_ptr() == new.get_parameter(f"{LAYER}v_proj.weight").data_ptr():
            meanwhile.append(tokens(url))
            raise OSError("the trainer has failed")
        return read(tensor)

    with monkeypatch.context() as patch, pytest.raises(PushError, match="the trainer has failed"):
        patch.setattr(source, "_bytes_of", break_off)
        await push(url, new.state_dict())
    assert meanwhile[0] == tokens(url) == expected(old)
    await push(url, new.state_dict())
    assert tokens(url) == expected(new)


async def test_whole_layers_may_be_pushed_alone(url):
    old = model(8)
    await push(url, old.state_dict())
    part = {k: v for k, v in model(9).state_dict().items() if k.startswith(LAYER)}
    await push(url, part)
    merged = copy.deepcopy(old)
    merged.load_state_dict(part, strict=False)
    assert tokens(url) == expected(merged) != expected(old)
