"""What a call carries, and how its handler is to end it. Script.java does the same."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensor_relay import Status, StatusError

# Added to the index of a reply, unless that is an echo.
REPLY = 1000
_INDEX_STEP = 0xBF58476D1CE4E5B9
_WORD_STEP = np.uint64(0x9E3779B97F4A7C15)


def say(kind: str, text: str) -> None:
    """In one write, so that neither another thread nor a kill can cut it."""
    os.write(1, f"soak:{kind} {text}\n".encode())


class Script(NamedTuple):
    text: str
    id: int
    key: int
    size: int
    requests: int
    replies: int
    ending: str

    @staticmethod
    def of(values: Mapping[str, Any]) -> "Script":
        """From a request, or from a call's headers."""
        text = values["script"]
        call, key, size, requests, replies, ending = text.split()
        return Script(text, int(call), int(key), int(size), int(requests), int(replies), ending)

    def contents(self, index: int) -> NDArray[np.uint8]:
        first = np.uint64((self.key + index * _INDEX_STEP) % 2**64)
        words = np.arange((self.size + 7) // 8, dtype=np.uint64) * _WORD_STEP + first
        return words.view(np.uint8)[: self.size]

    def message(self, data: object) -> dict[str, object]:
        return {"script": self.text, "data": data}

    def check(self, index: int, request: Mapping[str, Any]) -> None:
        data = request["data"]
        actual = data if isinstance(data, np.ndarray) else data.cpu().numpy()
        same = actual.dtype == np.uint8 and np.array_equal(actual, self.contents(index))
        if not same or request["script"] != self.text:
            say("WRONG", f"message {index} of call {self.id} differs")

    def fail_if_asked(self) -> None:
        if self.ending == "FAIL":
            raise StatusError(Status.ABORTED, f"call {self.id} fails as asked")
