package io.tensorrelay.nccl.cuda;

import static org.assertj.core.api.Assertions.assertThat;

import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.junit.jupiter.api.Test;

class UploadRingTest {
  private final MemorySegment pinned = Arena.ofAuto().allocate(100);
  private final MemorySegment pageable = Arena.ofAuto().allocate(40);
  private final UploadRing ring = new UploadRing(pinned, pageable);

  @Test
  void handsOutAPieceAgainOnlyAfterItsTicket() {
    assertThat(ring.take(40, 1, 0).address()).isEqualTo(pinned.address());
    assertThat(ring.take(40, 2, 0).address()).isEqualTo(pinned.address() + 40);
    assertThat(ring.take(40, 3, 0).address()).isEqualTo(pageable.address());

    assertThat(ring.take(40, 3, 1).address()).isEqualTo(pinned.address());
    assertThat(ring.take(4, 3, 1).address()).isEqualTo(pageable.address());
    assertThat(ring.take(4, 3, 2).address()).isEqualTo(pinned.address() + 40);
  }
}
