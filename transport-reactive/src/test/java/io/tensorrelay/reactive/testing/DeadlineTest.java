package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// Deadlines, in virtual time.
class DeadlineTest {
  private static final Duration TIMEOUT = Duration.ofSeconds(30);

  private final TestRelays relays =
      TestRelays.pair(builder -> builder.credits(1).receiveBudget(128, 1024));
  private final Relay sender = relays.rank(0);
  private final Relay receiver = relays.rank(1);

  /// With memory in its pool, the receiver takes an offer without a further word from the sender.
  @BeforeEach
  void fillThePool() {
    Numbered.tensor(receiver, 0).close();
  }

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void aPutWaitsExactlyItsTimeoutForASubscriber() {
    StepVerifier.withVirtualTime(() -> Numbered.put(sender, 7))
        .expectSubscription()
        .expectNoEvent(TIMEOUT.minusNanos(1))
        .thenAwait(Duration.ofNanos(1))
        .verifyErrorSatisfies(error ->
            isTimeout(
                error,
                "put of '7' uint8[64] to rank 1 timed out after 30 s: rank 1 has not subscribed",
                false));
  }

  @Test
  void theWaitForACreditCounts() {
    Disposable receiving = receiver.receive().subscribe(Numbered::take);
    relays.pause(1);

    StepVerifier.withVirtualTime(() ->
            Mono.when(
                Numbered.put(sender, 0),
                Numbered.put(sender, sender, 1, TransferOptions.within(Duration.ofSeconds(1)))))
        .thenAwait(Duration.ofSeconds(1))
        .verifyErrorSatisfies(error -> isTimeout(error, "no credit is free (1 of 1 in use", false));
    receiving.dispose();
  }

  @Test
  void aTimedOutPutKeepsItsMemoryUntilTheReceiverLetsGoAndIsNeverDelivered() {
    List<Tensor> arrived = new ArrayList<>();
    Disposable receiving = receiver.receive().subscribe(arrived::add);
    relays.pause(1);
    Tensor tensor = Numbered.tensor(sender, 0);

    StepVerifier.withVirtualTime(() -> sender.put(tensor))
        .thenAwait(TIMEOUT)
        .verifyErrorSatisfies(
            error -> isTimeout(error, "rank 1 has not finished receiving it", true));
    tensor.copyFrom(new byte[64]).close();

    StepVerifier.create(tensor.released())
        .then(() -> assertThat(Pair.stats(sender)).isEqualTo(new RelayStats(1, 64, 1, 0, 0, 64)))
        .then(() -> relays.resume(1))
        .verifyComplete();
    assertThat(arrived).isEmpty();
    receiving.dispose();
  }

  @Test
  void aWaitForBudgetNamesTheHolder() {
    List<Tensor> held = new ArrayList<>();
    Disposable receiving = receiver.receive().subscribe(held::add);

    StepVerifier.withVirtualTime(() -> sender.send(Numbered.range(sender, 10)))
        .expectNextCount(2)
        .thenAwait(TIMEOUT)
        .verifyErrorSatisfies(
            error -> isTimeout(error, "rank 1 holds 128 bytes of unclosed tensors", true));
    held.forEach(Tensor::close);
    receiving.dispose();
  }

  @Test
  void aStreamThatBothSidesHoldMayGoWithoutDemandForDays() {
    TensorStream in = receiver.stream(0, "slow");
    List<Integer> arrived = new ArrayList<>();

    StepVerifier.withVirtualTime(() -> sender.stream(1, "slow").send(Numbered.range(sender, 2)))
        .expectSubscription()
        .expectNoEvent(Duration.ofDays(2))
        .then(() -> in.receive().map(Numbered::take).subscribe(arrived::add))
        .expectNextCount(2)
        .verifyComplete();
    assertThat(arrived).containsExactly(0, 1);
    in.close();
  }

  @Test
  void aStreamThatNobodyTakesUpFails() {
    StepVerifier.withVirtualTime(() -> sender.stream(1, "alone").receive())
        .thenAwait(TIMEOUT)
        .verifyErrorSatisfies(
            error -> isTimeout(error, "rank 1 has not taken up stream 'alone' within 30 s", false));
  }

  @Test
  void aKeyedPutWhoseAnswerCameTooLateIsNotDeliveredAgain() {
    List<Integer> arrived = new ArrayList<>();
    Disposable receiving = receiver.receive().map(Numbered::take).subscribe(arrived::add);
    relays.pause(1);

    StepVerifier.withVirtualTime(() ->
            Numbered.put(sender, sender, 5, TransferOptions.keyed("five"))
                .retryWhen(RelayRetry.safe(1, Duration.ofSeconds(1))))
        .then(() -> {
          relays.pause(0);
          relays.resume(1);
        })
        .thenAwait(TIMEOUT)
        .then(() -> relays.resume(0))
        .thenAwait(Duration.ofSeconds(2))
        .assertNext(completion -> assertThat(completion.duplicate()).isTrue())
        .verifyComplete();
    assertThat(arrived).containsExactly(5);
    receiving.dispose();
  }

  private static void isTimeout(Throwable error, String words, boolean mayHaveArrived) {
    assertThat(error).isInstanceOf(RelayTimeoutException.class).hasMessageContaining(words);
    assertThat(((RelayException) error).mayHaveArrived()).isEqualTo(mayHaveArrived);
  }
}
