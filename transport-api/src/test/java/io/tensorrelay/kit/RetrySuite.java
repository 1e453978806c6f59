package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static io.tensorrelay.kit.Rank.BRIEFLY;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// Keys make retries safe, and the retry spec repeats only what is safe.
abstract class RetrySuite extends Suite {
  RetrySuite(World world) {
    super(world);
  }

  @Test
  void aKeyedPutIsDeliveredOnceAndUsesDemandOnce() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("keyed");
          Mono<Completion> put = stream.put(r.tensor(100_000, 0), TransferOptions.keyed("once-a"));

          assertThat(r.await(put).duplicate()).isFalse();
          assertThat(r.await(put).duplicate()).isTrue();
          assertThat(
                  r.await(stream.put(r.tensor(100_000, 1), TransferOptions.keyed("once-b")))
                      .duplicate())
              .isFalse();
          r.await(stream.end());
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.stream("keyed").receive(), 2);
          consumeAll(arriving.next(2), 100_000);
          arriving.complete();
        });
  }

  @Test
  void putsThatRaceWithOneKeyDeliverOneTensor() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("twins");
          Mono<Completion> put = stream.put(r.tensor(1 << 20, 0), TransferOptions.keyed("twin"));

          assertThat(r.awaitAll(Flux.merge(put, put, put).map(Completion::duplicate)))
              .containsExactlyInAnyOrder(false, true, true);
          r.await(stream.end());
        },
        r ->
            assertThat(r.awaitAll(r.stream("twins").receive()))
                .singleElement()
                .satisfies(tensor -> consume(tensor, 1 << 20, 0)));
  }

  @ParameterizedTest
  @ValueSource(ints = {SMALL, 1 << 20})
  void aKeyedPutThatMayHaveArrivedIsRetriedAndDeliveredOnce(int bytes) {
    world.shared(
        r -> {
          TensorStream stream = r.stream("retried");
          r.await(stream.put(r.tensor(bytes, 0)));
          r.process().pause(1);
          Tensor tensor = r.tensor(bytes, 1);
          Sinks.Many<RelayException> failures = Sinks.many().unicast().onBackpressureBuffer();
          Probe<Completion> put =
              r.start(
                  stream
                      .put(tensor, BRIEFLY.withKey("retried-" + bytes))
                      .doOnError(RelayException.class, failures::tryEmitNext)
                      .retryWhen(
                          RelayRetry.safe(100, Duration.ofMillis(10))
                              .maxBackoff(Duration.ofMillis(50))));

          assertThat(r.start(failures.asFlux()).next(2))
              .allMatch(RelayException::isSafeToRetry)
              .first()
              .matches(RelayException::mayHaveArrived);
          r.process().resume(1);

          put.next();
          r.await(stream.end());
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.stream("retried").receive());
          consumeAll(arriving.next(2), bytes);
          arriving.complete();
        });
  }

  @Test
  void withoutAKeyOnlyAPutThatWasNeverOfferedIsRetried() {
    world.shared(
        r -> {
          AtomicInteger unoffered = new AtomicInteger();
          AtomicInteger offered = new AtomicInteger();
          Mono<Completion> put =
              r.stream("unkeyed")
                  .put(r.tensor(SMALL, 1), BRIEFLY)
                  .doOnError(
                      RelayException.class,
                      error -> {
                        (error.mayHaveArrived() ? offered : unoffered).incrementAndGet();
                        r.tell("failed");
                      });

          r.failure(
              put.retryWhen(RelayRetry.safe(100, Duration.ofMillis(1))),
              RelayTimeoutException.class);

          assertThat(unoffered).hasPositiveValue();
          assertThat(offered).hasValue(1);
        },
        r -> {
          TensorStream stream = r.stream("unkeyed");
          r.await("failed");
          assertThat(r.start(stream.offers()).next().spec().byteSize()).isEqualTo(SMALL);
        });
  }

  @Test
  void onlyTheLatestKeysAreRemembered() {
    world.fresh(
        (builder, _) -> builder.retryWindow(2),
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          assertThat(
                  r.awaitAll(
                      Flux.just("a", "b", "c", "c", "b", "a")
                          .concatMap(key -> r.relay().put(tensor, TransferOptions.keyed(key)))
                          .map(Completion::duplicate)))
              .containsExactly(false, false, false, true, true, false);
        },
        r -> r.start(r.relay().receive()).next(4).forEach(tensor -> consume(tensor, SMALL, 1)));
  }
}
