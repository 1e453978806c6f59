"""usage: foreign_rank.py WAY RANK PORT FOLDER

One of three ranks that know nothing of TensorRelay. It joins, runs every operation that it has,
and prints the results. ForeignRank.java does the same, step for step.
"""

import ctypes
import sys
import time
import zlib
from datetime import timedelta
from pathlib import Path

import stateless
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

WORLD = 3
LARGE = 1_000_003
COLOR = 7
TIMEOUT = timedelta(seconds=90)
OPS = {"SUM": "SUM", "PRODUCT": "PRODUCT", "MIN": "MIN", "MAX": "MAX", "AVERAGE": "AVG"}
DEVICE = "cuda"


def numbers(source, to, count):
    return (torch.arange(count, device=DEVICE) % 101 * 0.25 + source * 5 + to + 1).float()


def blank(count):
    return torch.full((count,), -777.0, device=DEVICE)


def uneven(rank):
    return rank + 2


def report(name, *tensors):
    raw = b"".join(t.cpu().view(torch.uint8).numpy().tobytes() for t in tensors if t.numel())
    print("result", name, len(raw), raw[:24].hex(), zlib.crc32(raw), flush=True)


def reductions(group, rank):
    for name, op in OPS.items():
        tensor = numbers(rank, 0, 6)
        dist.all_reduce(tensor, getattr(dist.ReduceOp, op), group)
        report("all-reduce-" + name, tensor)
    for name, tensor in {
        "large": numbers(rank, 0, LARGE),
        "bfloat16": numbers(rank, 0, 6).bfloat16(),
        "int64": torch.tensor([rank - 5, 1 << 40], device=DEVICE),
        "bool": torch.tensor([True, False, rank == 0], device=DEVICE),
        "complex": numbers(rank, 0, 4).view(torch.complex64),
    }.items():
        dist.all_reduce(tensor, group=group)
        report("all-reduce-" + name, tensor)
    pair = [numbers(rank, 0, 3), numbers(rank, 1, 500)]
    dist.all_reduce_coalesced(pair, group=group)
    report("all-reduce-coalesced", *pair)


