package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Discards;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;

/// What the relay and its discard hook close, and what they leave to its owner.
class OwnershipTest {
  private static final Duration LIMIT = Duration.ofSeconds(20);

  @AutoClose final TestRelays relays = TestRelays.pair();
  private final Relay sender = relays.rank(0);
  private final Relay receiver = relays.rank(1);

  private List<Tensor> tensors(int count) {
    return IntStream.range(0, count).mapToObj(n -> Numbered.tensor(sender, n)).toList();
  }

  static Stream<Arguments> sourcesAndEnds() {
    return Stream.of("just", "iterable", "stream", "concat", "concatWith")
        .flatMap(source ->
            Stream.of("cancel", "peer cancels", "failed before")
                .map(end -> Arguments.of(source, end)));
  }

  @ParameterizedTest
  @MethodSource("sourcesAndEnds")
  void aSendClosesWhatItLeavesUnsent(String source, String end) {
    List<Tensor> tensors = tensors(8);
    Flux<Tensor> elements =
        switch (source) {
          case "just" -> Flux.just(tensors.toArray(Tensor[]::new));
          case "iterable" -> Flux.fromIterable(tensors);
          case "stream" -> Flux.fromStream(tensors.stream());
          case "concat" -> Flux.concat(tensors.stream().map(Mono::just).toList());
          default ->
              Mono.just(tensors.getFirst())
                  .concatWith(Flux.just(tensors.subList(1, 8).toArray(Tensor[]::new)));
        };
    TensorStream stream = sender.stream(1, "s");
    TensorStream far = receiver.stream(0, "s");
    if (end.equals("failed before")) {
      far.cancel("no");
    }
    var send = stream.send(elements).then().toFuture();
    if (end.equals("cancel")) {
      send.cancel(false);
    }
    far.cancel("no");

    assertThat(send).isCompletedExceptionally();
    assertThat(tensors).allMatch(Tensor::isClosed);
  }

  @Test
  void aCancelledSendTakesNothingMoreFromTheApplicationsQueue() {
    Deque<Tensor> queue = new ArrayDeque<>(tensors(8));
    Flux<Tensor> elements =
        Mono.just(queue.remove()).concatWith(Flux.generate(sink -> sink.next(queue.remove())));

    sender.send(elements).subscribe().dispose();

    assertThat(queue).hasSize(7).noneMatch(Tensor::isClosed);
    queue.forEach(Tensor::close);
  }

  @Test
  void aHandlersOwnBufferSurvivesTheCopyIntoIt() {
    try (Tensor kept = Numbered.tensor(receiver, 0)) {
      receiver.serve(in ->
          kept.copyFromAsync(MemorySegment.ofArray(Numbered.bytes(Integer.parseInt(in.name()), 64)))
              .then(in.put(kept.named(in.name()))));
      for (int number = 1; number <= 3; number++) {
        try (TensorStream call = sender.stream(1, "" + number)) {
          assertThat(call.receive().map(Numbered::take).single().block(LIMIT)).isEqualTo(number);
        }
      }
      assertThat(kept.isClosed()).isFalse();
    }
  }

  @Test
  void aTensorThatIsFilledInsideASendIsSentAndClosed() {
    var arrived = receiver.nextTensor(LIMIT).map(Numbered::take).toFuture();
    Tensor tensor = Numbered.tensor(sender, 0).named("1");

    sender
        .send(tensor.copyFromAsync(MemorySegment.ofArray(Numbered.bytes(1, 64))).thenReturn(tensor))
        .blockLast(LIMIT);

    assertThat(arrived.join()).isEqualTo(1);
    assertThat(tensor.isClosed()).isTrue();
  }

  @ParameterizedTest
  @ValueSource(strings = {"index", "zipWith", "collectMap", "window", "groupBy", "timed", "signal"})
  void theHookClosesTensorsInsideWhatOperatorsMake(String operator) {
    List<Tensor> tensors = tensors(6);
    Flux<Tensor> source = Flux.fromIterable(tensors).hide();
    Flux<?> wrapped =
        switch (operator) {
          case "index" -> source.index();
          case "zipWith" -> source.zipWith(Flux.range(0, 9));
          case "collectMap" -> source.collectMap(Tensor::name).flux();
          case "window" -> source.window(4);
          case "groupBy" -> source.groupBy(Tensor::name);
          case "timed" -> source.timed();
          default -> source.materialize();
        };

    wrapped.filter(_ -> false).transform(Discards::close).blockLast(LIMIT);

    assertThat(tensors).allMatch(Tensor::isClosed);
  }

  @Test
  void aCopyOfAnArrayThatDoesNotFitLeavesNothingOpen() {
    assertThatThrownBy(() -> sender.copyOf(DType.INT32, Shape.of(4), new int[3]))
        .hasMessageContaining("takes 16 bytes, not 12");

    try (Tensor tensor = sender.copyOf(DType.BFLOAT16, Shape.of(2), new float[] {1, 2})) {
      assertThat(tensor.toFloatArray()).containsExactly(1, 2);
    }
  }

  @Test
  void aLeakIsReportedWithTheTensorAndWhereItWasMade() {
    try (Tensor _ = sender.allocate(DType.INT32, Shape.of(3))) {
      assertThatThrownBy(relays::assertNoLeaks)
          .hasMessageContainingAll(
              "int32[3], allocated at ", "aLeakIsReportedWithTheTensorAndWhereItWasMade");
    }
  }

  @Test
  void aCancelledSendRunsNothingThatItsSourceHasBehindItsElements() {
    AtomicBoolean committed = new AtomicBoolean();
    List<Tensor> tensors = tensors(3);
    Flux<Tensor> elements = Flux.just(tensors.toArray(Tensor[]::new));

    sender
        .send(elements.concatWith(Mono.fromRunnable(() -> committed.set(true))))
        .subscribe()
        .dispose();

    assertThat(committed).isFalse();
    tensors.forEach(Tensor::close);
  }

  @Test
  void aTensorThatWasFilledEarlierIsDiscardedAsAnyOther() {
    Tensor tensor = Numbered.tensor(sender, 0);
    Schedulers.Snapshot schedulers =
        Schedulers.setFactoryWithSnapshot(
            new Schedulers.Factory() {
              @Override
              public Scheduler newBoundedElastic(
                  int threads, int tasks, ThreadFactory factory, int ttl) {
                return Schedulers.fromExecutor(Runnable::run);
              }
            });
    try {
      tensor.copyFromAsync(MemorySegment.ofArray(new byte[64])).subscribe();
    } finally {
      Schedulers.resetFrom(schedulers);
    }

    Discards.closeElement(tensor);
    assertThat(tensor.isClosed()).isTrue();
  }
}
