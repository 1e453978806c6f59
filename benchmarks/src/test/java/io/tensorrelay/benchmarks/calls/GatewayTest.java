package io.tensorrelay.benchmarks.calls;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Plan;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class GatewayTest {
  private static final int BYTES = 64;

  /// A worker that sends so many messages at once, with one byte of the last changed unless that is
  /// -1.
  private static String trial(int messages, int changedByte) throws InterruptedException {
    Gateway.Client client =
        (_, replies) -> {
          for (int tick = 0; tick < messages; tick++) {
            byte[] message =
                ByteBuffer.allocate(BYTES)
                    .order(ByteOrder.LITTLE_ENDIAN)
                    .putLong(0)
                    .putLong(tick)
                    .put(Gateway.body(BYTES).asByteBuffer())
                    .array();
            if (changedByte >= 0 && tick == messages - 1) {
              message[changedByte] ^= 1;
            }
            replies.accept(MemorySegment.ofArray(message));
          }
          return CompletableFuture.completedFuture(true);
        };
    return new Gateway(client, ProcessHandle.current())
        .run(Plan.of(Case.CALLS, BYTES, Duration.ZERO, Duration.ZERO, 1));
  }

  @ParameterizedTest
  @CsvSource({
    "5, 0, message 4 is wrong",
    "5, 8, message 4 is wrong",
    "5, 63, message 4 is wrong",
    "4, -1, 4 of 5 messages came"
  })
  void wrongDataFailsTheTrial(int messages, int changedByte, String problem) {
    assertThatThrownBy(() -> trial(messages, changedByte)).hasMessageContaining(problem);
  }
}
