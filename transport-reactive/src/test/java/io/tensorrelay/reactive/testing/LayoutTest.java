package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.junit.jupiter.api.Test;

/// Shapes and views that cannot be sent are refused before anything is allocated or moved.
class LayoutTest {
  @Test
  void aShapeWhoseSizeOverflowsIsRefused() {
    try (TestRelays relays = TestRelays.pair()) {
      Relay relay = relays.rank(0);
      assertThatThrownBy(() -> relay.allocate(DType.UINT8, Shape.of(1L << 32, 1L << 32)))
          .isInstanceOf(IllegalArgumentException.class);
      assertThatThrownBy(() -> relay.allocate(DType.INT64, Shape.of(1L << 61)))
          .isInstanceOf(IllegalArgumentException.class);
    }
  }

  /// A column needs `strided`, and cannot be passed off as the span that it lies in.
  @Test
  void theSpanOfAColumnIsNoTensorOfTheColumnsShape() {
    MemorySegment firstColumn =
        Arena.ofAuto().allocate(4 * 4 * Float.BYTES).asSlice(0, 13 * Float.BYTES);

    assertThatThrownBy(() -> Tensor.wrap(firstColumn, DType.FLOAT32, Shape.of(4, 1)))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining("takes 16 bytes");
  }

  @Test
  void aTransposedShapeIsAMismatchAndLeavesTheDestinationAlone() {
    try (TestRelays relays = TestRelays.pair();
        Tensor bytes = Numbered.tensor(relays.rank(0), 1);
        Tensor source = bytes.reshape(Shape.of(4, 16));
        Tensor other = Numbered.tensor(relays.rank(1), 2);
        Tensor destination = other.reshape(Shape.of(16, 4));
        PutOperation put = relays.rank(0).prepare(source).block()) {
      assertThatThrownBy(() -> relays.rank(1).get(put.offer(), destination).block())
          .isInstanceOf(MismatchException.class);
      assertThat(destination.toByteArray()).isEqualTo(Numbered.bytes(2, 64));
    }
  }
}
