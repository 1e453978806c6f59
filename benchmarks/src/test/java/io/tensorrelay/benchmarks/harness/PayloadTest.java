package io.tensorrelay.benchmarks.harness;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

class PayloadTest {
  @ParameterizedTest
  @ValueSource(longs = {1, 8, 4099, (16 << 20) + 5})
  void aPatternShowsOneLostByte(long size) {
    MemorySegment memory = Arena.ofAuto().allocate(size);
    try (Tensor tensor = Tensor.wrap(memory, DType.UINT8, Shape.of(size))) {
      Payload.check(Payload.fill(tensor, 7), 7);
      memory.set(JAVA_BYTE, size - 1, (byte) 0);
      assertThatThrownBy(() -> Payload.check(tensor, 7)).hasMessageContaining("byte " + (size - 1));
    }
  }

  @ParameterizedTest
  @ValueSource(longs = {1, 8, 4099})
  void aStampShowsAStaleOrShortCopy(long size) {
    MemorySegment memory = Arena.ofAuto().allocate(size);
    Payload.stamp(memory, 7);
    Payload.checkStamp(memory, 7);
    assertThatThrownBy(() -> Payload.checkStamp(memory, 8)).hasMessageContaining("wrong data");
    memory.set(JAVA_BYTE, size - 1, (byte) 0);
    assertThatThrownBy(() -> Payload.checkStamp(memory, 7)).hasMessageContaining("wrong data");
  }
}
