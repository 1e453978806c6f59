package io.tensorrelay.reactive.engine.receive;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class CoverageTest {
  private static final int BYTES = 4;

  private record Chunk(int part, int offset, int bytes) {}

  @Test
  void anyFourChunksAreExactOnlyIfTheyNameEachByteOnce() {
    List<Chunk> all = new ArrayList<>(List.of(new Chunk(0, 0, 0)));
    for (int part = 0; part < 2; part++) {
      for (int offset = 0; offset < BYTES; offset++) {
        for (int bytes = 1; offset + bytes <= BYTES; bytes++) {
          all.add(new Chunk(part, offset, bytes));
        }
      }
    }
    TensorSpec spec = TensorSpec.of(DType.UINT8, Shape.of(BYTES));
    int exact = 0;
    for (int choice = 0; choice < Math.powExact(all.size(), 4); choice++) {
      Coverage coverage = new Coverage(new TensorSpec[] {spec, spec});
      // A hexadecimal digit counts how often each byte was named.
      int named = 0;
      for (int i = 0, rest = choice; i < 4; i++, rest /= all.size()) {
        Chunk chunk = all.get(rest % all.size());
        coverage.add(chunk.part(), chunk.offset(), chunk.bytes());
        for (int at = chunk.offset(); at < chunk.offset() + chunk.bytes(); at++) {
          named += 1 << (4 * (BYTES * chunk.part() + at));
        }
      }
      assertThat(coverage.isExact()).isEqualTo(named == 0x11111111);
      exact += coverage.isExact() ? 1 : 0;
    }
    assertThat(exact).isPositive();
  }
}
