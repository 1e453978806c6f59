"""Where a worker keeps the new weights until all have come."""

import json
import math
import mmap
import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import torch

_ALIGNMENT = 64
# Without it, Linux refuses a private mapping that is larger than the host's memory.
_MAP_NORESERVE: int = getattr(mmap, "MAP_NORESERVE", 0x4000)


class _Entry(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: list[int]
    offset: int
    nbytes: int


class Spool:
    """A file without a name, whose pages the kernel can take back from a serving process."""

    def __init__(self, manifest: str) -> None:
        self._entries = list(_entries_of(manifest))
        self._unfilled = [each for each in reversed(self._entries) if each.nbytes]
        self._filled = 0
        self._size = max((each.offset + each.nbytes for each in self._unfilled), default=1)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            os.posix_fallocate(self._file.fileno(), 0, self._size)
        except OSError as error:
            self.close()
            folder = tempfile.gettempdir()
            text = f"{folder} cannot take {self._size} bytes ({error.strerror}): set TMPDIR"
            raise OSError(text) from None

    def is_complete(self) -> bool:
        return not self._unfilled

    def append(self, piece: memoryview) -> None:
        """Takes the next bytes of the first tensor that lacks any."""
        if not self._unfilled or self._filled + len(piece) > self._unfilled[-1].nbytes:
            raise ValueError("the pusher has sent more bytes than its manifest names")
        entry = self._unfilled[-1]
        self._file.seek(entry.offset + self._filled)
        self._file.write(piece)
        self._file.flush()
        self._filled += len(piece)
        if self._filled == entry.nbytes:
            self._unfilled.pop()
            self._filled = 0

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """They outlive `close`, and a loader that writes to one changes no later pass."""
        view = mmap.mmap(self._file.fileno(), self._size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        data = torch.frombuffer(view, dtype=torch.uint8)
        for name, dtype, shape, offset, nbytes in self._entries:
            if nbytes:
                yield name, data[offset : offset + nbytes].view(dtype).view(shape)
            else:
                yield name, torch.empty(shape, dtype=dtype, device="cpu")

    def close(self) -> None:
        self._file.close()


def _entries_of(manifest: str) -> Iterator[_Entry]:
    fields, offset = json.loads(manifest), 0
    for name, kind, shape in zip(fields["names"], fields["dtypes"], fields["shapes"], strict=True):
        dtype = getattr(torch, kind, None)
        if not isinstance(dtype, torch.dtype) or min(shape, default=0) < 0:
            raise ValueError(f"this PyTorch has no tensor {kind}{shape}, as '{name}' is")
        nbytes = math.prod(shape) * dtype.itemsize
        yield _Entry(name, dtype, shape, offset, nbytes)
        offset += nbytes + -nbytes % _ALIGNMENT
