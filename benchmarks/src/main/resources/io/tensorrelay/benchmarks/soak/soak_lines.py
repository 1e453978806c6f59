"""What the Python rank and the coordinator tell each other. The Java classes define it."""

import sys
from collections import Counter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

# How many elements a stream has before its normal end, as in StreamName.
ANY, CUT = -1, -2

# The letters of Outcome. That of an error which rules out an arrival is the next one.
COMPLETED, CONFIRMED, CANCELLED, TIMED_OUT, FAILED, HUNG = "abcegi"

_STEP = np.uint64(0x9E3779B97F4A7C15)

# Each Activity, since the last report.
counts: Counter[str] = Counter()


class Operation(NamedTuple):
    label: str
    id: int
    nbytes: int
    fate: str
    first_word: int

    @classmethod
    def parse(cls, label: str) -> Self:
        number, nbytes, fate, word = label.split(":")
        return cls(label, int(number), int(nbytes), fate, int(word, 16))

    def contents(self) -> NDArray[np.uint8]:
        words = np.arange((self.nbytes + 7) // 8, dtype=np.uint64)
        words *= _STEP
        words += np.uint64(self.first_word)
        return words.view(np.uint8)[: self.nbytes]


def say(kind: str, text: object = "") -> None:
    sys.stdout.write(f"soak:{kind} {text}\n")
    sys.stdout.flush()


def report_counts() -> None:
    if counts:
        say("COUNTED", " ".join(f"{name}={count}" for name, count in counts.items()))
        counts.clear()
