"""usage: omni_relay.py RANK PORT

A stand-in for sglang-omni's NCCL relay: the torch.distributed calls that it makes, and its
metadata. It sends a tensor to the other of two ranks, and sends back twice what it then gets.
Metadata comes and goes as lines of JSON.
"""

import json
import sys

import torch
import torch.distributed as dist

rank, port = int(sys.argv[1]), sys.argv[2]
peer = 1 - rank
device = torch.device("cuda:0")
dist.init_process_group(
    "nccl", f"tcp://127.0.0.1:{port}", rank=rank, world_size=2, device_id=device
)
group = dist.new_group([0, 1])
dist.barrier(group)
one = torch.ones(1, device=device)
for work in [dist.isend(one, peer, group), dist.irecv(one, peer, group)]:
    work.wait()
dist.barrier(group)


def put(tensor):
    work = dist.isend(tensor, peer, group)
    info = {
        "size": tensor.nbytes,
        "device_id": 0,
        "shape": list(tensor.shape),
        "dtype": str(tensor.dtype),
    }
    agent = {"rank": rank, "engine_id": "python"}
    metadata = {"engine_id": "python", "agent_meta": agent, "transfer_info": info}
    print("metadata", json.dumps(metadata), flush=True)
    work.wait()


put(torch.arange(6, device=device).reshape(2, 3).bfloat16())
metadata = json.loads(input())
info = metadata["transfer_info"]
dtype = getattr(torch, info["dtype"].removeprefix("torch."))
received = torch.empty(info["shape"], dtype=dtype, device=device)
assert (metadata["engine_id"], info["size"]) == ("java", received.nbytes)
dist.irecv(received, metadata["agent_meta"]["rank"], group).wait()
put(2 * received)
torch.cuda.synchronize()
dist.destroy_process_group()
