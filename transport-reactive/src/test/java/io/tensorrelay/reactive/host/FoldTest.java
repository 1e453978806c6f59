package io.tensorrelay.reactive.host;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import java.lang.foreign.MemorySegment;
import java.util.List;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

class FoldTest {
  @ParameterizedTest
  @EnumSource(Float8.class)
  void everyFiniteFloat8SurvivesAndHalfWayRoundsToEven(Float8 type) {
    int largest = type == Float8.E4M3 ? 0x7E : 0x7B;
    for (int code = 0; code <= largest; code++) {
      double value = type.decode((byte) code);
      assertThat(type.encode(value)).isEqualTo((byte) code);
      assertThat(type.encode(-value)).isEqualTo((byte) (code | 0x80));
      if (code < largest) {
        assertThat(type.encode((value + type.decode((byte) (code + 1))) / 2))
            .isEqualTo((byte) (code + code % 2));
      }
    }
    assertThat(type.decode(type.encode(1e9))).isEqualTo(type == Float8.E4M3 ? 448 : 57_344);
    assertThat(type.decode(type.encode(Double.NaN))).isNaN();
  }

  @ParameterizedTest
  @CsvSource({
    "UINT8, MAX, -56",
    "INT8, MAX, 100",
    "UINT8, MIN, 100",
    "UINT8, SUM, 44",
    "INT8, PRODUCT, 32",
    "INT8, AVERAGE, 22"
  })
  void integersWrapAndCompareAsTheirTypeDoes(DType dtype, ReduceOp op, byte expected) {
    byte[] first = {(byte) 200};
    MemorySegment inPlace = MemorySegment.ofArray(first);
    Fold.run(
        List.of(inPlace, MemorySegment.ofArray(new byte[] {100})),
        inPlace,
        new Call.Reduction(dtype, op));
    assertThat(first).containsExactly(expected);
  }
}