def gathers(group, rank, size):
    flat = blank(5 * size)
    dist.all_gather_into_tensor(flat, numbers(rank, 0, 5), group)
    report("all-gather", flat)
    for name, count in {"list": lambda _: 5, "uneven": uneven}.items():
        parts = [blank(count(r)) for r in range(size)]
        dist.all_gather(parts, numbers(rank, 0, count(rank)), group)
        report("all-gather-" + name, *parts)
        output = blank(count(rank))
        dist.reduce_scatter(output, [numbers(rank, r, count(r)) for r in range(size)], group=group)
        report("reduce-scatter-" + name, output)
    output = blank(5)
    dist.reduce_scatter_tensor(output, numbers(rank, 0, 5 * size), group=group)
    report("reduce-scatter", output)
    outputs = [blank(2 * size), blank(7 * size)]
    with c10d._coalescing_manager(group):
        for output in outputs:
            dist.all_gather_into_tensor(output, numbers(rank, 0, len(output) // size), group)
    report("all-gather-coalesced", *outputs)
    outputs = [blank(2), blank(7)]
    with c10d._coalescing_manager(group):
        for output in outputs:
            dist.reduce_scatter_tensor(output, numbers(rank, 0, len(output) * size), group=group)
    report("reduce-scatter-coalesced", *outputs)


def rooted(group, rank, size, root):
    tensor = numbers(rank, 0, LARGE)
    dist.broadcast(tensor, group=group, group_src=root)
    report(f"broadcast-{root}", tensor)
    tensor = numbers(rank, 0, 6)
    dist.reduce(tensor, group=group, group_dst=root)
    report(f"reduce-{root}", tensor)
    parts = [blank(4) for _ in range(size)] if rank == root else None
    dist.gather(numbers(rank, 0, 4), parts, group=group, group_dst=root)
    report(f"gather-{root}", *parts or [])
    output = blank(4)
    parts = [numbers(rank, r, 4) for r in range(size)] if rank == root else None
    dist.scatter(output, parts, group=group, group_src=root)
    report(f"scatter-{root}", output)


def exchanges(group, rank, size):
    output = blank(3 * size)
    dist.all_to_all_single(output, numbers(rank, 0, 3 * size), group=group)
    report("all-to-all", output)
    outgoing = [(2 * rank + r) % 4 for r in range(size)]
    incoming = [(2 * r + rank) % 4 for r in range(size)]
    output = blank(sum(incoming))
    dist.all_to_all_single(output, numbers(rank, 0, sum(outgoing)), incoming, outgoing, group)
    report("all-to-all-split", output)
    parts = [blank(count) for count in incoming]
    dist.all_to_all(parts, [numbers(rank, r, outgoing[r]) for r in range(size)], group)
    report("all-to-all-list", *parts)


def batch(group, *transfers):
    ops = [dist.P2POp(op, tensor, group=group, group_peer=peer) for op, tensor, peer in transfers]
    for work in dist.batch_isend_irecv(ops):
        work.wait()


def transfers(group, rank, size):
    heard = blank(LARGE)
    batch(
        group,
        (dist.isend, numbers(rank, 0, LARGE), (rank + 1) % size),
        (dist.irecv, heard, (rank - 1) % size),
    )
    report("batch", heard)
    for source, to in [(0, size - 1), (size - 1, 0), (0, 1)]:
        if rank == source:
            dist.send(numbers(rank, to, 9), group=group, group_dst=to)
        elif rank == to:
            heard = blank(9)
            dist.recv(heard, group=group, group_src=source)
            report(f"receive-{source}", heard)


def first_exchange(group, rank, size):
    own, heard = torch.full((100,), float(rank), device=DEVICE), blank(100)
    source = (rank - 1) % size if size % 2 else rank + size // 2
    to = (rank + 1) % size if size % 2 else rank - size // 2
    steps = [(dist.irecv, heard, source), (dist.isend, own, to)]
    batch(group, *[step for step in steps if 0 <= step[2] < size])
    dist.barrier(group)
    assert source >= size or bool((heard == source).all())


def use_torch(group):
    rank, size = group.rank(), group.size()
    first_exchange(group, rank, size)
    reductions(group, rank)
    gathers(group, rank, size)
    for root in (0, size - 1):
        rooted(group, rank, size, root)
    exchanges(group, rank, size)
    transfers(group, rank, size)
    dist.barrier(group)


def use_nccl(nccl, rank):
    count = ctypes.c_size_t
    floats, total = stateless.FLOAT32, stateless.SUM
    tensor = numbers(rank, 0, LARGE)
    nccl.call("ncclAllReduce", tensor, tensor, count(LARGE), floats, total)
    report("all-reduce", tensor)
    tensor = numbers(rank, 0, 6)
    nccl.call("ncclBroadcast", tensor, tensor, count(6), floats, 2)
    report("broadcast", tensor)
    output = blank(5 * WORLD)
    nccl.call("ncclAllGather", numbers(rank, 0, 5), output, count(5), floats)
    report("all-gather", output)
    output = blank(5)
    nccl.call("ncclReduceScatter", numbers(rank, 0, 5 * WORLD), output, count(5), floats, total)
    report("reduce-scatter", output)
    sizes = [uneven(r) for r in range(WORLD)]
    own, whole = numbers(rank, 0, sizes[rank]), blank(sum(sizes))
    nccl.plain("ncclGroupStart")
    for root, part in enumerate(whole.split(sizes)):
        nccl.call("ncclBroadcast", own, part, count(len(part)), floats, root)
    nccl.plain("ncclGroupEnd")
    report("all-gather-uneven", whole)
    nccl.plain("ncclGroupStart")
    for root, part in enumerate(whole.split(sizes)):
        nccl.call("ncclReduce", part, own, count(len(part)), floats, total, root)
    nccl.plain("ncclGroupEnd")
    report("reduce-scatter-uneven", own)
    for source, to in [(0, 2), (2, 0)]:
        if rank == source:
            nccl.call("ncclSend", numbers(rank, to, 9), count(9), floats, to)
        elif rank == to:
            heard = blank(9)
            nccl.call("ncclRecv", heard, count(9), floats, source)
            report(f"receive-{source}", heard)
    nccl.warm_up()
    nccl.destroy()


def custom_group(address, rank, name):
    """A second main group, beside a default group that this process has to itself."""
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    store, _, _ = next(dist.rendezvous(address, rank, WORLD, timeout=TIMEOUT))
    store = dist.PrefixStore(name, store)
    group, _ = c10d._new_process_group_helper(
        WORLD, rank, [], "nccl", store, group_name=name, timeout=TIMEOUT
    )
    c10d._world.pg_group_ranks[group] = {r: r for r in range(WORLD)}
    return group


def join_torch(way, rank, port, folder):
    address = f"file://{folder}/store" if way == "file" else f"tcp://127.0.0.1:{port}"
    if way == "custom":
        return custom_group(address, rank, "weights")
    if way == "store":
        store = dist.TCPStore("127.0.0.1", port, WORLD, rank == 0, TIMEOUT)
        dist.init_process_group("nccl", None, TIMEOUT, WORLD, rank, store)
    elif way in ("env-new-group", "torchrun"):
        dist.init_process_group("nccl", timeout=TIMEOUT)
    else:
        device = torch.device("cuda:0") if way.startswith("eager") else None
        dist.init_process_group("nccl", address, TIMEOUT, WORLD, rank, device_id=device)
    return dist.group.WORLD


def carried_id(nccl, rank, file):
    if rank == 0:
        file.with_name("new-id").write_bytes(bytes(nccl.new_id()))
        file.with_name("new-id").rename(file)
    while not file.exists():
        time.sleep(0.01)
    return nccl.id_class.from_buffer_copy(file.read_bytes())


def main(way, rank, port, folder):
    if way in stateless.MODULES:
        group = stateless.StatelessGroup(way, "127.0.0.1", port, rank, WORLD)
        nccl = stateless.join(group)
        group.barrier()
        use_nccl(nccl, rank)
    elif way.startswith("unique-id"):
        nccl = stateless.Nccl("vllm")
        nccl.connect(carried_id(nccl, rank, Path(folder, "id")), rank, WORLD)
        whole = nccl.handle
        if way == "unique-id-split":
            nccl.handle = ctypes.c_void_p()
            nccl.plain("ncclCommSplit", whole, COLOR, rank, ctypes.byref(nccl.handle), None)
        use_nccl(nccl, rank)
        if way == "unique-id-split":
            nccl.plain("ncclCommDestroy", whole)
    else:
        group = world = join_torch(way, rank, port, folder)
        if way.endswith("new-group"):
            dist.new_group([1])
            group = dist.new_group([0, 2])
        elif way == "eager-split":
            upper = dist.split_group(split_ranks=[[1, 2]])
            if rank > 0:
                dist.barrier(upper)
                dist.destroy_process_group(upper)
            group = dist.split_group(split_ranks=[[0, 2]])
        if group not in (None, dist.GroupMember.NON_GROUP_MEMBER):
            use_torch(group)
        if group is not world:
            dist.barrier()
        torch.cuda.synchronize()
        dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
