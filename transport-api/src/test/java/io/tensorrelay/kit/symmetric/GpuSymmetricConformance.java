package io.tensorrelay.kit.symmetric;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.List;
import org.junit.jupiter.api.Test;

/// The suite on a GPU, with what only makes sense there.
@NeedsGpu
public abstract class GpuSymmetricConformance extends SymmetricConformance {
  protected GpuSymmetricConformance(Provider provider) {
    super(provider);
  }

  @Test
  void theCallersWorkWaitsBehindASignal() {
    play(
        2,
        (a, memory, provider) -> {
          Tensor copy = a.blank(1);
          Tensor source = a.floats(a.rank() + 1);
          long inbox = a.keep(memory.buffer()).address() + 64;
          try (UserCuda cuda = new UserCuda()) {
            a.await(
                memory.on(cuda.stream()).whenQueued().await(List.of(new Signal(a.rank(), 0)), 1));
            cuda.copy(copy.address(), inbox, Float.BYTES);
            a.member().meet();
            a.await(memory.put(source, 64, new Signal(provider.next(a), 0), 1));
            a.await(memory.on(cuda.stream()).barrier());
          }
          assertThat(copy.toFloatArray()).containsExactly(provider.previous(a) + 1f);
        });
  }

  @Test
  void aWaitThatTimesOutLetsTheCallersWorkRunAndFailsWaitsOnOtherStreams() {
    play(
        2,
        (a, memory, _) -> {
          Tensor copy = a.blank(1);
          Tensor source = a.floats(5);
          List<Signal> never = List.of(new Signal(a.rank(), 0));
          try (UserCuda cuda = new UserCuda()) {
            a.await(
                memory
                    .on(cuda.stream())
                    .whenQueued()
                    .within(Duration.ofMillis(500))
                    .await(never, 9));
            cuda.copy(copy.address(), source.address(), Float.BYTES);
            a.errorOf(memory.await(never, 2)).hasMessageContainingAll("poisoned", "timed out");
            a.await(memory.on(cuda.stream()).write(List.of(new Signal(a.rank(), 4)), 1));
          }
          assertThat(copy.toFloatArray()).containsExactly(5);
        });
  }

  @Test
  void otherHostMemoryIsRefused() {
    play(
        2,
        (a, memory, _) -> {
          Tensor host =
              a.keep(Tensor.wrap(Arena.ofAuto().allocate(4, 4), DType.FLOAT32, Shape.of(1)));
          a.errorOf(memory.put(host, a.rank(), 0)).hasMessageContaining("nor in the host segment");
        });
  }

  @Test
  void itWorksDuringCapturesAndRefusesStreamsThatItCannotUse() {
    play(
        2,
        (a, memory, provider) -> {
          List<Signal> own = List.of(new Signal(a.rank(), 0));
          a.errorOf(memory.on(2).write(own, 9)).hasMessageContaining("per-thread default stream");
          try (UserCuda cuda = new UserCuda()) {
            cuda.capture(
                a.blank(1).address(),
                a.blank(1).address(),
                () -> {
                  a.errorOf(memory.on(cuda.stream()).write(own, 9))
                      .hasMessageContaining("CUDA graph capture");
                  a.await(memory.put(a.floats(3), 64, new Signal(provider.next(a), 0), 1));
                  a.await(memory.await(own, 1));
                  a.errorOf(
                          memory
                              .within(Duration.ofMillis(300))
                              .await(List.of(new Signal(a.rank(), 4)), 1))
                      .isInstanceOf(RelayTimeoutException.class);
                  a.await(memory.write(own, 2));
                });
          }
          assertThat(read(memory, a.rank(), 64)).isEqualTo(Float.floatToIntBits(3));
        });
  }
}
