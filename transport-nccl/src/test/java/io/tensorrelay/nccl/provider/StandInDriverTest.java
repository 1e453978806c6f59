package io.tensorrelay.nccl.provider;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.nccl.comm.NcclLibrary;
import io.tensorrelay.nccl.comm.NcclTransport;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.cuda.TicketStream;
import io.tensorrelay.nccl.ffi.StandIn;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/// What the back end asks of the driver, on a stand-in for it.
@Timeout(30)
class StandInDriverTest {
  private static final long STREAM = 0x700;
  private static final long PER_THREAD = 2;

  private final StandIn cuda = new StandIn();

  @Test
  void everyCallWorksDuringACaptureAndLeavesTheThreadsModeAsItWas() {
    cuda.capturing = 0x999;
    cuda.captureMode.set(1);
    Gpu gpu = cuda.gpu();
    gpu.free(gpu.allocate(1));
    gpu.pin(4096, 4096);
    gpu.unpin(4096);
    gpu.write(4096, MemorySegment.ofArray(new byte[1]));
    try (Fence fence = gpu.fence(DeviceOrder.stream(STREAM))) {
      assertThat(fence.isDone()).isTrue();
    }
    TicketStream stream = gpu.newStream();
    stream.check();
    stream.close();
    assertThat(cuda.captureMode.get()).isOne();
  }

  @Test
  void aCapturingStreamIsRefusedBeforeAnythingIsRecordedOnIt() {
    Gpu gpu = cuda.gpu();
    cuda.capturing = STREAM;
    assertThatThrownBy(() -> gpu.fence(DeviceOrder.stream(STREAM)))
        .isInstanceOf(IllegalStateException.class)
        .hasMessageContaining("stream 0x700 is part of a CUDA graph capture");
    assertThatThrownBy(() -> gpu.checkStream(STREAM)).hasMessageContaining("CUDA graph capture");
    assertThat(cuda.callsOf("cuEventRecord")).isEmpty();
  }

  @Test
  void thePerThreadStreamIsRecordedOnlyOnTheThreadThatNamedIt() {
    Gpu gpu = cuda.gpu();
    DeviceOrder own = DeviceOrder.stream(PER_THREAD);
    for (CompletableFuture<Fence> elsewhere :
        List.of(
            CompletableFuture.supplyAsync(() -> gpu.fence(own), task -> new Thread(task).start()),
            CompletableFuture.supplyAsync(
                () -> gpu.fence(DeviceOrder.stream(PER_THREAD)), Thread::startVirtualThread))) {
      assertThatThrownBy(elsewhere::join).hasMessageContaining("per-thread default stream");
    }
    assertThatThrownBy(() -> gpu.checkStream(PER_THREAD))
        .hasMessageContaining("per-thread default stream");
    gpu.fence(own).close();
    assertThat(cuda.callsOf("cuEventRecord"))
        .map(StandIn.Invocation::thread)
        .containsExactly(Thread.currentThread());
  }

  @ParameterizedTest
  @CsvSource({"75, 7, 7.5 (sm_75) is the minimum", "122, 0, no 64-bit stream memory operations"})
  void aGpuThatLacksWhatTheBackEndNeedsIsRefusedByName(int attribute, int value, String why) {
    cuda.attributes.put(attribute, value);
    assertThatThrownBy(cuda::gpu)
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContaining(why);
    assertThatThrownBy(() -> CudaBackend.usableCount(cuda.driver())).hasMessageContaining(why);
  }

  @ParameterizedTest
  @CsvSource({"1, 1, 0", "0, 0, 2"})
  void aKernelGetsHostPointersOnlyIfItCanUseThem(int samePointers, int kernels, int copies) {
    cuda.attributes.put(StandIn.HOST_POINTERS, samePointers);
    Gpu gpu = cuda.gpu();
    Span device = new Span(new Region(gpu.device(), gpu.allocate(8), 8, gpu), 0, 8);
    try (Tensor host = Tensor.wrap(Arena.ofAuto().allocate(16, 4), DType.INT32, Shape.of(4));
        Tensor every2nd = host.strided(Shape.of(2), 2);
        Lease lease = Tensors.lease(every2nd, false);
        CopyQueue queue = gpu.newCopyQueue()) {
      queue.copy(device, lease.span());
    }
    assertThat(cuda.callsOf("cuLaunchKernel")).hasSize(kernels);
    assertThat(cuda.callsOf("cuMemcpyAsync")).hasSize(copies);
  }

  @Test
  void minCtasAloneGetsAMaximumThatNcclAccepts() {
    Gpu gpu = cuda.gpu();
    new NcclLibrary(cuda.nccl(), gpu, Map.of("nccl.minCTAs", "4"))
        .newCommunicator()
        .connect(new byte[128], 0, 1);
    assertThat(cuda.ctas).containsExactly(4, 64);
    assertThatThrownBy(() ->
            new NcclLibrary(cuda.nccl(), gpu, Map.of("nccl.minCTAs", "4", "nccl.maxCTAs", "2")))
        .hasMessageContaining("the first at most the second");
  }

  @ParameterizedTest
  @CsvSource({
    "8, 22809, FLOAT8_E4M3, SUM, has 8.0",
    "9, 22105, FLOAT8_E5M2, MAX, with NCCL 2.21.5",
    "9, 22809, INT8, AVERAGE, wrapped",
    "9, 22809, UINT64, AVERAGE, wrapped"
  })
  void aReductionThatNcclCannotDoIsRefused(
      int major, int version, DType dtype, ReduceOp op, String why) {
    cuda.attributes.put(StandIn.COMPUTE_MAJOR, major);
    cuda.ncclVersion = version;
    NcclLibrary library = new NcclLibrary(cuda.nccl(), cuda.gpu(), Map.of());
    library.checkReduction(new Call.Reduction(DType.FLOAT16, op), 2);
    assertThatThrownBy(() -> library.checkReduction(new Call.Reduction(dtype, op), 2))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContaining(why);
  }

  @Test
  void aDeviceCommunicatorOfAnUnknownLayoutIsRefused() {
    cuda.ncclVersion = 23007;
    cuda.nccl().windows().require(true);
    cuda.ncclVersion = 23200;
    cuda.nccl().windows().require(false);
    assertThatThrownBy(() -> cuda.nccl().windows().require(true))
        .hasMessageContainingAll("2.30.7", "2.32.0");
  }

  @Test
  void blockingLaunchesAreRefusedForPairs() {
    NcclTransport.checkLaunchesReturn(Map.of("CUDA_LAUNCH_BLOCKING", "0"));
    assertThatThrownBy(() -> NcclTransport.checkLaunchesReturn(Map.of("CUDA_LAUNCH_BLOCKING", "1")))
        .isInstanceOf(NativeFailureException.class)
        .hasMessageContaining("CUDA_LAUNCH_BLOCKING=1");
  }
}
