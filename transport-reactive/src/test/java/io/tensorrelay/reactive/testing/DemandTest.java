package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayStats;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// Demand and credits, step by step.
class DemandTest {
  private TestRelays relays = TestRelays.pair(builder -> builder.credits(4));

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void theReceiversRequestsDriveTheSendersPublisher() {
    Relay sender = relays.rank(0);
    AtomicInteger made = new AtomicInteger();
    Disposable sending =
        sender.send(Numbered.range(sender, 100).doOnNext(_ -> made.incrementAndGet())).subscribe();

    StepVerifier.create(relays.rank(1).receive().map(Numbered::take), 0)
        .then(() -> assertThat(made).hasValue(1))
        .thenRequest(3)
        .expectNext(0, 1, 2)
        .then(() -> assertThat(made).hasValue(4))
        .thenRequest(10)
        .expectNextCount(10)
        .then(() -> assertThat(made).hasValue(14))
        .thenCancel()
        .verify();
    sending.dispose();
  }

  @Test
  void aStreamTakesAllButOneCredit() {
    Relay sender = relays.rank(0);
    List<Integer> arrived = new ArrayList<>();
    Disposable receiving = relays.rank(1).receive().map(Numbered::take).subscribe(arrived::add);
    relays.pause(1);

    StepVerifier.create(Flux.range(0, 10).flatMap(number -> Numbered.put(sender, number)))
        .then(() ->
            assertThat(Pair.stats(sender)).isEqualTo(new RelayStats(3, 3 * 64, 10, 0, 0, 10 * 64)))
        .then(() -> relays.resume(1))
        .expectNextCount(10)
        .verifyComplete();
    assertThat(arrived).containsExactly(0, 1, 2, 3, 4, 5, 6, 7, 8, 9);
    receiving.dispose();
  }

  @Test
  void aMessageOverTheByteLimitMovesAlone() {
    relays.close();
    relays = TestRelays.pair(builder -> builder.bytesInFlight(10));
    Relay sender = relays.rank(0);
    Disposable receiving = relays.rank(1).receive().subscribe(Numbered::take);
    relays.pause(1);

    StepVerifier.create(Flux.range(0, 3).flatMap(number -> Numbered.put(sender, number)))
        .then(() -> assertThat(Pair.stats(sender).bytesInFlight()).isEqualTo(64))
        .then(() -> relays.resume(1))
        .expectNextCount(3)
        .verifyComplete();
    receiving.dispose();
  }

  @Test
  void anUnansweredOfferHoldsNoCredit() {
    Relay sender = relays.rank(0);
    Relay receiver = relays.rank(1);
    List<Offer> offers = new ArrayList<>();
    Disposable receiving = receiver.offers().subscribe(offers::add);

    StepVerifier.create(
            Flux.range(0, 10)
                .flatMap(number ->
                    Numbered.put(sender, number).onErrorComplete(RejectedException.class)))
        .then(() -> assertThat(offers).hasSize(10))
        .then(() -> assertThat(Pair.stats(sender).creditsInUse()).isZero())
        .then(() -> offers.forEach(offer -> receiver.reject(offer, "no")))
        .verifyComplete();
    receiving.dispose();
  }

  @Test
  void scarceDemandGoesRoundThePeersOfAMergedReceive() {
    relays.close();
    relays = TestRelays.of(4, (_, _) -> {});
    Disposable.Composite senders = Disposables.composite();
    for (int rank = 1; rank < 4; rank++) {
      senders.add(relays.rank(rank).to(0).send(Numbered.range(relays.rank(rank), 100)).subscribe());
    }

    List<Integer> sources =
        relays
            .rank(0)
            .messages()
            .doOnNext(Message::close)
            .map(Message::source)
            .limitRate(1)
            .take(30)
            .collectList()
            .block();
    senders.dispose();
    relays.rank(0).messages().subscribe(Message::close).dispose();

    assertThat(
            sources.stream()
                .collect(Collectors.groupingBy(rank -> rank, Collectors.counting()))
                .values())
        .hasSize(3)
        .allSatisfy(count -> assertThat(count).isBetween(9L, 11L));
  }

  @Test
  void theDefaultStreamKeepsWhatArrivedForItsNextSubscriber() {
    Relay sender = relays.rank(0);
    Disposable sending = sender.send(Numbered.range(sender, 20)).subscribe();

    StepVerifier.create(relays.rank(1).receive().next().map(Numbered::take).repeat(19))
        .expectNextSequence(IntStream.range(0, 20).boxed().toList())
        .verifyComplete();
    assertThat(sending.isDisposed()).isTrue();
  }

  @Test
  void aCallbackSchedulerLosesNothingOnCancel() {
    relays.close();
    relays = TestRelays.pair(builder -> builder.callbacksOn(Schedulers.boundedElastic()));
    Relay sender = relays.rank(0);
    sender.send(Numbered.range(sender, 200)).subscribe();

    StepVerifier.create(
            relays
                .rank(1)
                .receive()
                .next()
                .doOnNext(
                    _ -> assertThat(Thread.currentThread().getName()).startsWith("boundedElastic"))
                .map(Numbered::take)
                .repeat(199))
        .expectNextSequence(IntStream.range(0, 200).boxed().toList())
        .verifyComplete();
  }

  @Test
  void aSecondSubscriberIsRefused() {
    Disposable first = relays.rank(1).receive().subscribe();

    StepVerifier.create(relays.rank(1).receive())
        .verifyErrorMessage("the default stream from rank 0 already has a subscriber");
    first.dispose();
  }
}
