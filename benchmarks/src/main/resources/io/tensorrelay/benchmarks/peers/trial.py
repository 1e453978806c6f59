"""What the Python peers share: the harness's lines, and the Java benchmark's clock and data."""

import ctypes
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist

MIN_SAMPLES = 3
GPU_SOURCES = 4


@dataclass(frozen=True)
class Trial:
    """One tensor at a time, of a whole number of 8-byte words."""

    kind: str
    words: int
    warmup_ns: int
    duration_ns: int
    seed: int

    def word(self, key: int) -> int:
        """The signed word that a stamp repeats."""
        return ctypes.c_int64((self.seed + key + 1) * 0x9E3779B97F4A7C15 | 0x0101010101010101).value

    def empty(self, device: torch.device) -> torch.Tensor:
        return torch.zeros(self.words, dtype=torch.int64, device=device)

    def gpu_sources(self, device: torch.device) -> list[torch.Tensor]:
        sources = [self.empty(device).fill_(self.word(key)) for key in range(GPU_SOURCES)]
        torch.cuda.synchronize()
        return sources

    def check_stamp(self, tensor: torch.Tensor, key: int) -> None:
        """Checks the first, middle and last words of a host tensor."""
        words = (ctypes.c_int64 * self.words).from_address(tensor.data_ptr())
        if not words[0] == words[self.words // 2] == words[self.words - 1] == self.word(key):
            raise SystemExit("receiver: wrong data")

    def check_whole(self, tensor: torch.Tensor, key: int) -> None:
        if not bool((tensor == self.word(key)).all()):
            raise SystemExit("receiver: wrong data")


class Recorder:
    """Counts completions, from the first one after the warm-up until the time is up."""

    def __init__(self, trial: Trial) -> None:
        self._duration = trial.duration_ns
        self._deadline = time.perf_counter_ns() + trial.warmup_ns
        self._open = False
        self._samples: list[int] = []
        self.done = False

    def completed(self, start: int) -> None:
        now = time.perf_counter_ns()
        if self._open:
            self._samples.append(now - start)
            self.done = now >= self._deadline and len(self._samples) >= MIN_SAMPLES
        elif now >= self._deadline:
            self._open = True
            self._deadline = now + self._duration

    def report(self) -> str:
        ordered = sorted(self._samples)
        p50, p99 = (ordered[math.ceil(len(ordered) * share) - 1] for share in (0.5, 0.99))
        return f"count={len(ordered)} nanos={sum(ordered)} p50={p50} p99={p99}"


def answer(report: str = "") -> None:
    print("result", report, flush=True)


def trials(kinds: tuple[str, ...] = ("latency",)) -> Iterator[Trial]:
    """Says that this process is ready, and yields the harness's trials."""
    answer()
    for line in sys.stdin:
        kind, size, _, warmup, duration, _, seed, *_ = line.split()
        if kind not in kinds or int(size) % 8:
            raise SystemExit(f"this peer runs only {', '.join(kinds)}, on whole words")
        yield Trial(kind, int(size) // 8, int(warmup), int(duration), int(seed))


def gpu_of(rank: int) -> torch.device:
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


def join(backend: str, rank: int, size: int, folder: str) -> torch.device | None:
    """Joins the default group and returns this rank's device, or None if it left as absent."""
    on_gpu = backend == "nccl"
    if on_gpu and not (torch.cuda.is_available() and dist.is_nccl_available()):
        leave_absent("CUDA")
        return None
    # As torchrun does. A pool of threads would spin on the cores that the transfer needs.
    torch.set_num_threads(1)
    device = gpu_of(rank) if on_gpu else torch.device("cpu")
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if on_gpu else "gloo",
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=size,
    )
    return device


def leave_absent(what: str) -> None:
    answer(f"absent={what}")
    sys.stdin.read()
