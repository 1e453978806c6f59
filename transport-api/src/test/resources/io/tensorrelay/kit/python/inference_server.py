"""usage: inference_server.py ENGINE MODEL [DIE_AT]
       inference_server.py checkpoint FOLDER

A stand-in for an SGLang or a vLLM server with one GPU. It has their endpoints for updating
weights, and receives as they do: through a custom group of torch.distributed, or a bare NCCL
communicator. MODEL is `llama`, a transformers model, or `bag`, which keeps whatever comes. It
exits on update request number DIE_AT.

POST /compare, which neither server has, compares what it holds with a checkpoint.
"""

import ctypes
import json
import math
import os
import sys
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import stateless
import torch
import torch.distributed as dist
from safetensors.torch import load_file
from torch.distributed import distributed_c10d as c10d

DEVICE = "cuda"
BACKEND = "nccl"
TIMEOUT = timedelta(seconds=90)
NCCL_TYPES = {
    torch.uint8: 1,
    torch.int64: 4,
    torch.float16: 6,
    torch.float32: 7,
    torch.bfloat16: 9,
    torch.float8_e4m3fn: 10,
}


def new_llama(seed):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(seed)
    config = LlamaConfig(
        vocab_size=2048,
        hidden_size=256,
        intermediate_size=688,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
    )
    model = LlamaForCausalLM(config)
    # Norms start as ones under every seed, so a push that lost them would not show.
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model.eval()


class Llama:
    def __init__(self):
        model = new_llama(os.getpid())
        for parameter in model.parameters():
            parameter.data = parameter.data.bfloat16()
        self.model = model.to(DEVICE)

    def load(self, weights):
        for name, tensor in weights:
            parameter = self.model.get_parameter(name)
            assert (parameter.shape, parameter.dtype) == (tensor.shape, tensor.dtype), name
            parameter.data.copy_(tensor)

    @torch.no_grad()
    def equals(self, path):
        wanted = type(self.model).from_pretrained(path, dtype=torch.bfloat16).to(DEVICE)
        tokens = torch.arange(2048, device=DEVICE).view(16, 128)
        return torch.equal(self.model(tokens).logits, wanted(tokens).logits)


class Bag:
    def __init__(self):
        self.weights = {}

    def load(self, weights):
        self.weights.update(weights)

    def equals(self, path):
        wanted = load_file(path)

        def specs(weights):
            return {name: (tensor.shape, tensor.dtype) for name, tensor in weights.items()}

        def raw(weights):
            return torch.cat([weights[name].reshape(-1).view(torch.uint8) for name in wanted]).cpu()

        return specs(self.weights) == specs(wanted) and torch.equal(raw(self.weights), raw(wanted))


class Engine:
    def __init__(self, model, die_at):
        self.model, self.updates_left = model, die_at
        self.paused = self.updating = False
        self.version = None

    def set_paused(self, paused):
        assert not self.updating
        self.paused = paused

    def set_updating(self, updating):
        assert self.paused and self.updating != updating
        self.updating = updating

    def specs(self, names, dtypes, shapes):
        assert self.updating
        self.updates_left -= 1
        if self.updates_left == 0:
            os._exit(9)
        types = [getattr(torch, dtype) for dtype in dtypes]
        return list(zip(names, types, shapes, strict=True))

    def post_compare(self, path):
        return {"equal": self.model.equals(path), "paused": self.paused, "version": self.version}


