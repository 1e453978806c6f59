package io.tensorrelay.nccl.provider;

import static io.tensorrelay.nccl.provider.Gpus.assertHolds;
import static io.tensorrelay.nccl.provider.Gpus.random;
import static io.tensorrelay.nccl.provider.Gpus.upload;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@NeedsGpu
class AcceleratorTest {
  private static final int BYTES = 4096;

  private final Accelerator gpu = Gpus.gpu();

  @Test
  void isSharedWithinTheProcess() {
    assertThat(Gpus.gpu()).isSameAs(gpu);
    assertThat(gpu.device()).isEqualTo(Device.cuda(0));
  }

  @ParameterizedTest
  @ValueSource(ints = {1, 4097, 4 << 20, (4 << 20) + 1, (21 << 20) + 3})
  void readsBackWhatWasWritten(int bytes) {
    long address = upload(bytes, bytes);

    assertThat(address % 256).isZero();
    assertHolds(address, bytes, bytes);
    gpu.free(address);
  }

  @Test
  void virtualThreadsCopyTheirOwnConfinedSegments() throws Exception {
    try (ExecutorService threads = Executors.newVirtualThreadPerTaskExecutor()) {
      List<Future<?>> copies =
          IntStream.range(0, 32)
              .<Future<?>>mapToObj(seed -> threads.submit(() -> roundTripConfined(seed)))
              .toList();
      for (Future<?> copy : copies) {
        copy.get();
      }
    }
  }

