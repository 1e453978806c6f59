package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// A failure on one side is never a success on the other, and leaves nothing running there.
class StreamEndTest {
  @AutoClose final TestRelays relays = TestRelays.pair();
  private final Relay client = relays.rank(0);
  private final Relay worker = relays.rank(1);

  private CompletableFuture<List<Integer>> receiveAll() {
    return Flux.using(() -> worker.stream(0, "s"), TensorStream::receive)
        .map(Numbered::take)
        .collectList()
        .toFuture();
  }

  private static Mono<Completion> put(Relay relay, TensorSink sink, int number) {
    return Numbered.put(relay, sink, number, TransferOptions.DEFAULT);
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 4})
  void aProducerThatClosesWithoutAnEndCancels(int sent) {
    var arrived = receiveAll();
    try (TensorStream stream = client.stream(1, "s")) {
      Flux.range(0, sent).concatMap(number -> put(client, stream, number)).blockLast();
    }

    assertThatThrownBy(arrived::join)
        .hasCauseInstanceOf(PeerCancelledException.class)
        .hasMessageContaining("closed without an end");
  }

  @Test
  void closingBehindAnEndLetsThePutsFinish() {
    relays.pause(0);
    var put = put(client, client.stream(1, "s"), 1).toFuture();
    client.stream(1, "s").end().subscribe();
    client.stream(1, "s").close();
    relays.resume(0);

    assertThat(receiveAll().join()).containsExactly(1);
    assertThat(put.join().bytes()).isEqualTo(64);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void closingFailsAPutWithoutDemandThoughASendEndsTheStreamFirst(boolean takenUp) {
    TensorStream stream = client.stream(1, "s");
    if (takenUp) {
      worker.stream(0, "s");
    }
    Sinks.Empty<Tensor> elements = Sinks.empty();
    stream.send(elements.asMono()).subscribe(null, _ -> {});
    var put = put(client, stream, 1).toFuture();

    relays.pause(0);
    elements.tryEmitEmpty().orThrow();
    stream.close();
    relays.resume(0);

    assertThat(put).isCompletedExceptionally();
    assertThatThrownBy(put::join).hasMessageContaining("closed without an end");
  }

  @Test
  void aHandlerThatCompletesEndsItsStreamNormally() {
    worker.serve(in -> put(worker, in, 5));
    try (TensorStream call = client.stream(1, "s")) {
      assertThat(call.receive().map(Numbered::take).collectList().block()).containsExactly(5);
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aCallerThatHangsUpBeforeAnyAnswerCancelsTheHandlerAndFreesItsPlace(int requests) {
    AtomicInteger running = new AtomicInteger();
    worker.serve(
        in ->
            in.receive()
                .map(Numbered::take)
                .then(Mono.never())
                .doFirst(running::incrementAndGet)
                .doOnCancel(running::decrementAndGet),
        1);
    for (int n = 0; n < 3; n++) {
      TensorStream stream = client.stream(1, "call " + n);
      Disposable call =
          stream
              .receive()
              .mergeWith(stream.send(Numbered.range(client, requests)).then(Mono.empty()))
              .subscribe();
      assertThat(running).hasValue(1);

      call.dispose();
      assertThat(running).hasValue(0);
    }
  }

  @Test
  void aCallerThatHangsUpBeforeTheWorkerHasLookedCancelsTheHandlerToo() {
    AtomicBoolean cancelled = new AtomicBoolean();
    worker.serve(_ -> Mono.never().doOnCancel(() -> cancelled.set(true)));
    relays.pause(1);
    client.stream(1, "s").receive().subscribe().dispose();
    relays.resume(1);

    assertThat(cancelled).isTrue();
  }

  @Test
  void anUploaderThatNeverWantedAnAnswerLeavesTheHandlerToFinish() {
    Sinks.Empty<Void> storing = Sinks.empty();
    worker.serve(in -> in.receive().map(Numbered::take).then(storing.asMono()));
    try (TensorStream upload = client.stream(1, "s")) {
      upload.send(Numbered.range(client, 3)).blockLast();
    }

    assertThat(storing.currentSubscriberCount()).isOne();
    storing.tryEmitEmpty();
  }

  @ParameterizedTest
  @ValueSource(strings = {"cleanup", "cancel"})
  void aGetThatEndsBeforeItsOfferHasComeEndsThePut(String how) {
    relays.pause(1);
    PutOperation put =
        Mono.using(
                () -> Numbered.tensor(client, 1),
                tensor -> client.prepare(1, tensor, "request", TransferOptions.DEFAULT))
            .block();
    try (Tensor slot = Numbered.tensor(worker, 2)) {
      var get = worker.get(put.offer(), slot).toFuture();
      if (how.equals("cleanup")) {
        worker.cleanup("request");
      } else {
        get.cancel(false);
      }
      relays.resume(1);

      assertThat(get).isCompletedExceptionally();
      assertThat(put.completion().toFuture()).isCompletedExceptionally();
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {0, 1})
  void aCancelIsHeardWhenBothSidesOpenTheStreamAtOnce(int quitter) {
    relays.pause(0);
    relays.pause(1);
    var heard = relays.rank(1 - quitter).stream(quitter, "s").receive().then().toFuture();
    relays.rank(quitter).stream(1 - quitter, "s").cancel("no");
    relays.resume(quitter);
    relays.resume(1 - quitter);

    assertThat(heard).isCompletedExceptionally();
    assertThatThrownBy(heard::join).hasMessageEndingWith("cancelled stream 's': no");
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void closingAnOldHandleLeavesTheNextStreamOfItsNameAlone(boolean cleanup) {
    worker.serve(stream -> stream.receive().map(Numbered::take));
    TensorStream first = client.stream(1, "s");
    relays.pause(0);
    if (cleanup) {
      client.cleanup("s");
    } else {
      first.cancel("again");
    }
    try (TensorStream second = client.stream(1, "s")) {
      var sent = put(client, second, 1).toFuture();
      first.close();
      relays.resume(0);

      assertThat(sent).isCompleted();
    }
  }
}
