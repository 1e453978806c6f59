package io.tensorrelay.reactive.model;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Sender-side writes, on a device whose copies can be held back.
class WriteTest {
  private static final Device GPU = Device.cuda(0);
  private static final TransferOptions ORDERED = TransferOptions.after(DeviceOrder.stream(0));
  private static final int BYTES = 5000;

  private final WriteCounter counter = new WriteCounter();
  private final List<Tensor> arrived = new ArrayList<>();
  private boolean deviceRuns = true;
  private final SteppedPair pair =
      new SteppedPair(SteppedPair.Kind.BOTH_MAPPED, () -> deviceRuns, _ -> {}, counter);
  private final TensorStream out = pair.rank(0).stream(1, "s");
  private final TensorStream in = pair.rank(1).stream(0, "s");

  @AfterEach
  void nothingIsLeft() {
    arrived.forEach(Tensor::close);
    out.cancel("the test is over");
    pair.settle();
    assertThat(List.of(pair.stats(0), pair.stats(1))).containsOnly(RelayStats.IDLE);
    pair.rank(0).close();
    pair.rank(1).close();
    pair.settle();
    assertThat(pair.gpu.violations()).isEmpty();
    assertThat(pair.gpu.allocatedBytes()).isZero();
  }

  private CompletableFuture<Completion> put(int number, int bytes, TransferOptions options) {
    var put =
        Mono.using(
                () -> Numbered.tensor(pair.rank(0), number, bytes, GPU),
                tensor -> out.put(tensor, options))
            .toFuture();
    pair.settle();
    return put;
  }

  /// The first put finds no grant, and asks for one. The next has its memory pinned.
  private void warmUp(Device landing) {
    in.landOn(landing).receive().subscribe(arrived::add, _ -> {});
    var _ = put(0, BYTES, ORDERED);
    var _ = put(1, BYTES, ORDERED);
    assertThat(counter.writes).isOne();
    assertThat(take()).containsExactly(0, 1);
  }

  private List<Integer> take() {
    List<Integer> numbers = arrived.stream().map(Numbered::take).toList();
    arrived.clear();
    return numbers;
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda:0"})
  void aPutThatFindsNoGrantKeepsItsPlace(String landing) {
    warmUp(Device.parse(landing));
    deviceRuns = false;
    var _ = put(2, BYTES, ORDERED);
    var _ = put(3, 100_000, ORDERED);
    var _ = put(4, BYTES - 1, ORDERED);
    assertThat(arrived).isEmpty();
    deviceRuns = true;
    pair.settle();

    assertThat(counter.writes).isEqualTo(3);
    assertThat(arrived).extracting(Tensor::device).containsOnly(Device.parse(landing));
    assertThat(pair.stats(1).tensorBytes()).isEqualTo(2 * BYTES - 1 + 100_000);
    assertThat(take()).containsExactly(2, 3, 4);
  }

  @Test
  void wrappedMemoryIsWrittenAndAnUnorderedPoolTensorIsRead() {
    warmUp(GPU);
    var _ = put(2, BYTES, TransferOptions.DEFAULT);
    assertThat(counter.writes).isOne();

    long address = pair.gpu.allocate(BYTES);
    try (Tensor wrapped =
        pair.rank(0)
            .wrap(address, DType.UINT8, Shape.of(BYTES), () -> pair.gpu.free(address))
            .named("3")) {
      out.put(wrapped.copyFrom(Numbered.bytes(3, BYTES))).subscribe();
      pair.settle();
    }
    assertThat(counter.writes).isEqualTo(2);
    assertThat(take()).containsExactly(2, 3);
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda:0"})
  void aCancelledWriteKeepsItsGrantUntilItHasEnded(String landing) {
    warmUp(Device.parse(landing));
    deviceRuns = false;
    var _ = put(2, BYTES, ORDERED).cancel(false);
    pair.settle();
    assertThat(pair.stats(1).incoming()).isOne();

    var _ = put(3, BYTES, ORDERED);
    deviceRuns = true;
    pair.settle();
    assertThat(counter.writes).isEqualTo(3);
    assertThat(take()).containsExactly(3);
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda:0"})
  void aWriteThatComesAfterItsSenderWasLostHarmsNothing(String landing) {
    warmUp(Device.parse(landing));
    deviceRuns = false;
    var late = put(2, BYTES, ORDERED);
    try (Logs _ = new Logs()) {
      pair.lose(1);
      IntStream.range(0, 20).forEach(_ -> pair.turn(1));
      IntStream.range(10, 20)
          .forEach(
              n -> arrived.add(Numbered.tensor(pair.rank(1), n, BYTES, Device.parse(landing))));
      pair.settle();
      deviceRuns = true;
      pair.settle();
    }

    assertThat(counter.writes).isEqualTo(2);
    assertThat(late.exceptionNow()).isInstanceOf(PeerLostException.class);
    assertThat(take()).containsExactlyElementsOf(IntStream.range(10, 20).boxed().toList());
  }

  @Test
  void theStockOfLargeGrantsGrowsWhileOneIsOnItsWay() {
    int bytes = 8 << 20;
    in.landOn(GPU).receive().subscribe(arrived::add, _ -> {});
    pair.settle();
    for (int round = 0; round < 2; round++) {
      Flux.range(2 * round, 2)
          .flatMap(n ->
              Mono.using(
                  () -> Numbered.tensor(pair.rank(0), n, bytes, GPU),
                  tensor -> out.put(tensor, ORDERED)))
          .subscribe();
      pair.settle();
    }

    assertThat(counter.writes).isEqualTo(2);
    assertThat(take()).containsExactly(0, 1, 2, 3);
  }

  @Test
  void unusedGrantsGoBack() {
    warmUp(GPU);
    for (int period = 0; period < 2; period++) {
      pair.advance(Duration.ofSeconds(2));
      pair.settle();
    }
    assertThat(pair.poolBytes(1)).isZero();

    var _ = put(2, BYTES, ORDERED);
    assertThat(counter.writes).isOne();
    assertThat(pair.poolBytes(1)).isEqualTo(BYTES + 8192);
    assertThat(take()).containsExactly(2);
  }

  @Test
  void writesGoOnAfterTheFilesOfSharedMemoryWereDeleted() {
    warmUp(Device.cpu());
    pair.hostMapper.deleteFiles();
    for (int number = 2; number < 6; number++) {
      var _ = put(number, BYTES, ORDERED);
      pair.advance(Duration.ofSeconds(1));
    }

    assertThat(take()).containsExactly(2, 3, 4, 5);
    assertThat(counter.writes).isEqualTo(5);
  }

  @Test
  void aReceiverWithoutRoomForGrantsStillReceives() {
    in.landOn(GPU).receive().subscribe(arrived::add, _ -> {});
    var _ = put(0, BYTES, TransferOptions.DEFAULT);
    pair.gpu.limitTo(pair.gpu.allocatedBytes());

    for (int number = 1; number < 4; number++) {
      var _ = put(number, BYTES, ORDERED);
    }
    assertThat(counter.writes).isZero();
    assertThat(take()).containsExactly(0, 1, 2, 3);
  }
}
