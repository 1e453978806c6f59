package io.tensorrelay.tensor;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import java.lang.foreign.Arena;
import java.util.HashSet;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/// Page selections and strided views on host memory.
class ScatteredTest {
  private final Tensor memory =
      Tensor.wrap(Arena.ofAuto().allocate(240), DType.UINT8, Shape.of(24, 10));
  private final PagePool pool = PagePool.of(memory);

  @BeforeEach
  void numberTheBytes() {
    byte[] bytes = new byte[240];
    IntStream.range(0, bytes.length).forEach(i -> bytes[i] = (byte) i);
    memory.copyFrom(bytes);
  }

  @AfterEach
  void close() {
    pool.close();
    memory.close();
  }

  @Test
  void pagesOutOfRangeOrListedTwiceAreRefused() {
    assertThatThrownBy(() -> pool.select(0, 24)).hasMessage("page 24 is outside a pool of 24");
    assertThatThrownBy(() -> pool.select(-1)).hasMessageContaining("page -1");
    assertThatThrownBy(() -> pool.select(3, 5, 3)).hasMessage("page 3 is listed twice");
  }

  @Test
  void stridesThatOverlapOrOverrunAreRefused() {
    assertThatThrownBy(() -> memory.strided(Shape.of(3, 4), 2, 1))
        .hasMessageContaining("overlaps itself");
    assertThatThrownBy(() -> memory.strided(Shape.of(3), -1)).hasMessageContaining("backwards");
    assertThatThrownBy(() -> memory.strided(Shape.of(3), 120)).hasMessageContaining("does not fit");
    assertThatThrownBy(() -> memory.strided(Shape.of(3), Long.MAX_VALUE))
        .hasMessageContaining("does not fit");
    assertThatThrownBy(() -> memory.strided(Shape.of(3), 1, 1))
        .hasMessageContaining("needs 1 strides");
  }

  @Test
  void aScatteredHandleHasNoAddressAndNoViews() {
    try (Tensor pages = pool.select(2, 1)) {
      assertThatThrownBy(pages::address).hasMessageContaining("not contiguous");
      assertThatThrownBy(() -> pages.slice(0, 1)).hasMessageContaining("not contiguous");
      assertThatThrownBy(() -> PagePool.of(pages)).hasMessageContaining("not contiguous");
    }
  }

  @Test
  void aPermutationReadsAsItsIndicesSay() {
    try (Tensor view = memory.strided(Shape.of(2, 3, 2), 6, 40, 2)) {
      assertThat(view.toByteArray()).containsExactly(0, 2, 40, 42, 80, 82, 6, 8, 46, 48, 86, 88);
    }
  }

  @Test
  void leasesConflictExactlyWhenTheyShareAByte() {
    SplittableRandom random = new SplittableRandom(1);
    int conflicts = 0;
    for (int round = 0; round < 5000; round++) {
      try (Tensor first = view(random);
          Tensor second = view(random)) {
        Set<Byte> shared = bytesOf(first);
        shared.retainAll(bytesOf(second));
        conflicts += shared.isEmpty() ? 0 : 1;
        try (Lease _ = Tensors.lease(first, true);
            Lease later = Tensors.lease(second, false)) {
          assertThat(later.isGranted()).as("round %d", round).isEqualTo(shared.isEmpty());
          assertThat(second.released().toFuture()).isNotDone();
        }
      }
    }
    assertThat(conflicts).isBetween(500, 4500);
  }

  private Tensor view(SplittableRandom random) {
    try (Tensor tail = memory.view(DType.UINT8, Shape.of(140), random.nextInt(100))) {
      return switch (random.nextInt(4)) {
        case 0 -> pool.select(random.ints(0, 24).distinct().limit(1 + random.nextInt(6)).toArray());
        case 1 -> tail.slice(0, 1 + random.nextInt(40));
        case 2 -> tail.strided(Shape.of(5, 1 + random.nextInt(4)), 5 + random.nextInt(25), 1);
        default -> tail.strided(Shape.of(3, 3, 2), 4, 30 + 2 * random.nextInt(10), 1);
      };
    }
  }

  private static Set<Byte> bytesOf(Tensor tensor) {
    byte[] bytes = tensor.toByteArray();
    return IntStream.range(0, bytes.length)
        .mapToObj(i -> bytes[i])
        .collect(Collectors.toCollection(HashSet::new));
  }
}
