"""The kernels that make many small copies with one launch."""

from collections.abc import Sequence
from ctypes import c_uint64
from functools import cache

from tensor_relay.engine.memory.cuda import Driver
from tensor_relay.engine.memory.span import Span

_THREADS = 512
_BLOCK_BYTES = 32 << 10
_MAX_BLOCKS = 32
# Addresses travel as parameters. Reading them from the host took a third of a microsecond a warp.
_HEAD = 5
LISTED = 500

# Both take five words and a list.
#
# write_rows(batch, stride, bytes, receipt, table): block (x, y) copies its share of row x to the
# x-th address of the list, unless that is 0. It also sets the receipt, if there is one. A table
# stands for both: its first word is the receipt, without which nothing is done. With a batch
# of 0, the list has a destination, a source and a size for each x.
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
    @p bra BY_LIST;
    ld.u64 receipt, [table];
    setp.eq.u64 p, receipt, 0;
    @p bra END;
    mad.lo.u64 a, row, 8, table;
    ld.u64 to, [a+8];
    bra FOUND;
BY_LIST:
    mov.u64 a, words;
    setp.eq.u64 p, from, 0;
    @p bra EACH;
    mad.lo.u64 a, row, 8, a;
    ld.param.u64 to, [a+40];
    bra FOUND;
EACH:
    mad.lo.u64 a, row, 24, a;
    ld.param.u64 to, [a+40];
    ld.param.u64 from, [a+48];
    ld.param.u64 bytes, [a+56];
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


@cache
def _load(index: int) -> tuple[Driver, list[int]]:
    driver = Driver(index)
    return driver, driver.load_kernels(_PTX, b"write_rows", b"fill_table")


class Kernels:
    """For one thread at a time. The first of a GPU loads them, which may wait for its work."""

    def __init__(self, index: int) -> None:
        self.driver, (self._write_rows, self._fill_table) = _load(index)
        self._words = (c_uint64 * (_HEAD + LISTED))()

    def copy_each(self, copies: Sequence[tuple[Span, Span]], stream: int) -> None:
        """Fills the start of each destination from its source."""
        for first in range(0, len(copies), LISTED // 3):
            some, words = copies[first : first + LISTED // 3], [0] * _HEAD
            for destination, source in some:
                words += destination.address, source.address, source.nbytes
            self.write_rows(len(some), max(words[_HEAD + 2 :: 3]), words, stream)

    def write_rows(self, rows: int, nbytes: int, words: list[int], stream: int) -> None:
        grid = rows, min(_MAX_BLOCKS, 1 + nbytes // _BLOCK_BYTES)
        self._launch(self._write_rows, grid, words, stream)

    def fill_table(self, address: int, table: list[int], stream: int) -> None:
        for first in range(0, len(table), LISTED):
            listed = table[first : first + LISTED]
            words = [address + 8 * first, len(listed), 0, 0, 0, *listed]
            self._launch(self._fill_table, (1, 1), words, stream)

    def _launch(self, kernel: int, grid: tuple[int, int], words: list[int], stream: int) -> None:
        self._words[: len(words)] = [*words]
        self.driver.launch(kernel, grid, _THREADS, self._words, stream)
