package io.tensorrelay.reactive.engine.memory;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.testing.TestRelays;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.retry.Retry;

/// A handle that the application loses costs nothing lasting, and a segment outlives none.
class LostHandleTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  @Test
  void aStreamGoesOnWhenItsConsumerDropsEveryTensor() {
    try (Pair pair = Pair.connect(builder -> builder.receiveBudget(8 << 20, 8 << 20));
        Tensor source = pair.a().allocate(DType.UINT8, Shape.of(1 << 20));
        Logs _ = new Logs()) {
      pair.b().receive().subscribe(tensor -> tensor.segment().get(ValueLayout.JAVA_BYTE, 0));

      assertThat(Flux.range(0, 30).concatMap(_ -> pair.a().put(source)).count().block(LIMIT))
          .isEqualTo(30);
    }
  }

  @Test
  void aFullPoolFindsWhatWasLostBeforeItRefuses() {
    AtomicBoolean taken = new AtomicBoolean();
    // A pool that refuses frees its cache, so the room must come back as a device's does.
    Allocator one =
        bytes ->
            taken.getAndSet(true)
                ? null
                : new Allocation(
                    new Region(Arena.ofAuto().allocate(bytes), null), "", () -> taken.set(false));
    Pool pool = new Memories(one, null, 0, new Workers(Runnable::run)).pool(Device.cpu());
    TensorSpec spec = TensorSpec.of(DType.UINT8, Shape.of(2 << 20));
    lose(pool.take(spec.byteSize()).toTensor(spec));

    Mono.fromRunnable(() -> pool.take(spec.byteSize()).run())
        .retryWhen(Retry.fixedDelay(1000, Duration.ofMillis(20)))
        .block(LIMIT);

    assertThat(pool.usedBytes()).isZero();
  }

  @ParameterizedTest
  @ValueSource(ints = {1024, 1 << 20})
  void aSegmentNeverShowsTheNextTensor(int bytes) {
    try (TestRelays relays = TestRelays.pair()) {
      List<MemorySegment> kept = new ArrayList<>();
      Set<Long> addresses = new HashSet<>();
      for (int number = 0; number < 300; number++) {
        try (Tensor tensor = Numbered.tensor(relays.rank(0), number, bytes, Device.cpu())) {
          kept.add(tensor.segment());
          addresses.add(kept.getLast().address());
        }
      }

      assertThat(addresses).as("memory is used again").hasSizeLessThan(200);
      for (int number = 0; number < kept.size(); number++) {
        MemorySegment segment = kept.get(number);
        if (segment.scope().isAlive()) {
          assertThat(segment.mismatch(MemorySegment.ofArray(Numbered.bytes(number, bytes))))
              .isNegative();
        }
      }
      assertThatThrownBy(() -> kept.getFirst().get(ValueLayout.JAVA_BYTE, 0))
          .isInstanceOf(IllegalStateException.class);
    }
  }

  @Test
  void aSegmentKeepsTheMemoryOfALostHandleForAsLongAsItIsReachable() {
    try (TestRelays relays = TestRelays.pair()) {
      Relay relay = relays.rank(0);
      MemorySegment segment = Numbered.tensor(relay, 1).segment();
      lose(Numbered.tensor(relay, 2));

      awaitHeld(relay, 64);
      Numbered.tensor(relay, 3).close();
      assertThat(segment.toArray(ValueLayout.JAVA_BYTE)).isEqualTo(Numbered.bytes(1, 64));

      segment = MemorySegment.NULL;
      awaitHeld(relay, segment.byteSize());
    }
  }

  private static void awaitHeld(Relay relay, long bytes) {
    Pair.await(
        () -> {
          System.gc();
          return Pair.stats(relay).tensorBytes() == bytes;
        },
        () -> Pair.stats(relay));
  }

  /// A local variable would keep it reachable.
  private static void lose(Tensor tensor) {
    assertThat(tensor.isClosed()).isFalse();
  }
}
