package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.group.Group;
import io.tensorrelay.kit.gpu.Capturer;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.scheduler.Schedulers;

/// Operations beside the application's own CUDA streams.
abstract class StreamSuite {
  private final RankProcesses processes;

  StreamSuite(RankProcesses processes) {
    this.processes = processes;
  }

  @ParameterizedTest(name = "named for {0}")
  @ValueSource(strings = {"the call", "the scope", "an order"})
  void anOperationWaitsForTheWorkOnItsStream(String how) {
    processes.shared(
        2,
        a -> {
          Group group = a.group();
          Tensor late = a.floats(10);
          Tensor tensor = a.floats(1);
          a.await(group.allReduce(a.floats(0), ReduceOp.SUM));
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            cuda.copy(tensor.address(), late.address(), Float.BYTES);
            CompletableFuture<Void> summing =
                (switch (how) {
                      case "the call" -> group.on(cuda.stream()).allReduce(tensor, ReduceOp.SUM);
                      case "the scope" ->
                          group
                              .allReduce(tensor, ReduceOp.SUM)
                              .contextWrite(group.onStream(cuda.stream()));
                      default ->
                          group
                              .after(DeviceOrder.stream(cuda.stream()))
                              .allReduce(tensor, ReduceOp.SUM);
                    })
                    .toFuture();
            a.member().meet();
            assertThat(summing).isNotDone();
            cuda.resume();
            a.await(summing);
          }
          assertThat(tensor.toFloatArray()).containsExactly(20);
        });
  }

  @Test
  void workCanBeQueuedBehindAnOperationThatHasNotRun() {
    processes.shared(
        2,
        a -> {
          Tensor tensor = a.floats(3);
          Tensor copy = a.blank(1);
          a.await(a.group().allReduce(tensor, ReduceOp.SUM));
          assertThat(a.group().stream()).isNotZero();
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            a.await(a.group().on(cuda.stream()).whenQueued().allReduce(tensor, ReduceOp.SUM));
            cuda.copy(copy.address(), tensor.address(), Float.BYTES);
          }
          assertThat(copy.toFloatArray()).containsExactly(12);
        });
  }

  @Test
  void hostTensorsAreRefusedAndWrappedMemoryWorks() {
    processes.shared(
        2,
        a -> {
          Tensor host =
              a.keep(Tensor.wrap(Arena.ofAuto().allocate(4, 4), DType.FLOAT32, Shape.of(1)));
          a.errorOf(a.group().broadcast(host, 0))
              .hasMessageContaining("is not on the group's device");
          Tensor wrapped =
              a.keep(a.group().wrap(a.floats(2).address(), DType.FLOAT32, Shape.of(1), () -> {}));
          a.await(a.group().allReduce(wrapped, ReduceOp.PRODUCT));
          assertThat(wrapped.toFloatArray()).containsExactly(4);
        });
  }

  @Test
  void anAllToAllThatIsComposedMeetsOneThatIsNot() {
    processes.unjoined(
        2,
        a -> {
          a.errorOf(a.builder().option("nccl.typo", "1").join())
              .hasMessageContaining("unknown option 'nccl.typo'");
          a.use(
              a.join(
                  a.builder()
                      .option("nccl.compose", String.valueOf(a.rank() == 0))
                      .option("nccl.maxCTAs", "4")));
          Tensor output = a.blank(2);
          a.await(a.group().allToAll(a.floats(a.rank(), 10 + a.rank()), output));
          assertThat(output.toFloatArray()).containsExactly(10f * a.rank(), 10f * a.rank() + 1);
        });
  }

  @Test
  void operationsAndCapturesBothSucceed() {
    processes.unjoined(
        2,
        a -> {
          try (UserCuda cuda = new UserCuda();
              Capturer _ = new Capturer()) {
            a.use(a.join(a.builder().option("nccl.minCTAs", "2")));
            for (int round = 0; round < 30; round++) {
              Tensor tensor = a.floats(round);
              a.await(
                  (round % 2 == 0
                          ? a.group().on(cuda.stream())
                          : a.group().after(DeviceOrder.stream(cuda.stream())))
                      .allReduce(tensor, ReduceOp.SUM));
              assertThat(tensor.toFloatArray()).containsExactly(2f * round);
            }
          }
        });
  }

  @Test
  void thePerThreadStreamAndACapturingOneAreRefused() {
    processes.shared(
        2,
        a -> {
          Group group = a.group();
          a.errorOf(group.on(2).barrier()).hasMessageContaining("per-thread default stream");
          a.errorOf(group.after(DeviceOrder.stream(2)).barrier().subscribeOn(Schedulers.parallel()))
              .hasMessageContaining("per-thread default stream");
          try (UserCuda cuda = new UserCuda()) {
            cuda.capture(
                a.blank(1).address(),
                a.blank(1).address(),
                () ->
                    a.errorOf(group.on(cuda.stream()).barrier())
                        .hasMessageContaining("CUDA graph capture"));
          }
          a.await(group.after(DeviceOrder.stream(2)).barrier());
        });
  }
}
