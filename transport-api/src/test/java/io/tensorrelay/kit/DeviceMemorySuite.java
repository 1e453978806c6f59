package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.StandardOpenOption;
import java.time.Duration;
import org.junit.jupiter.api.Test;

/// More than any GPU holds.
abstract class DeviceMemorySuite extends Suite {
  private static final long TOO_MUCH = 1L << 39;

  DeviceMemorySuite(World world) {
    super(world);
  }

  @Test
  void aTensorThatTheDeviceCannotHoldIsAnErrorAndTheLinkGoesOn() {
    world.fresh(
        (builder, _) -> builder.maxMessageBytes(TOO_MUCH).landOn(Device.cuda(0)),
        r -> {
          assertThatThrownBy(() -> r.blank(TOO_MUCH))
              .isInstanceOf(RejectedException.class)
              .hasMessageContainingAll("no room", "cuda:0");
          try (Tensor huge = Tensor.wrap(sparse(), DType.UINT8, Shape.of(TOO_MUCH))) {
            assertThat(
                    r.failure(
                        r.relay().put(huge, TransferOptions.within(Duration.ofSeconds(2))),
                        RejectedException.class))
                .hasMessageContaining("no room");
          }
          r.await(r.relay().put(r.tensor(LARGE, 1)));
        },
        r -> consume(r.start(r.relay().receive()).next(), LARGE, 1));
  }

  /// Host memory that takes no room.
  private static MemorySegment sparse() throws IOException {
    try (FileChannel file =
        FileChannel.open(
            Files.createTempFile("relay-kit", null),
            StandardOpenOption.READ,
            StandardOpenOption.WRITE,
            StandardOpenOption.DELETE_ON_CLOSE)) {
      return file.map(FileChannel.MapMode.READ_WRITE, 0, TOO_MUCH, Arena.ofAuto());
    }
  }
}
