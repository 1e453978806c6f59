"""Copies each row of a batch to an address of its own, now or whenever a graph is replayed."""

from ctypes import c_uint64

import torch

from tensor_relay.engine.memory.kernels import LISTED, Kernels

CAPTURED_ROWS = 4096
# Never freed, since a graph reads its table whenever it is replayed.
_captured_tables: list[torch.Tensor] = []


class Receipt:
    """A word in pinned memory, which a launch sets to show that it has run."""

    def __init__(self) -> None:
        self._memory = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=True)
        self.address = self._memory.data_ptr()
        self.word = c_uint64.from_address(self.address)


class RowKernel:
    """Making one waits for the current stream."""

    def __init__(self, index: int) -> None:
        self._kernels = Kernels(index)
        self.driver = self._kernels.driver
        self._receipts: list[Receipt] = []
        with self.driver.relaxed():
            self._table = torch.zeros(1 + CAPTURED_ROWS, dtype=torch.int64, device=f"cuda:{index}")
            torch.cuda.current_stream(index).synchronize()

    def new_receipt(self) -> Receipt:
        if self._receipts:
            return self._receipts.pop()
        with self.driver.relaxed():
            return Receipt()

    def redeem(self, receipt: Receipt) -> bool:
        """Whether its launch has run, once its stream has passed that."""
        has_run, receipt.word.value = receipt.word.value != 0, 0
        self._receipts.append(receipt)
        return has_run

    def launch(self, batch: torch.Tensor, to: list[int], receipt: Receipt, stream: int) -> None:
        for first in range(0, len(to), LISTED):
            listed = to[first : first + LISTED]
            if_last = receipt.address if first + LISTED >= len(to) else 0
            self._write(batch, first, len(listed), [if_last, 0, *listed], stream)

    def capture(self, batch: torch.Tensor, stream: int) -> None:
        """Launches it so that each replay takes its addresses from `arm`."""
        if len(batch) > CAPTURED_ROWS:
            raise ValueError(f"at most {CAPTURED_ROWS} rows can be captured, not {len(batch)}")
        _captured_tables.append(self._table)
        self._write(batch, 0, len(batch), [0, self._table.data_ptr()], stream)

    def arm(self, to: list[int], receipt: Receipt, stream: int) -> None:
        """In stream order, so that no replay which is still under way can take the addresses."""
        self._kernels.fill_table(self._table.data_ptr(), [receipt.address, *to], stream)

    def disarm(self, stream: int) -> None:
        self.driver.write_word(self._table.data_ptr(), 0, stream)

    def _write(
        self, batch: torch.Tensor, first: int, rows: int, rest: list[int], stream: int
    ) -> None:
        nbytes, stride = batch.nbytes // len(batch), batch.stride(0) * batch.element_size()
        # A batch without bytes has the address 0, which would ask the kernel for a list of copies.
        words = [(batch.data_ptr() or 1) + first * stride, stride, nbytes, *rest]
        self._kernels.write_rows(rows, nbytes, words, stream)
