package io.tensorrelay.tensor;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.internal.Tensors;
import java.lang.foreign.MemorySegment;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;

class AsyncCopyTest {
  private final CompletableFuture<Void> started = new CompletableFuture<>();
  private final CompletableFuture<Void> mayFinish = new CompletableFuture<>();

  private final DeviceAccess slowGpu =
      new DeviceAccess() {
        @Override
        public void write(long address, MemorySegment source) {
          started.complete(null);
          mayFinish.join();
        }

        @Override
        public void read(long address, MemorySegment destination) {}

        @Override
        public Fence fence(DeviceOrder order) {
          throw new UnsupportedOperationException();
        }
      };

  @Test
  void bytesAreReleasedOnlyWhenACancelledCopyHasFinished() {
    Region memory = new Region(Device.cuda(0), 4096, 4, slowGpu);
    try (Tensor tensor = Tensors.in(memory, 0, TensorSpec.of(DType.UINT8, Shape.of(4)), () -> {})) {
      Disposable copy = tensor.copyFromAsync(MemorySegment.ofArray(new byte[4])).subscribe();
      started.join();
      copy.dispose();
      CompletableFuture<Void> released = tensor.released().toFuture();
      boolean early = released.isDone();
      mayFinish.complete(null);
      assertThat(early).isFalse();
      released.join();
    }
  }
}
