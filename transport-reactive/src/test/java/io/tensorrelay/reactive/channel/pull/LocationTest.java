package io.tensorrelay.reactive.channel.pull;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.reactive.engine.wire.FrameDecoder;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class LocationTest {
  private static final long REGION = 1000;

  @ParameterizedTest
  @CsvSource({
    "  0, 10, 10,  0, 100, 10", // a run past the end
    "  0, 10, 10,  0,  -1, 10", // a run before the start
    " -1, 10, 10,  0,   0, 10",
    "995, 10, 10,  0,   0, 10",
    "  0, 10, 10,  1,   0, 10", // more bytes than the runs hold
    "  0, 10, 10, -1,   0, 10",
    "  0,  0, 10,  0,   0, 10",
    "  0, 10, 4611686018427387904, 0, 4, 10" // a start that wraps round to zero
  })
  void aLayoutOutsideItsMemoryIsRefused(
      long offset, long run, long unit, long skip, int multiple, long bytes) {
    assertThatThrownBy(() -> read(offset, run, unit, skip, multiple).check(bytes, REGION))
        .isInstanceOf(ProtocolException.class);
  }

  @Test
  void theLastRunOfARegionIsAccepted() {
    Location location = read(0, 10, 10, 0, 99);

    location.check(10, REGION);

    assertThat(location.layout().extent()).isEqualTo(REGION);
  }

  private static Location read(long offset, long run, long unit, long skip, int multiple) {
    ByteBuffer frame =
        ByteBuffer.allocate(46)
            .order(ByteOrder.LITTLE_ENDIAN)
            .putInt(42)
            .put((byte) 23)
            .putLong(offset)
            .put((byte) 2)
            .putLong(run)
            .putLong(unit)
            .putLong(skip)
            .putInt(1)
            .putInt(multiple);
    List<Location> read = new ArrayList<>();
    new FrameDecoder(100, (_, fields) -> read.add(Location.read(fields))).feed(frame.flip());
    return read.getFirst();
  }
}
