"""The kernel that copies each row of a batch to an address of its own."""

from functools import cache

import numpy as np
import torch

from tensor_relay.engine.memory.cuda import Driver

_THREADS = 512
_BLOCK_BYTES = 32 << 10
_MAX_BLOCKS = 32

# Block (x, y) copies its share of row x to the address in word 1 + x of the table, unless that is
# 0, and word 0 is set to say that the kernel ran. If `armed` is not 0, the table's address is read
# from there, and nothing is done while it is 0.
_PTX = b"""
.version 6.3
.target sm_75
.address_size 64

.visible .entry write_rows(
    .param .u64 p_batch, .param .u64 p_stride, .param .u64 p_bytes,
    .param .u64 p_table, .param .u64 p_armed)
{
    .reg .pred p;
    .reg .b32 r<4>, thread, threads, block, blocks;
    .reg .b64 from, to, stride, bytes, table, armed, row, first, step, at, wide, a, b;

    ld.param.u64 from, [p_batch];
    ld.param.u64 stride, [p_stride];
    ld.param.u64 bytes, [p_bytes];
    ld.param.u64 table, [p_table];
    ld.param.u64 armed, [p_armed];
    setp.ne.u64 p, armed, 0;
    @p ld.volatile.u64 table, [armed];
    setp.eq.u64 p, table, 0;
    @p bra END;

    mov.u32 r0, %ctaid.x;
    cvt.u64.u32 row, r0;
    mov.u32 thread, %tid.x;
    mov.u32 threads, %ntid.x;
    mov.u32 block, %ctaid.y;
    mov.u32 blocks, %nctaid.y;
    mad.lo.u32 thread, block, threads, thread;
    cvt.u64.u32 first, thread;
    mul.wide.u32 step, blocks, threads;

    or.b64 a, row, first;
    setp.eq.u64 p, a, 0;
    mov.u64 b, 1;
    @p st.volatile.u64 [table], b;

    mad.lo.u64 a, row, 8, table;
    ld.volatile.u64 to, [a+8];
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
"""

# Never freed, since a graph reads its word whenever it is replayed.
_armed_words: list[torch.Tensor] = []


@cache
def _load(index: int) -> tuple[Driver, int]:
    driver = Driver(index)
    return driver, driver.load_kernel(_PTX, b"write_rows")


class Table:
    """Where the rows of one launch go. It is in pinned memory, which the kernel reads."""

    def __init__(self, rows: int) -> None:
        self._memory = torch.zeros(1 + rows, dtype=torch.int64, device="cpu", pin_memory=True)
        self._words = self._memory.numpy().view(np.uint64)
        self.address = self._memory.data_ptr()
        self.capacity = rows

    def fill(self, addresses: list[int]) -> None:
        self._words[: 1 + len(addresses)] = [0, *addresses]

    def was_read(self) -> bool:
        return bool(self._words[0])


class RowKernel:
    """Launches on the current stream. Making one may wait for the GPU."""

    def __init__(self, index: int) -> None:
        self.driver, self._kernel = _load(index)
        self._tables: list[Table] = []
        with self.driver.relaxed():
            self._armed = torch.tensor([0], dtype=torch.int64, device=torch.device("cuda", index))

    def take_table(self, addresses: list[int]) -> Table:
        table = self._tables.pop() if self._tables else None
        if table is None or table.capacity < len(addresses):
            with self.driver.relaxed():
                table = Table(len(addresses))
        table.fill(addresses)
        return table

    def give_back(self, table: Table) -> None:
        """Once its launch has run."""
        self._tables.append(table)

    def launch(self, batch: torch.Tensor, table: Table, stream: int) -> None:
        self._launch(batch, table.address, 0, stream)

    def capture(self, batch: torch.Tensor, stream: int) -> None:
        """Launches it so that each replay takes its table from `arm`."""
        _armed_words.append(self._armed)
        self._launch(batch, 0, self._armed.data_ptr(), stream)

    def arm(self, table: Table | None, stream: int) -> None:
        """In stream order, so that no replay which is still under way can take the table."""
        self.driver.write_word(self._armed.data_ptr(), table.address if table else 0, stream)

    def _launch(self, batch: torch.Tensor, table: int, armed: int, stream: int) -> None:
        rows = batch.shape[0]
        nbytes = batch.nbytes // rows
        grid = rows, min(_MAX_BLOCKS, 1 + nbytes // _BLOCK_BYTES)
        arguments = batch.data_ptr(), batch.stride(0) * batch.element_size(), nbytes, table, armed
        self.driver.launch(self._kernel, grid, _THREADS, arguments, stream)
