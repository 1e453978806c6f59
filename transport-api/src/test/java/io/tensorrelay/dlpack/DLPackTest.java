package io.tensorrelay.dlpack;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static java.lang.foreign.ValueLayout.JAVA_SHORT;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/// Ownership and bad input. Tests in `cli` check the layout against PyTorch and NumPy.
class DLPackTest {
  private final AtomicInteger releases = new AtomicInteger();
  private final Arena arena = Arena.ofAuto();

  private Tensor tensor(DType dtype, long... dims) {
    Shape shape = Shape.of(dims);
    MemorySegment bytes = arena.allocate(dtype.byteSize(shape.elements()), 8);
    return Tensor.wrap(bytes, dtype, shape, releases::incrementAndGet);
  }

  @ParameterizedTest
  @EnumSource
  void memoryLivesUntilTheLastHandleAndTransferHaveLetGo(DLPack form) {
    for (DType dtype : DType.values()) {
      releases.set(0);
      Tensor original = tensor(dtype, 2, 1, 4);
      Tensor adopted = form.adopt(form.export(original));
      assertThat(adopted.spec()).isEqualTo(original.spec());
      assertThat(adopted.address()).isEqualTo(original.address());
      Lease transfer = Tensors.lease(adopted, false);
      original.close();
      adopted.close();
      assertThat(releases).hasValue(0);
      transfer.close();
      assertThat(releases).hasValue(1);
    }
  }

  @Test
  void readOnlyMemoryStaysSo() {
    try (Tensor fixed = Tensor.wrap(arena.allocate(4).asReadOnly(), DType.UINT8, Shape.of(4));
        Tensor adopted = DLPack.VERSIONED.adopt(DLPack.VERSIONED.export(fixed))) {
      assertThat(adopted.segment().isReadOnly()).isTrue();
      assertThatThrownBy(() -> DLPack.LEGACY.export(fixed)).hasMessageContaining("read-only");
    }
  }

  @Test
  @SuppressWarnings("restricted")
  void aConsumerThatIgnoresTheFlagWritesOnlyToACopy() {
    MemorySegment bytes = arena.allocateFrom(JAVA_INT, 7);
    try (Tensor fixed = Tensor.wrap(bytes.asReadOnly(), DType.INT32, Shape.of(1))) {
      MemorySegment managed = DLPack.VERSIONED.export(fixed);
      MemorySegment data = managed.get(ADDRESS, 32).reinterpret(4);
      assertThat(data.get(JAVA_INT, 0)).isEqualTo(7);
      data.set(JAVA_INT, 0, 8);
      assertThat(bytes.get(JAVA_INT, 0)).isEqualTo(7);
      DLPack.VERSIONED.adopt(managed).close();

      try (Tensor shared = DLPack.VERSIONED.adopt(DLPack.VERSIONED.exportShared(fixed))) {
        assertThat(shared.address()).isEqualTo(bytes.address());
        assertThat(shared.segment().isReadOnly()).isTrue();
      }
    }
  }

