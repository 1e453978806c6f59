"""torch.multiprocessing: a CUDA tensor through a pipe, a copy by the receiver, and a word back."""

import time
from multiprocessing.connection import Connection

import torch
import torch.multiprocessing as mp
from trial import GPU_SOURCES, Recorder, Trial, answer, gpu_of, leave_absent, trials


def receive(pipe: Connection) -> None:
    device = gpu_of(1)
    torch.cuda.synchronize()
    pipe.send(None)
    while (trial := pipe.recv()) is not None:
        destination = trial.empty(device)
        received = 0
        while (shared := pipe.recv()) is not None:
            destination.copy_(shared)
            torch.cuda.current_stream().synchronize()
            # PyTorch's advice: release a shared tensor as soon as possible.
            del shared
            pipe.send(None)
            received += 1
        trial.check_whole(destination, (received - 1) % GPU_SOURCES)
        pipe.send(None)


def send(trial: Trial, device: torch.device, pipe: Connection) -> str:
    sources = trial.gpu_sources(device)
    pipe.send(trial)
    recorder = Recorder(trial)
    sent = 0
    while not recorder.done:
        start = time.perf_counter_ns()
        pipe.send(sources[sent % GPU_SOURCES])
        pipe.recv()
        recorder.completed(start)
        sent += 1
    pipe.send(None)
    pipe.recv()
    return recorder.report()


def main() -> None:
    if not torch.cuda.is_available():
        leave_absent("CUDA")
        return
    # A pipe shares tensors as a queue does, without its locks and its feeder thread.
    context = mp.get_context("spawn")
    pipe, far_end = context.Pipe()
    receiver = context.Process(target=receive, args=(far_end,), daemon=True)
    receiver.start()
    far_end.close()
    device = gpu_of(0)
    pipe.recv()
    for trial in trials():
        answer(send(trial, device, pipe))
    pipe.send(None)
    receiver.join()


if __name__ == "__main__":
    main()
