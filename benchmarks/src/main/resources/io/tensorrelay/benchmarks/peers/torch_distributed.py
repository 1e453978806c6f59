"""torch.distributed: a send, and a word back once the tensor is in the receiver's memory.

That word goes over Gloo for both back ends, as it is quicker than an NCCL kernel for the purpose.

Usage: torch_distributed.py gloo|nccl RANK FOLDER
"""

import sys
import time

import torch
import torch.distributed as dist
from trial import GPU_SOURCES, Recorder, Trial, answer, join, trials

SENDER, RECEIVER = 0, 1

# The receiver must know how many tensors to expect, and is told outside the timed spans.
BATCH_BYTES = 16 << 20
MAX_BATCH = 32


def send(trial: Trial, device: torch.device) -> str:
    on_gpu = device.type == "cuda"
    sources = trial.gpu_sources(device) if on_gpu else [trial.empty(device)]
    batch = max(1, min(MAX_BATCH, BATCH_BYTES // (8 * trial.words)))
    word = torch.zeros(1, dtype=torch.int64)
    recorder = Recorder(trial)
    sent = 0
    while not recorder.done:
        dist.send(torch.tensor([batch]), RECEIVER)
        for _ in range(batch):
            source = sources[sent % len(sources)]
            if not on_gpu:
                source.fill_(trial.word(sent))
            start = time.perf_counter_ns()
            dist.send(source, RECEIVER)
            dist.recv(word, RECEIVER)
            recorder.completed(start)
            sent += 1
    dist.send(torch.tensor([0]), RECEIVER)
    if on_gpu:
        torch.cuda.synchronize()
    return recorder.report()


def receive(trial: Trial, device: torch.device) -> str:
    on_gpu = device.type == "cuda"
    destination = trial.empty(device)
    word = torch.zeros(1, dtype=torch.int64)
    received = 0
    dist.recv(word, SENDER)
    while batch := int(word.item()):
        for _ in range(batch):
            dist.recv(destination, SENDER)
            if on_gpu:
                torch.cuda.current_stream().synchronize()
            dist.send(word, SENDER)
            if not on_gpu:
                trial.check_stamp(destination, received)
            received += 1
        dist.recv(word, SENDER)
    if on_gpu:
        trial.check_whole(destination, (received - 1) % GPU_SOURCES)
    return ""


def main() -> None:
    rank = int(sys.argv[2])
    device = join(sys.argv[1], rank, 2, sys.argv[3])
    if device is None:
        return
    for trial in trials():
        answer((send if rank == SENDER else receive)(trial, device))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
