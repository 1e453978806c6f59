package io.tensorrelay.nccl.cuda;

import static java.lang.foreign.ValueLayout.JAVA_LONG;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.nccl.ffi.StandIn;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// Fences and frees, on a stand-in for the driver.
@Timeout(30)
class CallerFencesTest {
  private static final DeviceOrder STREAM = DeviceOrder.stream(0x700);

  private final StandIn cuda = new StandIn();
  private final Gpu gpu = cuda.gpu();

  private Fence pending(long event) {
    cuda.pending.add(event);
    return gpu.fence(DeviceOrder.event(event));
  }

  private void awaitQueryOf(long event) {
    Wait.until(
        "the free has asked",
        () ->
            cuda.callsOf("cuEventQuery").stream()
                .anyMatch(call -> call.arguments().getFirst() == event));
  }

  @Test
  void aFreeWaitsForEarlierFencesEvenIfNobodyPollsThemAndNotForLaterOnes() {
    try (Fence _ = pending(1)) {
      CompletableFuture<Void> free = CompletableFuture.runAsync(() -> gpu.unpin(4096));
      awaitQueryOf(1);
      try (Fence _ = pending(2)) {
        assertThat(cuda.callsOf("cuMemHostUnregister")).isEmpty();
        cuda.pending.remove(1L);
        assertThat(free).succeedsWithin(Duration.ofSeconds(20));
      }
    }
  }

  @Test
  void aFreeWaitsForTheRetryOfAnAbandonedFence() {
    Fence first = pending(1);
    CompletableFuture<Void> free = CompletableFuture.runAsync(() -> gpu.unpin(4096));
    awaitQueryOf(1);
    try (Fence _ = pending(2)) {
      first.close();
      awaitQueryOf(2);
      assertThat(cuda.callsOf("cuMemHostUnregister")).isEmpty();
    }
    assertThat(free).succeedsWithin(Duration.ofSeconds(20));
  }

  @Test
  @SuppressWarnings("restricted")
  void duringAFreeAFenceMakesNoCallThatTheDriverWouldHold() {
    gpu.newStream().close();
    Fence earlier = gpu.fence(STREAM);
    cuda.calls.clear();
    gpu.whenIdle(() -> {
      earlier.close();
      try (Fence fence = gpu.fence(STREAM)) {
        assertThat(fence.isDone()).isFalse();
        List<Long> write = cuda.callsOf("cuStreamWriteValue64_v2").getFirst().arguments();
        MemorySegment.ofAddress(write.get(1)).reinterpret(8).set(JAVA_LONG, 0, write.get(2));
        assertThat(fence.isDone()).isTrue();
      }
    });
    assertThat(cuda.calls)
        .map(StandIn.Invocation::function)
        .doesNotContain("cuEventCreate", "cuEventRecord", "cuEventDestroy_v2", "cuMemHostAlloc");
  }

  @Test
  void aSlotThatIsStillToBeWrittenServesNoOtherFence() {
    gpu.whenIdle(() -> {
      for (int i = 0; i < 600; i++) {
        gpu.fence(STREAM).close();
      }
    });
    assertThat(cuda.callsOf("cuStreamWriteValue64_v2"))
        .map(call -> call.arguments().get(1))
        .hasSize(600)
        .doesNotHaveDuplicates();
  }
}