  @Test
  @SuppressWarnings("restricted")
  void fp4TravelsInPairsAlongItsLastDimension() {
    MemorySegment managed;
    try (Tensor original = tensor(DType.FLOAT4_E2M1, 3, 8)) {
      original.copyFrom(MemorySegment.ofArray(new byte[] {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
      managed = DLPack.VERSIONED.export(original);
    }
    assertThat(managed.get(JAVA_SHORT, 54)).isEqualTo((short) 2);
    assertThat(managed.get(ADDRESS, 56).reinterpret(16).toArray(JAVA_LONG)).containsExactly(3, 4);

    managed.set(ADDRESS, 56, arena.allocateFrom(JAVA_LONG, 3, 2));
    managed.set(ADDRESS, 64, arena.allocateFrom(JAVA_LONG, 4, 2));
    assertThatThrownBy(() -> DLPack.VERSIONED.adopt(managed)).hasMessageContaining("with gaps");
    managed.set(ADDRESS, 64, arena.allocateFrom(JAVA_LONG, 4, 1));
    try (Tensor columns = DLPack.VERSIONED.adopt(managed)) {
      byte[] packed = new byte[6];
      columns.copyTo(MemorySegment.ofArray(packed));
      assertThat(columns.shape()).isEqualTo(Shape.of(3, 4));
      assertThat(packed).containsExactly(0, 1, 4, 5, 8, 9);
    }
    assertThat(releases).hasValue(1);
  }

  @Test
  void readOnlyMemoryOnAGpuIsRefused() {
    MemorySegment bytes = arena.allocate(4).asReadOnly();
    MemorySegment managed;
    try (Tensor fixed = Tensor.wrap(bytes, DType.UINT8, Shape.of(4), releases::incrementAndGet)) {
      managed = DLPack.VERSIONED.exportShared(fixed);
    }
    managed.set(JAVA_INT, 40, Struct.CUDA);
    assertThatThrownBy(() -> DLPack.VERSIONED.adopt(managed))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining("is read-only");
    assertThat(releases).hasValue(0);

    managed.set(JAVA_INT, 40, Struct.CPU);
    DLPack.VERSIONED.adopt(managed).close();
    assertThat(releases).hasValue(1);
  }

  @Test
  void aViewInPiecesIsNotExported() {
    try (Tensor whole = tensor(DType.INT32, 4, 4);
        Tensor column = whole.strided(Shape.of(4), 4)) {
      assertThatThrownBy(() -> DLPack.VERSIONED.export(column))
          .hasMessageContaining("not contiguous");
    }
    assertThat(releases).hasValue(1);
  }

  @Test
  void whatIsRefusedStaysTheCallers() {
    MemorySegment backwards = arena.allocateFrom(JAVA_LONG, -4, 1);
    MemorySegment broadcast = arena.allocateFrom(JAVA_LONG, 0, 1);
    Map<String, Consumer<MemorySegment>> damages =
        Map.of(
            "major version 2", managed -> managed.set(JAVA_INT, 0, 2),
            "has no data", managed -> managed.set(JAVA_LONG, 32, 0),
            "needs a relay", managed -> managed.set(JAVA_INT, 40, 2),
            "device of type 10", managed -> managed.set(JAVA_INT, 40, 10),
            "-1 dimensions", managed -> managed.set(JAVA_INT, 48, -1),
            "24 bits", managed -> managed.set(JAVA_BYTE, 53, (byte) 24),
            "4 lanes", managed -> managed.set(JAVA_SHORT, 54, (short) 4),
            "has no shape", managed -> managed.set(JAVA_LONG, 56, 0),
            "run backwards", managed -> managed.set(ADDRESS, 64, backwards),
            "overlaps itself", managed -> managed.set(ADDRESS, 64, broadcast));
    MemorySegment managed;
    try (Tensor original = tensor(DType.INT32, 4, 4)) {
      managed = DLPack.VERSIONED.export(original);
    }
    byte[] intact = managed.toArray(JAVA_BYTE);
    damages.forEach((problem, damage) -> {
      damage.accept(managed);
      assertThatThrownBy(() -> DLPack.VERSIONED.adopt(managed))
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContaining(problem);
      managed.copyFrom(MemorySegment.ofArray(intact));
    });
    assertThatThrownBy(() -> DLPack.LEGACY.adopt(MemorySegment.NULL)).hasMessageContaining("null");
    assertThat(releases).hasValue(0);
    DLPack.VERSIONED.adopt(managed).close();
    assertThat(releases).hasValue(1);
  }

  @Test
  void aSegmentOfAnAdoptedTensorEndsWithIt() {
    MemorySegment segment;
    try (Tensor original = tensor(DType.INT32, 1).copyFrom(new int[] {7});
        Tensor adopted = DLPack.VERSIONED.adopt(DLPack.VERSIONED.export(original))) {
      segment = adopted.segment();
      assertThat(segment.get(JAVA_INT, 0)).isEqualTo(7);
    }

    assertThat(releases).hasValue(1);
    assertThatThrownBy(() -> segment.get(JAVA_INT, 0)).isInstanceOf(IllegalStateException.class);
  }
}