class Sglang(Engine):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        dist.init_process_group(BACKEND, store=dist.HashStore(), rank=0, world_size=1)
        self.groups = {}

    def get_server_info(self):
        return {"tp_size": 1, "dp_size": 1, "pp_size": 1}

    def post_init_weights_update_group(
        self, master_address, master_port, rank_offset, world_size, group_name, backend
    ):
        assert backend == "nccl"
        address = f"tcp://{master_address}:{master_port}"
        store, _, _ = next(dist.rendezvous(address, rank_offset, world_size, timeout=TIMEOUT))
        store = dist.PrefixStore(group_name, store)
        group, _ = c10d._new_process_group_helper(
            world_size, rank_offset, [], BACKEND, store, group_name=group_name, timeout=TIMEOUT
        )
        c10d._world.pg_group_ranks[group] = {rank: rank for rank in range(world_size)}
        self.groups[group_name] = group

    def post_pause_generation(self):
        self.set_paused(True)

    def get_flush_cache(self):
        assert self.paused

    def post_begin_weight_update(self, selector):
        assert selector == "all"
        self.set_updating(True)

    def post_update_weights_from_distributed(
        self, names, dtypes, shapes, group_name, flush_cache, load_format=None, weight_version=None
    ):
        assert not flush_cache
        receive = {None: self.receive_each, "flattened_bucket": self.receive_flat}[load_format]
        self.model.load(receive(self.specs(names, dtypes, shapes), self.groups[group_name]))
        self.version = weight_version or self.version

    def receive_each(self, specs, group):
        tensors = {n: torch.empty(shape, dtype=dtype, device=DEVICE) for n, dtype, shape in specs}
        for work in [dist.broadcast(t, 0, group, async_op=True) for t in tensors.values()]:
            work.wait()
        return tensors.items()

    def receive_flat(self, specs, group):
        sizes = [math.prod(shape) * dtype.itemsize for _, dtype, shape in specs]
        bucket = torch.empty(sum(sizes), dtype=torch.uint8, device=DEVICE)
        dist.broadcast(bucket, 0, group)
        return [
            (name, part.view(dtype).reshape(shape))
            for (name, dtype, shape), part in zip(specs, bucket.split(sizes), strict=True)
        ]

    def post_end_weight_update(self):
        self.set_updating(False)

    def post_continue_generation(self):
        self.set_paused(False)

    def post_destroy_weights_update_group(self, group_name):
        dist.destroy_process_group(self.groups.pop(group_name))


class Vllm(Engine):
    def get_get_world_size(self):
        return {"world_size": 1}

    def post_init_weight_transfer_engine(self, init_info):
        self.join(**init_info)

    def join(self, master_address, master_port, rank_offset, world_size):
        self.nccl = stateless.join(
            stateless.StatelessGroup("vllm", master_address, master_port, rank_offset, world_size)
        )

    def post_pause(self):
        self.set_paused(True)

    def post_start_weight_update(self):
        self.set_updating(True)

    def post_update_weights(self, update_info):
        self.receive(**update_info)

    def receive(self, names, dtype_names, shapes):
        for name, dtype, shape in self.specs(names, dtype_names, shapes):
            tensor = torch.empty(shape, dtype=dtype, device=DEVICE)
            count = ctypes.c_size_t(tensor.numel())
            self.nccl.call("ncclBroadcast", tensor, tensor, count, NCCL_TYPES[dtype], 0)
            self.model.load([(name, tensor)])

    def post_finish_weight_update(self, weight_version=None):
        self.set_updating(False)
        self.version = weight_version or self.version

    def post_resume(self):
        self.set_paused(False)


def serve(engine):
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            name = self.command.lower() + "_" + urlsplit(self.path).path[1:]
            status, reply = 404, {"detail": "Not Found"}
            if hasattr(engine, name):
                try:
                    reply = getattr(engine, name)(**json.loads(body or "{}"))
                    status, reply = 200, reply or {"success": True}
                except Exception as error:
                    status, reply = 400, {"success": False, "message": repr(error)}
            text = json.dumps(reply).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        do_GET = do_POST = answer

    torch.zeros(1, device=DEVICE)
    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(f"listening http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()


def main(role, what, die_at=0):
    if role == "checkpoint":
        new_llama(0).bfloat16().save_pretrained(what, max_shard_size="3MB")
    else:
        model = {"llama": Llama, "bag": Bag}[what]()
        serve({"sglang": Sglang, "vllm": Vllm}[role](model, int(die_at)))


if __name__ == "__main__":
    main(*sys.argv[1:])
