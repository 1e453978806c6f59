package io.tensorrelay.reactive.groups.host;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import java.lang.foreign.MemorySegment;
import java.math.BigInteger;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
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

  @ParameterizedTest
  @EnumSource(names = {"INT8", "UINT8", "INT32", "UINT32", "INT64", "UINT64"})
  void anIntegerAverageIsExactAndRoundsTowardZero(DType dtype) {
    Random random = new Random(dtype.code());
    int bytes = (int) dtype.byteSize(1);
    boolean unsigned = dtype.toString().startsWith("u");
    for (int round = 0; round < 500; round++) {
      List<MemorySegment> inputs = new ArrayList<>();
      BigInteger sum = BigInteger.ZERO;
      for (int rank = 0; rank <= round % 7; rank++) {
        byte[] bigEndian = new byte[bytes];
        random.nextBytes(bigEndian);
        BigInteger value = unsigned ? new BigInteger(1, bigEndian) : new BigInteger(bigEndian);
        sum = sum.add(value);
        inputs.add(bytesOf(value, bytes));
      }
      Fold.run(inputs, inputs.getFirst(), new Call.Reduction(dtype, ReduceOp.AVERAGE));
      BigInteger expected = sum.divide(BigInteger.valueOf(inputs.size()));
      assertThat(inputs.getFirst().mismatch(bytesOf(expected, bytes))).as("%s", sum).isEqualTo(-1);
    }
  }

  private static MemorySegment bytesOf(BigInteger value, int bytes) {
    return MemorySegment.ofArray(new long[] {value.longValue()}).asSlice(0, bytes);
  }
}
