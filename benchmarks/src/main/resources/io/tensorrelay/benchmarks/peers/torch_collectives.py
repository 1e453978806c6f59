"""torch.distributed: one collective at a time, each until this rank's result is there.

Rank 0 times them, and the last rank is the root. Between batches, outside the timed spans, rank 0
says whether there is another.

Usage: torch_collectives.py gloo|nccl RANK SIZE FOLDER IN_STEP
"""

import sys
import time

import torch
import torch.distributed as dist
from trial import Recorder, Trial, answer, join, trials

KINDS = ("all-reduce", "broadcast", "all-gather", "all-to-all")
BATCH = 8


def values(rank: int, count: int, device: torch.device) -> torch.Tensor:
    return (torch.arange(count, device=device) % 61 + rank + 1).float()


def expected(kind: str, count: int, device: torch.device) -> torch.Tensor:
    rank, size = dist.get_rank(), dist.get_world_size()
    if kind == "all-reduce":
        # It is in place, so each one after the first multiplies by the size.
        total = torch.stack([values(r, count, device) for r in range(size)]).sum(0)
        return total * float(size ** (BATCH - 1))
    if kind == "broadcast":
        return values(size - 1, count, device)
    if kind == "all-gather":
        return torch.cat([values(r, count // size, device) for r in range(size)])
    return torch.cat([values(r, count, device).chunk(size)[rank] for r in range(size)])


def run(trial: Trial, device: torch.device, in_step: bool) -> str:
    rank, size = dist.get_rank(), dist.get_world_size()
    count = 2 * trial.words // size * size
    source = values(rank, count // size if trial.kind == "all-gather" else count, device)
    output = values(rank, count, device)
    recorder = Recorder(trial)
    more = torch.ones(1, dtype=torch.int64)
    while more.item():
        output.copy_(values(rank, count, device))
        finish(device)
        for index in range(BATCH):
            if in_step or index == 0:
                dist.all_reduce(torch.zeros(1))
            start = time.perf_counter_ns()
            if trial.kind == "all-reduce":
                dist.all_reduce(output)
            elif trial.kind == "broadcast":
                dist.broadcast(output, size - 1)
            elif trial.kind == "all-gather":
                dist.all_gather_into_tensor(output, source)
            else:
                dist.all_to_all_single(output, source)
            finish(device)
            recorder.completed(start)
        more.fill_(not recorder.done)
        dist.broadcast(more, 0)
    if not torch.allclose(output, expected(trial.kind, count, device)):
        raise SystemExit(f"rank {rank}: wrong data")
    return recorder.report() if rank == 0 else ""


def finish(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream().synchronize()


def main() -> None:
    device = join(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    if device is None:
        return
    for trial in trials(KINDS):
        answer(run(trial, device, sys.argv[5] == "true"))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
