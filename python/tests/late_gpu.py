"""A stand-in for a GPU and its stream, over host memory. It runs its work when a test says so."""

import contextlib
import ctypes
from types import SimpleNamespace

from tensor_relay import Rows
from tensor_relay.engine.memory.arrays import Arrays
from tensor_relay.engine.memory.fences import Fences


class LateGpu:
    cuda_stream = 7
    relaxed = contextlib.nullcontext

    def __init__(self, relay, monkeypatch):
        """The relay's tensors are from now on offered as those of this GPU."""
        self.driver = self.kernels = self
        self.fences = Fences(contextlib.nullcontext)
        self.held = False
        self.writes = self.launches = 0
        self._work = []
        self._armed = None
        (link,) = relay._links.values()
        monkeypatch.setattr(link, "_gpu", self)
        monkeypatch.setattr(relay._memory, "require_gpu", lambda: self)
        monkeypatch.setattr(link.arrays, "pack", lambda *given: self._pack(link.arrays, *given))

    def queue(self, work):
        self._work.append(work)

    def record_event(self):
        event = SimpleNamespace(fired=False)
        event.query = lambda: self.is_idle(self) or event.fired
        self.queue(lambda: setattr(event, "fired", True))
        return event

    def is_idle(self, _):
        while self._work and not self.held:
            self._work.pop(0)()
        return not self._work

    def pin(self, host):
        return host

    def copy(self, destination, source, _):
        self.writes += 1
        self.queue(lambda: ctypes.memmove(destination.address, source.address, source.nbytes))

    def copy_each(self, copies, stream):
        self.launches += 1
        for destination, source in copies:
            self.copy(destination, source, stream)

    def is_capturing(self, _):
        return False

    def rows(self):
        rows = Rows("cpu")
        rows._kernel, rows._current_stream = self, lambda capturing: self
        return rows

    def new_receipt(self):
        return []

    def redeem(self, receipt):
        return bool(receipt)

    def launch(self, batch, to, receipt, _):
        self.queue(lambda: self._write_rows(batch, to, receipt))

    def capture(self, batch, _):
        def replay():
            self.queue(lambda: self._armed and self._write_rows(batch, *self._armed))

        self.graph = SimpleNamespace(replay=replay)

    def arm(self, to, receipt, _):
        self.queue(lambda: setattr(self, "_armed", (to, receipt)))

    def disarm(self, _):
        self.queue(lambda: setattr(self, "_armed", None))

    @staticmethod
    def _write_rows(batch, to, receipt):
        receipt.append(True)
        for row, address in zip(batch, to, strict=True):
            if address:
                ctypes.memmove(address, row.data_ptr(), row.nbytes)

    def _pack(self, arrays, *given):
        packed = Arrays.pack(arrays, *given)
        # A description ends with the device of its last tensor.
        packed.description = packed.description[:-4] + (1).to_bytes(4, "little")
        packed.stream = self
        return packed
