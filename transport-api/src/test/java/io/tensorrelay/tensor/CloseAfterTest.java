package io.tensorrelay.tensor;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.Tensors;
import java.lang.foreign.MemorySegment;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import org.junit.jupiter.api.Test;

/// Only a fence that says it has passed frees memory, and no fence harms another.
class CloseAfterTest {
  private static CompletableFuture<Void> closeAfter(BooleanSupplier passed, Runnable onRelease) {
    DeviceAccess gpu =
        new DeviceAccess() {
          @Override
          public void write(long address, MemorySegment source) {}

          @Override
          public void read(long address, MemorySegment destination) {}

          @Override
          public Fence fence(DeviceOrder order) {
            return new Fence() {
              @Override
              public boolean isDone() {
                return passed.getAsBoolean();
              }

              @Override
              public void close() {}
            };
          }
        };
    Region memory = new Region(Device.cuda(0), 4096, 4, gpu);
    Tensor tensor = Tensors.in(memory, 0, TensorSpec.of(DType.UINT8, Shape.of(4)), onRelease);
    tensor.closeAfter(DeviceOrder.stream(0));
    return tensor.released().toFuture();
  }

  @Test
  void aQueryThatFailsForAWhileFreesNothingEarly() {
    AtomicInteger queries = new AtomicInteger();
    CompletableFuture<Integer> queriesAtRelease = new CompletableFuture<>();

    var released =
        closeAfter(
            () -> {
              if (queries.incrementAndGet() < 10) {
                throw new NativeFailureException("a stream is capturing");
              }
              return true;
            },
            () -> queriesAtRelease.complete(queries.get()));

    released.join();
    assertThat(queriesAtRelease.join()).isEqualTo(10);
  }

  @Test
  void aFenceThatOnlyThrowsFailsAloneAndKeepsItsMemory() {
    AtomicBoolean broken = new AtomicBoolean(true);
    CompletableFuture<Void> freed = new CompletableFuture<>();
    var released =
        closeAfter(
            () -> {
              if (broken.get()) {
                throw new IllegalStateException("unexpected");
              }
              return true;
            },
            () -> freed.complete(null));

    closeAfter(() -> true, () -> {}).join();
    assertThatThrownBy(released::join).hasMessageContaining("unexpected");
    assertThat(freed).isNotDone();

    broken.set(false);
    freed.join();
  }
}
