package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.Transport;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// "Safe to retry" is never wrong.
class RetrySafetyTest {
  private static final TransferOptions KEYED = TransferOptions.keyed("step-7");

  @AutoClose final TestRelays relays = TestRelays.pair(builder -> builder.retryWindow(4));
  private final Relay client = relays.rank(0);
  private final Relay worker = relays.rank(1);
  private final List<Integer> arrived = new ArrayList<>();

  private static RelayException errorOf(Publisher<?> operation) {
    return errorOf(Flux.from(operation).then().toFuture());
  }

  private static RelayException errorOf(CompletableFuture<?> operation) {
    return (RelayException) catchThrowable(operation::join).getCause();
  }

  /// Cancels a put of 7 that has arrived, before its sender has heard so.
  private void arriveUnheard(TransferOptions options) {
    int before = arrived.size();
    relays.pause(1);
    Disposable put = Numbered.put(client, client, 7, options).subscribe();
    while (arrived.size() == before) {
      relays.pause(1);
      relays.resume(0);
      relays.pause(0);
      relays.resume(1);
    }
    put.dispose();
    relays.resume(0);
  }

  @Test
  void aPutThatArrivedUnheardIsADuplicateHoweverManyComeBetween() {
    worker.receive().map(Numbered::take).subscribe(arrived::add);
    arriveUnheard(KEYED);
    for (int number = 100; number < 120; number++) {
      Numbered.put(client, client, number, TransferOptions.keyed("step-" + number)).block();
    }

    assertThat(Numbered.put(client, client, 7, KEYED).block().duplicate()).isTrue();
    assertThat(arrived).hasSize(21).containsOnlyOnce(7);
  }

  @ParameterizedTest
  @ValueSource(strings = {"shape", "name", "attributes", "bytes"})
  void aKeyForAnotherTensorIsAMismatch(String difference) {
    worker.receive().map(Numbered::take).subscribe(arrived::add);
    Numbered.put(client, client, 7, KEYED).block();
    Tensor other = Numbered.tensor(client, 7, difference.equals("shape") ? 65 : 64, Device.cpu());
    try (Message message =
        switch (difference) {
          case "name" -> Message.of(other.named("hidden"));
          case "attributes" -> Message.of(other).with("layer", "8");
          case "bytes" -> Message.of(other.copyFrom(Numbered.bytes(8, 64)));
          default -> Message.of(other);
        }) {
      assertThat(errorOf(client.put(message, KEYED)))
          .isInstanceOf(MismatchException.class)
          .hasMessageContainingAll("step-7", "'7' uint8[64]");
    }
    assertThat(arrived).containsExactly(7);
  }

  @Test
  @Tag("slow")
  void retriesThatHaveSucceededLeaveRoomForLaterOnes() {
    worker.receive().map(Numbered::take).subscribe(arrived::add);
    for (int step = 0; step < Limits.FAILED_KEYS; step++) {
      TransferOptions keyed = TransferOptions.keyed("retried-" + step);
      arriveUnheard(keyed);
      assertThat(Numbered.put(client, client, 7, keyed).block().duplicate()).isTrue();
    }

    relays.pause(1);
    var last = Numbered.put(client, client, 7, KEYED).toFuture();
    relays.kill(1);

    assertThat(errorOf(last).isSafeToRetry()).isTrue();
  }

  @Test
  void aKeyWhosePutNeverArrivedIsFreeAgain() {
    worker.receive().map(Numbered::take).subscribe(arrived::add);
    relays.pause(1);
    Numbered.put(client, client, 7, KEYED).subscribe().dispose();
    var second = Numbered.put(client, client, 8, KEYED).toFuture();
    relays.resume(1);

    assertThat(second.join().duplicate()).isFalse();
    assertThat(arrived).containsExactly(8);
  }

  @Test
  void noPartOfACallIsSafeToRetryOnceItsWorkerMayHaveIt() {
    worker.serve(in -> in.send(Numbered.range(worker, 2).concatWith(Flux.never())));
    TensorStream call = client.stream(1, "call");
    List<CompletableFuture<?>> parts =
        List.of(
            call.receive().map(Numbered::take).doOnNext(arrived::add).then().toFuture(),
            call.closingAttributes().toFuture(),
            Numbered.put(client, call, 1, KEYED).toFuture(),
            call.send(Numbered.range(client, 1)).then().toFuture());

    relays.kill(1);

    assertThat(arrived).containsExactly(0, 1);
    assertThat(parts)
        .map(RetrySafetyTest::errorOf)
        .allMatch(error -> error instanceof PeerLostException && !error.isSafeToRetry());
  }

  @Test
  void aCallWhoseJoinNeverCameIsNotSafeEither() {
    relays.pause(1);
    var call = client.stream(1, "call").receive().then().toFuture();
    relays.kill(1);

    assertThat(errorOf(call).isSafeToRetry()).isFalse();
  }

  @Test
  void aCallThatWasRefusedOrNeverOpenedIsSafe() {
    worker.serve(_ -> Mono.never(), 1);
    client.stream(1, "first");
    assertThat(errorOf(client.stream(1, "one too many").receive()).isSafeToRetry()).isTrue();

    worker.closeGracefully(Duration.ZERO).block();

    assertThat(errorOf(client.stream(1, "too late").receive()))
        .isInstanceOf(RelayClosedException.class)
        .matches(RelayException::isSafeToRetry);
    assertThat(errorOf(Numbered.put(client, 1)).isSafeToRetry()).isTrue();
    assertThat(client.transport(1, Device.cpu()))
        .isEqualTo(new Transport("none", "rank 1 has closed"));
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 3})
  void aSendIsSafeOnlyIfNoneOfItWasOffered(int taken) {
    worker.receive().take(taken, true).map(Numbered::take).subscribe(arrived::add);
    var send = client.send(Numbered.range(client, 10)).then().toFuture();

    relays.kill(1);

    assertThat(arrived).hasSize(taken);
    assertThat(errorOf(send).isSafeToRetry()).isEqualTo(taken == 0);
    assertThat(client.transport(1, Device.cpu()).name()).isEqualTo("none");
  }

  @Test
  void aReplyThatDoesNotComeIsNoReasonToCallAgain() {
    worker.serve(stream -> Mono.never());
    try (TensorStream call = client.stream(1, "call")) {
      assertThat(errorOf(call.nextTensor(Duration.ofMillis(1))).isSafeToRetry()).isFalse();
      call.cancel("enough");
    }
  }
}
