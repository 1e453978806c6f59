package io.tensorrelay;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.BadValueException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// The values of a message, and tensors that need no relay.
class ValuesTest {
  @Test
  void aMessageHoldsStringsBytesNumbersAndTensors() {
    Message message =
        Message.of("ids", Tensor.of(new int[] {1, 2}))
            .with("text", "é")
            .with("raw", new byte[] {-1})
            .with("n", Long.MIN_VALUE)
            .with("t", 0.7f)
            .with("nan", Double.NaN)
            .with("on", true);

    assertThat(message.tensor("ids").toLongArray()).containsExactly(1, 2);
    assertThat(message.string("text")).isEqualTo("é");
    assertThat(message.bytes("raw")).containsExactly(-1);
    assertThat(message.longValue("n")).isEqualTo(Long.MIN_VALUE);
    assertThat(message.doubleValue("t")).isEqualTo(0.7);
    assertThat(message.doubleValue("nan")).isNaN();
    assertThat(message.booleanValue("on")).isTrue();
    assertThat(message.attributes())
        .containsEntry(":type:raw", "bytes")
        .containsEntry(":type:n", "int")
        .containsEntry(":type:t", "float")
        .doesNotContainKey(":type:text");
    assertThat(message.with("n", "seven").attributes()).doesNotContainKey(":type:n");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "",
        "abc",
        "1.5",
        "1d",
        "0x10",
        " 1",
        "NaN",
        "2147483648",
        "1e999999999",
        "1e-999999999"
      })
  void whatIsNoIntIsRefusedByName(String text) {
    assertThatThrownBy(() -> Message.of("count", text).intValue("count"))
        .isInstanceOf(BadValueException.class)
        .hasMessage("'count' must be a whole number of 32 bits, not '" + text + "'");
  }

  @Test
  void aMissingValueIsRefusedByName() {
    assertThatThrownBy(() -> Message.of().doubleValue("t"))
        .isInstanceOf(BadValueException.class)
        .hasMessageContaining("'t'");
    assertThatThrownBy(() -> Message.of().tensor("t"))
        .isInstanceOf(BadValueException.class)
        .hasMessageContaining("'t'");
  }

  @Test
  void namingATensorForAMessageRenamesItNowhereElse() {
    Message request = Message.of("in", Tensor.of(new long[] {5}));

    Message reply = Message.of("out", request.tensor("in"));

    assertThat(List.of(request.has("in"), request.has("out"), reply.has("out")))
        .containsExactly(true, false, true);
  }

  @Test
  void aTensorThatIsReplacedIsClosed() {
    Tensor old = Tensor.wrap(Arena.ofAuto().allocate(1), DType.UINT8, Shape.of(1));

    Message message = Message.of("x", old).with("x", old);
    assertThat(old.isClosed()).isFalse();

    assertThat(message.with("x", Tensor.of(new byte[] {3})).bytes("x")).containsExactly(3);
    assertThat(old.isClosed()).isTrue();
  }

  @Test
  void aPlainTensorSurvivesClosing() {
    Tensor plain = Tensor.of(new float[] {1, 2});
    plain.slice(0, 1).close();
    Discards.closeElement(plain);
    plain.close();

    assertThat(plain.toDoubleArray()).containsExactly(1, 2);
    assertThat(plain.toByteBuffer().getFloat(4)).isEqualTo(2);
  }

  @Test
  void integersWidenWithTheirSign() {
    Tensor ones = Tensor.of(new long[] {-1});

    assertThat(
            Stream.of(DType.INT8, DType.UINT8, DType.INT16, DType.UINT16, DType.INT32, DType.UINT32)
                .map(dtype -> ones.view(dtype, Shape.of(1), 0).toLongArray()[0]))
        .containsExactly(-1L, 255L, -1L, 65_535L, -1L, 4_294_967_295L);
    assertThatThrownBy(ones::toIntArray).isInstanceOf(BadValueException.class);
    assertThatThrownBy(ones::toDoubleArray).isInstanceOf(BadValueException.class);
  }

  @ParameterizedTest
  @CsvSource({
    "FLOAT8_E4M3, 0x7E, 448",
    "FLOAT8_E4M3, 0x81, -0.001953125",
    "FLOAT8_E4M3, 0xFF, NaN",
    "FLOAT8_E5M2, 0x7B, 57344",
    "FLOAT8_E5M2, 0xFC, -Infinity",
    "FLOAT8_E4M3FNUZ, 0x7F, 240",
    "FLOAT8_E4M3FNUZ, 0x80, NaN",
    "FLOAT8_E5M2FNUZ, 0xFF, -57344",
    "FLOAT8_E8M0, 0x80, 2",
    "FLOAT8_E8M0, 0x00, 0x1p-127",
    "FLOAT8_E8M0, 0xFF, NaN"
  })
  void eightBitFloatsWiden(DType dtype, int bits, float value) {
    assertThat(Tensor.zeros(dtype, Shape.of(1)).copyFrom(new byte[] {(byte) bits}).toFloatArray())
        .containsExactly(value);
  }

  @Test
  void theLowFp4OfAByteComesFirst() {
    assertThat(
            Tensor.zeros(DType.FLOAT4_E2M1, Shape.of(2))
                .copyFrom(new byte[] {(byte) 0xF1})
                .toFloatArray())
        .containsExactly(0.5f, -6f);
  }

  @Test
  void aPreviewIsOneShortLine() {
    Message message =
        Message.of("ids", Tensor.of(IntStream.range(0, 1000).toArray()))
            .with("prompt", "a\nb" + "c".repeat(1000))
            .with("n", 3);

    assertThat(message.preview())
        .isEqualTo(
            "{'ids' int32[1000] on cpu [0, 1, 2, 3, 4, 5, 6, 7, ...], n=3, prompt=a?b"
                + "c".repeat(57)
                + "...}");
    assertThat(DType.values())
        .allSatisfy(dtype ->
            assertThat(Tensor.zeros(dtype, Shape.of(12)).preview())
                .startsWith(dtype + "[12] on cpu"));
  }
}
