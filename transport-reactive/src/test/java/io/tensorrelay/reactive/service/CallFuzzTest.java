package io.tensorrelay.reactive.service;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.support.Damage;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.support.Proxy;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.SplittableRandom;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

/// Spoils what the two sides of a live link send each other. Every call ends, and nothing is left
/// or logged as unexpected.
@Tag("slow")
class CallFuzzTest {
  private static final int ROUNDS = 150;

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void damagedFramesCostOnlyTheirLink(boolean towardsServer) throws IOException {
    Set<Status> seen = ConcurrentHashMap.newKeySet();
    try (Logs logs = new Logs();
        Loopback all = new Loopback()) {
      TensorServer server =
          all.start(
              Loopback.server()
                  .transport("tcp")
                  .maxMessageBytes(1 << 20)
                  .peerTimeout(Duration.ofMillis(300))
                  .connectTimeout(Duration.ofMillis(300)));
      try (Proxy proxy = new Proxy(0, server.address().getPort())) {
        TensorClient client =
            all.build(
                Loopback.client(server)
                    .addresses("127.0.0.1:" + proxy.port())
                    .maxMessageBytes(1 << 20)
                    .peerTimeout(Duration.ofMillis(300))
                    .connectTimeout(Duration.ofMillis(300)));
        ClientCall echo =
            client
                .route("leased")
                .header("h", "v")
                .deadline(Duration.ofMillis(100))
                .onEnd(result -> seen.add(result.status()));
        SplittableRandom random = new SplittableRandom(1);
        for (int round = 0; round < ROUNDS; round++) {
          Pair.await(() -> client.health().block().getFirst().isReady(), () -> "no link");
          AtomicInteger reads = new AtomicInteger(random.nextInt(3));
          SplittableRandom damage = random.split();
          UnaryOperator<byte[]> once =
              bytes -> reads.getAndDecrement() == 0 ? Damage.of(bytes, 160, damage) : bytes;
          (towardsServer
                  ? (Consumer<UnaryOperator<byte[]>>) proxy::rewriteInbound
                  : (Consumer<UnaryOperator<byte[]>>) proxy::rewriteOutbound)
              .accept(once);
          if (round % 3 == 0) {
            server.setReady(false);
            server.setReady(true);
          }
          Message request =
              Message.of("x", Tensor.of(new int[] {round}))
                  .with("text", "a".repeat(round % 5 == 0 ? 70_000 : 1));
          (round % 2 == 0 ? echo.stream(request) : echo.stream(Flux.just(request, request)))
              .onErrorComplete(StatusException.class)
              .blockLast();
          reads.set(-1);
          // What a damaged frame has left on a link that is still up goes with that.
          proxy.hangUpAll();
        }
      }
      assertThat(
              all.build(Loopback.client(server))
                  .route("echo")
                  .call(Message.of("n", 1))
                  .block()
                  .intValue("n"))
          .isOne();
      assertThat(seen).contains(Status.OK, Status.UNAVAILABLE);
      logs.assertNothingUnexpected();
    }
  }

  @Test
  void damagedLongAttributesAreReadOrRefused() {
    Message packed = LongAttributes.pack(Message.of("a", "b".repeat(70_000)).with("n", 1));
    byte[] bytes = packed.tensors().getFirst().toByteArray();
    SplittableRandom random = new SplittableRandom(1);
    int refused = 0;
    for (int round = 0; round < 2000; round++) {
      try {
        assertThat(
                LongAttributes.unpack(
                        Message.of(":attributes", Tensor.of(Damage.of(bytes, 40, random))))
                    .tensors())
            .isEmpty();
      } catch (StatusException e) {
        refused++;
      }
    }
    assertThat(refused).isBetween(100, 1900);
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "-1", "1e3", "10000000000000000000", "٣"})
  void aMalformedTimeoutOrStatusIsNoSuccess(String number) {
    assertThat(CallAttributes.Opening.read(Map.of(":route", "r", ":timeout", number))).isNull();
    assertThat(CallAttributes.Ending.read(Map.of(":status", number)).status())
        .isEqualTo(Status.INTERNAL);
  }
}
