package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static io.tensorrelay.kit.Rank.BRIEFLY;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Demand, credits and budgets.
abstract class FlowSuite extends Suite {
  FlowSuite(World world) {
    super(world);
  }

  @Test
  void eachRequestLetsExactlyThatManyPutsGo() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("metered");
          List<Probe<Completion>> puts =
              r.tensors(3, SMALL).stream().map(tensor -> r.start(stream.put(tensor))).toList();
          puts.get(0).next();
          puts.get(1).next();
          r.failure(stream.put(r.tensor(SMALL, 9), BRIEFLY), RelayTimeoutException.class);
          puts.get(2).assertSilent();
          r.tell("stalled");
          puts.get(2).next();
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.stream("metered").receive(), 2);
          consumeAll(arriving.next(2), SMALL);
          r.await("stalled");
          arriving.assertSilent();
          arriving.request(1);
          consume(arriving.next(), SMALL, 2);
        });
  }

  @Test
  void theReceiversDemandReachesTheSendersPublisher() {
    world.shared(
        r -> {
          AtomicInteger emitted = new AtomicInteger();
          Probe<Completion> sent =
              r.start(
                  r.stream("pulled")
                      .send(r.endless(SMALL, 1).doOnNext(_ -> emitted.incrementAndGet())));
          for (int round = 1; round <= 2; round++) {
            sent.next(3);
            // A whole transfer on another stream gives the publisher time to run ahead, if it can.
            r.await(r.relay().put(r.tensor(SMALL, 2)));
            assertThat(emitted).hasValueBetween(3 * round, 3 * round + 1);
            r.meet();
          }
        },
        r -> {
          Probe<Tensor> beside = r.watch(r.relay().receive(), 2);
          Probe<Tensor> arriving = r.watch(r.stream("pulled").receive(), 0);
          for (int round = 1; round <= 2; round++) {
            arriving.request(3);
            arriving.next(3).forEach(tensor -> consume(tensor, SMALL, 1));
            consume(beside.next(), SMALL, 2);
            r.meet();
          }
        });
  }

  @Test
  void creditsBoundTheMessagesInFlight() {
    boundsWhatIsInFlight((builder, _) -> builder.credits(4), 3, 4);
  }

  @Test
  void oneStreamLeavesACreditForTheOthers() {
    boundsWhatIsInFlight((builder, _) -> builder.credits(4), 1, 3);
  }

  @Test
  void theByteLimitBoundsTheMessagesInFlight() {
    boundsWhatIsInFlight((builder, _) -> builder.bytesInFlight(250_000), 3, 2);
  }

  @Test
  void aMessageOverTheByteLimitMovesAlone() {
    boundsWhatIsInFlight((builder, _) -> builder.bytesInFlight(1000), 3, 1);
  }

  private void boundsWhatIsInFlight(Setup limit, int streams, int moving) {
    int each = 5;
    int bytes = 100_000;
    world.fresh(
        limit,
        r -> {
          Tensor tensor = r.tensor(bytes, 1);
          List<TensorStream> all =
              IntStream.range(0, streams).mapToObj(i -> r.stream("bounded-" + i)).toList();
          all.forEach(stream -> r.await(stream.put(tensor)));
          r.process().pause(1);

          Probe<Completion> puts =
              r.start(
                  Flux.fromIterable(all).repeat(each - 1).flatMap(stream -> stream.put(tensor)));
          r.awaitStats(stats ->
              assertThat(stats)
                  .extracting(
                      RelayStats::outgoing, RelayStats::creditsInUse, RelayStats::bytesInFlight)
                  .containsExactly(streams * each, moving, (long) moving * bytes));
          assertThat(r.failure(all.getFirst().put(tensor, BRIEFLY), RelayTimeoutException.class))
              .hasMessageContaining("credit");
          assertThat(r.stats().creditsInUse()).isEqualTo(moving);

          r.process().resume(1);
          puts.next(streams * each);
        },
        r ->
            r.start(
                    Flux.range(0, streams)
                        .map(i -> r.stream("bounded-" + i))
                        .flatMap(TensorStream::receive))
                .next(streams * (each + 1))
                .forEach(tensor -> consume(tensor, bytes, 1)));
  }

  @Test
  void aReceiverMayHoldMoreTensorsThanThereAreCredits() {
    world.withTwoCredits(
        r -> r.awaitAll(r.stream("collected").send(Flux.fromIterable(r.tensors(10, SMALL)))),
        r -> {
          List<Tensor> all = r.awaitAll(r.stream("collected").receive());
          assertThat(all).hasSize(10);
          consumeAll(all, SMALL);
        });
  }

  @Test
  void unclosedTensorsUseUpTheirOwnStreamsBudget() {
    int bytes = 100_000;
    world.fresh(
        (builder, _) -> builder.receiveBudget(250_000, 1 << 30),
        r -> {
          TensorStream hoarded = r.stream("hoarded");
          List<Tensor> tensors = r.tensors(3, bytes);
          r.await(hoarded.put(tensors.get(0)));
          r.await(hoarded.put(tensors.get(1)));

          assertThat(
                  r.failure(
                      hoarded.put(tensors.get(2), TransferOptions.within(Duration.ofMillis(500))),
                      RelayTimeoutException.class))
              .hasMessageContainingAll("budget", "hoarded");

          Probe<Completion> third = r.start(hoarded.put(tensors.get(2)));
          r.await(r.stream("other").put(r.tensor(10L * bytes, 7)));
          third.assertSilent();
          r.tell("waiting");
          third.next();
        },
        r -> {
          Probe<Tensor> hoarded = r.start(r.stream("hoarded").receive());
          List<Tensor> held = hoarded.next(2);
          consume(r.start(r.stream("other").receive()).next(), 10L * bytes, 7);
          r.await("waiting");

          consumeAll(held, bytes);
          consume(hoarded.next(), bytes, 2);
        });
  }

  @Test
  void aSubscriberThatBlocksBehindPublishOnHoldsUpNothingElse() {
    world.withTwoCredits(
        r -> {
          r.start(r.stream("blocked").send(r.endless(SMALL, 1)));
          r.await("blocking");
          TensorStream other = r.stream("other");
          r.await(other.put(r.tensor(LARGE, 2)));
          r.failure(other.put(r.tensor(SMALL, 3), Rank.BRIEFLY), RelayTimeoutException.class);
          r.tell("went on");
        },
        r -> {
          Probe<Tensor> other = r.watch(r.stream("other").receive(), 1);
          Mono<Long> blocked =
              r.stream("blocked")
                  .receive()
                  .take(1)
                  .publishOn(Schedulers.boundedElastic())
                  .doOnNext(tensor -> {
                    r.tell("blocking");
                    r.await("went on");
                    Patterns.consume(tensor, SMALL, 1);
                  })
                  .count();
          assertThat(r.await(blocked)).isEqualTo(1);
          Patterns.consume(other.next(), LARGE, 2);
        });
  }
}