  private void roundTripConfined(int seed) {
    long address = gpu.allocate(BYTES);
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment source = arena.allocateFrom(ValueLayout.JAVA_BYTE, random(BYTES, seed));
      MemorySegment copy = arena.allocate(BYTES);
      gpu.write(address, source);
      gpu.read(address, copy);
      assertThat(copy.mismatch(source)).isEqualTo(-1);
    }
    gpu.free(address);
  }

  @Test
  void allocatesNothingWhenThereIsNoRoom() {
    assertThat(gpu.allocate(1L << 46)).isZero();
    assertThat(gpu.allocate(Long.MAX_VALUE)).isZero();
  }

  @Test
  void acceptsOnlyRangesWithinAnAllocation() {
    try (UserCuda cuda = new UserCuda();
        Arena arena = Arena.ofConfined()) {
      long address = cuda.allocate(BYTES);
      long host = arena.allocate(BYTES).address();

      gpu.checkRange(address + 16, BYTES - 16);
      assertThatThrownBy(() -> gpu.checkRange(address + 16, BYTES))
          .isInstanceOf(IllegalArgumentException.class)
          .hasMessageContaining("ends after 4080 bytes");
      for (long wrong : new long[] {host, 0}) {
        assertThatThrownBy(() -> gpu.checkRange(wrong, BYTES))
            .isInstanceOf(IllegalArgumentException.class)
            .hasMessageContaining("not a device address");
      }
      cuda.free(address);
    }
  }

  @Test
  void aQueueCopiesInOrderBetweenPinnedPageableAndDeviceMemory() {
    long first = gpu.allocate(BYTES);
    long second = gpu.allocate(BYTES);
    try (CopyQueue queue = gpu.newCopyQueue();
        Arena arena = Arena.ofConfined()) {
      MemorySegment pinned =
          arena.allocate(BYTES, 4096).copyFrom(MemorySegment.ofArray(random(BYTES, 1)));
      MemorySegment pageable = arena.allocate(BYTES);
      gpu.pin(pinned.address(), BYTES);
      assertThat(queue.finished()).isZero();

      queue.copy(first, pinned.address(), BYTES);
      assertThat(queue.submit()).isEqualTo(1);
      queue.copy(second, first, BYTES);
      queue.copy(pageable.address(), second, BYTES);
      assertThat(queue.submit()).isEqualTo(2);

      Wait.until("the copies have finished", () -> queue.finished() == 2);
      assertThat(pageable.mismatch(pinned)).isEqualTo(-1);
      gpu.unpin(pinned.address());
    }
    gpu.free(first);
    gpu.free(second);
  }

  @Test
  void aTicketIsNeverAheadOfItsCopy() {
    int rounds = 10_000;
    long device = gpu.allocate(Long.BYTES);
    try (CopyQueue queue = gpu.newCopyQueue();
        Arena arena = Arena.ofConfined()) {
      MemorySegment words = arena.allocate(BYTES, 4096);
      gpu.pin(words.address(), BYTES);
      for (long round = 1; round <= rounds; round++) {
        words.set(ValueLayout.JAVA_LONG, 0, round);
        queue.copy(device, words.address(), Long.BYTES);
        queue.copy(words.address() + 1024, device, Long.BYTES);
        long ticket = queue.submit();
        while (queue.finished() < ticket && !Thread.currentThread().isInterrupted()) {
          Thread.onSpinWait();
        }
        assertThat(words.get(ValueLayout.JAVA_LONG, 1024)).isEqualTo(round);
      }
      gpu.unpin(words.address());
    }
    gpu.free(device);
  }

  @Test
  void ticketsStartAtOneAlsoWhenTheirMemoryIsReused() {
    for (int i = 0; i < 100; i++) {
      try (CopyQueue queue = gpu.newCopyQueue()) {
        assertThat(queue.finished()).isZero();
        assertThat(queue.submit()).isEqualTo(1);
        Wait.until("the ticket is written", () -> queue.finished() == 1);
      }
    }
  }

  @Test
  void fencesWaitForTheCallersStreamAndEventWhileOtherCopiesGoOn() {
    long address = upload(BYTES, 2);
    try (UserCuda cuda = new UserCuda()) {
      cuda.hold();
      try (Fence onStream = gpu.fence(DeviceOrder.stream(cuda.stream()));
          Fence onEvent = gpu.fence(DeviceOrder.event(cuda.recordEvent()));
          Fence onDefault = gpu.fence(DeviceOrder.stream(0))) {
        assertHolds(address, BYTES, 2);
        Wait.until("the default stream's fence has passed", onDefault::isDone);
        assertThat(CompletableFuture.supplyAsync(onStream::isDone).join()).isFalse();
        assertThat(onEvent.isDone()).isFalse();

        cuda.resume();

        Wait.until("both fences have passed", () -> onStream.isDone() && onEvent.isDone());
      }
    }
    gpu.free(address);
  }

  @Test
  void leavesTheCallersOwnContextCurrent() {
    try (UserCuda cuda = new UserCuda()) {
      cuda.inOtherContext(() -> {
        long own = cuda.currentContext();
        long address = upload(BYTES, 3);
        try (CopyQueue queue = gpu.newCopyQueue()) {
          queue.copy(address + BYTES / 2, address, 1);
          long ticket = queue.submit();
          Wait.until("the copy has finished", () -> queue.finished() == ticket);
        }
        gpu.free(address);

        assertThat(cuda.currentContext()).isEqualTo(own);
      });
    }
  }

  @Test
  void aProcessThatSeesNoGpuSaysSo() throws Exception {
    ProcessBuilder command =
        new ProcessBuilder(
            Path.of(System.getProperty("java.home"), "bin", "java").toString(),
            "--enable-native-access=ALL-UNNAMED",
            "-cp",
            System.getProperty("java.class.path"),
            CountGpus.class.getName());
    command.environment().put("CUDA_VISIBLE_DEVICES", "");
    Process process = command.redirectErrorStream(true).start();

    assertThat(new String(process.getInputStream().readAllBytes(), StandardCharsets.UTF_8))
        .contains("NativeFailureException", "no usable GPU", "CUDA_ERROR_NO_DEVICE");
    assertThat(process.waitFor()).isEqualTo(1);
  }

  static final class CountGpus {
    private CountGpus() {}

    public static void main(String[] args) {
      System.out.println(new CudaBackend().deviceCount(Map.of()));
    }
  }

  @Test
  void aFreeWaitsOutsideTheDriverWhileAStreamWaitsSoThatTheWaitCanBeForced() {
    long word = gpu.allocate(BYTES);
    long other = gpu.allocate(BYTES);
    gpu.write(word, MemorySegment.ofArray(new int[1]));
    var awaited = new Signaller.Word(new Span(new Region(gpu.device(), word, BYTES, gpu), 0, 4), 1);
    try (Signaller signaller = gpu.newSignaller()) {
      Signaller.Queue queue = signaller.on(signaller.stream());
      long ticket = queue.post(new Signaller.Step(null, List.of(), List.of(awaited)));
      Thread freeing = Thread.ofPlatform().daemon().start(() -> gpu.free(other));
      Wait.until("the free waits", () -> freeing.getState() == Thread.State.TIMED_WAITING);

      signaller.force(awaited);

      Wait.until("the wait has ended", () -> queue.finished() == ticket && !freeing.isAlive());
      queue.close();
    }
    gpu.free(word);
  }
}
