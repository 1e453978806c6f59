package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Streams do not hold each other up, and cancellation travels along them.
abstract class ManyStreamsSuite extends Suite {
  ManyStreamsSuite(World world) {
    super(world);
  }

  @Test
  void aThousandStalledStreamsDoNotStopTheNextWithTwoCredits() {
    int stalled = 1000;
    world.fresh(
        (builder, _) -> builder.credits(2).closeTimeout(Duration.ofMillis(100)),
        r -> {
          Flux<Tensor> chunks = r.endless(64, 1);
          List<TensorStream> streams =
              IntStream.range(0, stalled)
                  .mapToObj(i -> r.relay().stream(1, "stalled-" + i))
                  .toList();
          streams.forEach(stream -> r.start(stream.send(chunks)));
          r.await("stalled");

          assertThat(r.awaitAll(r.stream("last").send(Flux.fromIterable(r.tensors(10, SMALL)))))
              .hasSize(10);

          assertThat(r.stats().streams()).isGreaterThanOrEqualTo(stalled);
          streams.forEach(stream -> stream.cancel("the test is over"));
        },
        r -> {
          TensorStream last = r.stream("last");
          AtomicInteger stuck = new AtomicInteger();
          r.serve(
              in ->
                  in.receive()
                      .publishOn(Schedulers.parallel(), 1)
                      .concatMap(tensor ->
                          Mono.using(
                              () -> tensor,
                              _ -> Mono.never().doFirst(stuck::incrementAndGet),
                              Tensor::close))
                      .transform(Discards::close),
              stalled);
          Wait.untilAsserted(() -> assertThat(stuck).hasValue(stalled));
          r.tell("stalled");

          List<Tensor> arrived = r.awaitAll(last.receive());
          assertThat(arrived).hasSize(10);
          consumeAll(arrived, SMALL);
        });
  }

  @Test
  void streamsWithABacklogTakeTurns() {
    int streams = 4;
    int each = 20;
    world.withTwoCredits(
        r -> {
          Tensor tensor = r.tensor(100_000, 1);
          List<TensorStream> all =
              IntStream.range(0, streams).mapToObj(i -> r.stream("turn-" + i)).toList();
          all.forEach(stream -> r.await(stream.put(tensor)));
          r.process().pause(1);
          // The first stream's whole backlog is queued before the second's.
          Probe<String> order =
              r.start(
                  Flux.fromIterable(all)
                      .flatMap(stream ->
                          Flux.range(0, each)
                              .flatMap(_ -> stream.put(tensor))
                              .map(_ -> stream.name())));
          r.awaitStats(stats -> assertThat(stats.outgoing()).isEqualTo(streams * each));
          r.process().resume(1);

          List<String> firstHalf = order.next(streams * each).subList(0, streams * each / 2);

          assertThat(all)
              .allSatisfy(stream ->
                  assertThat(Collections.frequency(firstHalf, stream.name()))
                      .as(firstHalf.toString())
                      .isGreaterThanOrEqualTo(each / 4));
        },
        r -> IntStream.range(0, streams).forEach(i -> r.start(r.stream("turn-" + i).receive())));
  }

  @Test
  void concurrentStreamsKeepTheirOwnOrder() {
    int streams = 20;
    int each = 10;
    world.shared(
        r -> {
          List<Flux<Completion>> sends =
              IntStream.range(0, streams)
                  .mapToObj(i ->
                      r.stream("own-" + i).send(Flux.fromIterable(r.tensors(each, 1 + 9000L * i))))
                  .toList();
          assertThat(r.awaitAll(Flux.merge(sends))).hasSize(streams * each);
        },
        r -> {
          List<Probe<Tensor>> arriving =
              IntStream.range(0, streams)
                  .mapToObj(i -> r.start(r.stream("own-" + i).receive()))
                  .toList();
          for (int i = 0; i < streams; i++) {
            consumeAll(arriving.get(i).next(each), 1 + 9000L * i);
            arriving.get(i).complete();
          }
        });
  }

  @Test
  void aCancelAtTheEndOfAChainOfThreeStopsTheFirstPublisher() {
    int bytes = 100_000;
    world.shared(
        r -> {
          AtomicBoolean stopped = new AtomicBoolean();
          TensorStream out = r.own(r.relay().stream(1, "chain"));
          r.start(out.send(r.endless(bytes, 1).doOnCancel(() -> stopped.set(true))))
              .errorAfterElements(PeerCancelledException.class, _ -> {});
          Wait.until("the first publisher is cancelled", stopped::get);
        },
        r ->
            r.serve(
                in -> {
                  TensorStream out = r.relay().stream(2, in.name());
                  r.tell("forwarding");
                  return out.send(in.receive());
                },
                1),
        r -> {
          // Any sooner, rank 1 would take this for a new request.
          r.await("forwarding");
          try (TensorStream in = r.relay().stream(1, "chain")) {
            List<Tensor> taken = r.awaitAll(in.receive().take(10));
            assertThat(taken).hasSize(10);
            taken.forEach(tensor -> consume(tensor, bytes, 1));
          }
        });
  }
}
