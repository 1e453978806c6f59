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
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/// Fences and frees, on a stand-in for the driver.
@Timeout(30)
class CallerFencesTest {
  private static final DeviceOrder STREAM = DeviceOrder.stream(0x700);

  private final StandIn cuda = new StandIn();
  private final Gpu gpu = cuda.gpu();
  private final AtomicInteger looks = new AtomicInteger();
  private final AtomicLong nowNs = new AtomicLong();
  private final CallerFences fences =
      new CallerFences(gpu.driver(), gpu.context(), gpu.gate(), this::readClock);

  private Fence pending(long event) {
    cuda.pending.add(event);
    return fences.capture(DeviceOrder.event(event));
  }

  private long readClock() {
    looks.incrementAndGet();
    return nowNs.get();
  }

  private void assertWaits(CompletableFuture<Void> free) {
    int before = looks.get();
    Wait.until("the free has looked ten times", () -> looks.get() > before + 10);
    assertThat(free).isNotDone();
  }

  @Test
  void aFreeWaitsForEarlierFencesAndNotForLaterOnes() {
    try (Fence earlier = pending(1)) {
      CompletableFuture<Void> free = CompletableFuture.runAsync(fences::awaitPassed);
      assertWaits(free);
      try (Fence _ = pending(2)) {
        cuda.pending.remove(1L);
        assertThat(earlier.isDone()).isTrue();
        assertThat(free).succeedsWithin(Duration.ofSeconds(20));
      }
    }
  }

  @Test
  void aFreeWaitsForTheRetryOfAnAbandonedFence() {
    Fence first = pending(1);
    assertThat(first.isDone()).isFalse();
    CompletableFuture<Void> free = CompletableFuture.runAsync(fences::awaitPassed);
    assertWaits(free);
    first.close();
    try (Fence retry = pending(2)) {
      for (int i = 0; i < 3; i++) {
        nowNs.addAndGet(200_000_000);
        assertThat(retry.isDone()).isFalse();
        assertWaits(free);
      }
    }
    nowNs.addAndGet(300_000_000);
    assertThat(free).succeedsWithin(Duration.ofSeconds(20));
  }

  /// As those of puts that time out for want of demand, whatever the GPU does.
  @Test
  void fencesThatNobodyAskedDoNotKeepAFreeWaiting() {
    Fence first = pending(1);
    CompletableFuture<Void> free = CompletableFuture.runAsync(fences::awaitPassed);
    assertWaits(free);
    first.close();
    nowNs.addAndGet(200_000_000);
    try (Fence _ = pending(2)) {
      nowNs.addAndGet(200_000_000);
      assertThat(free).succeedsWithin(Duration.ofSeconds(20));
    }
  }

  /// The caller may have destroyed it.
  @Test
  void anEventIsLeftAloneByAFreeAndOnceItsFenceIsClosed() {
    Fence fence = pending(1);
    nowNs.addAndGet(300_000_000);
    fences.awaitPassed();
    fence.close();
    assertThat(fence.isDone()).isFalse();
    assertThat(cuda.callsOf("cuEventQuery")).isEmpty();
  }

  @Test
  @SuppressWarnings("restricted")
  void duringAFreeAFenceMakesNoCallThatTheDriverWouldHold() {
    Fence earlier = gpu.fence(STREAM);
    assertThat(earlier.isDone()).isTrue();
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
  void thousandsOfFencesDuringAFreeAllocateNothing() {
    cuda.calls.clear();
    abandonDuringAFree(8192);
    assertThat(cuda.callsOf("cuMemHostAlloc")).isEmpty();
  }

  private void abandonDuringAFree(int count) {
    gpu.whenIdle(() -> {
      for (int i = 0; i < count; i++) {
        gpu.fence(STREAM).close();
      }
    });
  }

  @Test
  void aSlotThatIsStillToBeWrittenServesNoOtherFence() {
    abandonDuringAFree(9000);
    assertThat(cuda.callsOf("cuStreamWriteValue64_v2"))
        .map(call -> call.arguments().get(1))
        .hasSize(9000)
        .doesNotHaveDuplicates();
  }
}
