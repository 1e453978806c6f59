package io.tensorrelay.nccl.comm;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.StandIn;
import java.util.List;
import java.util.Set;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;

class PaddingTest {
  private static final long BUFFER = 1 << 20;

  @Test
  void theGapsBetweenPackedSendsAreClearedBeforeEachGroup() {
    StandIn cuda = new StandIn();
    Gpu gpu = cuda.gpu();
    NcclChannel channel =
        new NcclChannel(cuda.nccl(), gpu, gpu.newStream(), 1, 1, new SpareBuffers(gpu, 1), BUFFER);
    for (long bytes : new long[] {32, 17}) {
      assertThat(channel.tryBegin()).isTrue();
      IntStream.range(1, 4).forEach(i -> channel.send(4096L * i, bytes));
      channel.end();
    }
    assertThat(cuda.calls)
        .map(StandIn.Invocation::function)
        .filteredOn(Set.of("cuMemsetD8Async", "cuLaunchKernel", "ncclSend")::contains)
        .containsExactly(
            "cuLaunchKernel", "ncclSend", "cuMemsetD8Async", "cuLaunchKernel", "ncclSend");
    List<Long> cleared = cuda.callsOf("cuMemsetD8Async").getFirst().arguments();
    assertThat(List.of(cleared.get(0), cleared.get(1) & 0xFF, cleared.get(2)))
        .containsExactly(BUFFER, 0L, 32L + 32 + 17);
  }
}
