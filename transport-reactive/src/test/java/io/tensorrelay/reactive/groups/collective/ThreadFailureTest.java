package io.tensorrelay.reactive.groups.collective;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.groups.Ranks;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// A group's threads on a JVM whose heap is full for a moment.
@Timeout(30)
class ThreadFailureTest {
  @Test
  void anErrorOnTheLoopFailsEverythingAtOnceWithItsCause() {
    // A lone rank has no link whose loss would end the group.
    try (Ranks ranks = Ranks.onHost(1);
        Tensor slot = ranks.ints(0, 0);
        SymmetricMemory memory = SymmetricMemory.builder(ranks.get(0), 64).allocate().block()) {
      List<CompletableFuture<Void>> pending =
          List.of(
              ranks.get(0).receive(slot, 0).toFuture(),
              memory.await(List.of(new Signal(0, 0)), 1).toFuture());
      Loop loop = ((ReactiveGroup) ranks.get(0)).resources().loop();
      loop.execute(() -> {
        throw new OutOfMemoryError("Java heap space");
      });
      pending.forEach(each -> assertThatThrownBy(each::join).hasMessageContaining("heap space"));
      slot.released().block();
    }
  }

  @Test
  void anErrorOnTheIssuerBecomesTheFlightsError() {
    Error full = new OutOfMemoryError("Java heap space");
    LaunchQueue launchQueue =
        new LaunchQueue(
            () -> {
              throw full;
            },
            _ -> {},
            -1);
    PendingLaunch launch = new PendingLaunch(List.of(), List.of(), 0);
    launchQueue.post(launch, true);
    assertThat(launch.error).isSameAs(full);
  }
}
