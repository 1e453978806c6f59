"""The kernels that copy each row of a batch to an address of its own."""

from collections.abc import Sequence
from ctypes import c_uint64
from functools import cache

import torch

from tensor_relay.engine.memory.cuda import Driver

CAPTURED_ROWS = 4096
_THREADS = 512
_BLOCK_BYTES = 32 << 10
_MAX_BLOCKS = 32
# Addresses travel as parameters. Reading them from the host took a third of a microsecond a warp.
_HEAD = 5
_LISTED = 500

# Both take five words and a list.
#
# write_rows(batch, stride, bytes, receipt, table): block (x, y) copies its share of row x to the
# x-th address of the list, unless that is 0. It also sets the receipt, if there is one. A table
# stands for both: its first word is the receipt, without which nothing is done.
#
# fill_table(table, count, 0, 0, 0) copies the list there.
_PTX = b"""
.version 6.3
.target sm_75
.address_size 64

.visible .entry write_rows(.param .align 8 .b8 words[4040])
{
    .reg .pred p;
    .reg .b32 r<4>, thread, threads, block, blocks;
    .reg .b64 from, to, stride, bytes, receipt, table, row, first, step, at, wide, a, b;

    ld.param.u64 from, [words];
    ld.param.u64 stride, [words+8];
    ld.param.u64 bytes, [words+16];
    ld.param.u64 receipt, [words+24];
    ld.param.u64 table, [words+32];
    mov.u32 r0, %ctaid.x;
    cvt.u64.u32 row, r0;
    setp.eq.u64 p, table, 0;
    @p bra LISTED;
    ld.u64 receipt, [table];
    setp.eq.u64 p, receipt, 0;
    @p bra END;
    mad.lo.u64 a, row, 8, table;
    ld.u64 to, [a+8];
    bra FOUND;
LISTED:
    mov.u64 a, words;
    mad.lo.u64 a, row, 8, a;
    ld.param.u64 to, [a+40];
FOUND:
    mov.u32 thread, %tid.x;
    mov.u32 threads, %ntid.x;
    mov.u32 block, %ctaid.y;
    mov.u32 blocks, %nctaid.y;
    mad.lo.u32 thread, block, threads, thread;
    cvt.u64.u32 first, thread;
    mul.wide.u32 step, blocks, threads;

    or.b64 a, row, first;
    setp.eq.u64 p, a, 0;
    setp.ne.and.u64 p, receipt, 0, p;
    mov.u64 b, 1;
    @p st.u64 [receipt], b;

    setp.eq.u64 p, to, 0;
    @p bra END;
    mad.lo.u64 from, row, stride, from;

    // 16 bytes at a time if both ends allow it, and the rest one by one.
    or.b64 a, from, to;
    and.b64 a, a, 15;
    setp.eq.u64 p, a, 0;
    shr.u64 wide, bytes, 4;
    selp.u64 wide, wide, 0, p;
    mov.u64 at, first;
WIDE:
    setp.ge.u64 p, at, wide;
    @p bra REST;
    mad.lo.u64 a, at, 16, from;
    mad.lo.u64 b, at, 16, to;
    ld.v4.b32 {r0, r1, r2, r3}, [a];
    st.v4.b32 [b], {r0, r1, r2, r3};
    add.u64 at, at, step;
    bra WIDE;
REST:
    mad.lo.u64 at, wide, 16, first;
NARROW:
    setp.ge.u64 p, at, bytes;
    @p bra END;
    add.u64 a, from, at;
    add.u64 b, to, at;
    ld.u8 r0, [a];
    st.u8 [b], r0;
    add.u64 at, at, step;
    bra NARROW;
END:
    ret;
}

.visible .entry fill_table(.param .align 8 .b8 words[4040])
{
    .reg .pred p;
    .reg .b32 thread;
    .reg .b64 table, count, at, a, word;

    ld.param.u64 table, [words];
    ld.param.u64 count, [words+8];
    mov.u32 thread, %tid.x;
    cvt.u64.u32 at, thread;
    setp.ge.u64 p, at, count;
    @p bra END;
    mov.u64 a, words;
    mad.lo.u64 a, at, 8, a;
    ld.param.u64 word, [a+40];
    mad.lo.u64 a, at, 8, table;
    st.u64 [a], word;
END:
    ret;
}
"""

# Never freed, since a graph reads its table whenever it is replayed.
_captured_tables: list[torch.Tensor] = []


@cache
def _load(index: int) -> tuple[Driver, list[int]]:
    driver = Driver(index)
    return driver, driver.load_kernels(_PTX, b"write_rows", b"fill_table")


class Receipt:
    """A word in pinned memory, which a launch sets to show that it has run."""

    def __init__(self) -> None:
        self._memory = torch.zeros(1, dtype=torch.int64, device="cpu", pin_memory=True)
        self.address = self._memory.data_ptr()
        self.word = c_uint64.from_address(self.address)


class RowKernel:
    """Making one waits for the current stream."""

    def __init__(self, index: int) -> None:
        self.driver, (self._write_rows, self._fill_table) = _load(index)
        self._receipts: list[Receipt] = []
        self._words = (c_uint64 * (_HEAD + _LISTED))()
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
        for first in range(0, len(to), _LISTED):
            listed = to[first : first + _LISTED]
            if_last = receipt.address if first + _LISTED >= len(to) else 0
            self._write(batch, first, len(listed), [if_last, 0, *listed], stream)

    def capture(self, batch: torch.Tensor, stream: int) -> None:
        """Launches it so that each replay takes its addresses from `arm`."""
        if len(batch) > CAPTURED_ROWS:
            raise ValueError(f"at most {CAPTURED_ROWS} rows can be captured, not {len(batch)}")
        _captured_tables.append(self._table)
        self._write(batch, 0, len(batch), [0, self._table.data_ptr()], stream)

    def arm(self, to: list[int], receipt: Receipt, stream: int) -> None:
        """In stream order, so that no replay which is still under way can take the addresses."""
        table = [receipt.address, *to]
        for first in range(0, len(table), _LISTED):
            listed = table[first : first + _LISTED]
            words = [self._table.data_ptr() + 8 * first, len(listed), 0, 0, 0, *listed]
            self._launch(self._fill_table, (1, 1), words, stream)

    def disarm(self, stream: int) -> None:
        self.driver.write_word(self._table.data_ptr(), 0, stream)

    def _write(
        self, batch: torch.Tensor, first: int, rows: int, rest: list[int], stream: int
    ) -> None:
        nbytes, stride = batch.nbytes // len(batch), batch.stride(0) * batch.element_size()
        grid = rows, min(_MAX_BLOCKS, 1 + nbytes // _BLOCK_BYTES)
        words = [batch.data_ptr() + first * stride, stride, nbytes, *rest]
        self._launch(self._write_rows, grid, words, stream)

    def _launch(
        self, kernel: int, grid: tuple[int, int], words: Sequence[int], stream: int
    ) -> None:
        self._words[: len(words)] = [*words]
        self.driver.launch(kernel, grid, _THREADS, self._words, stream)
