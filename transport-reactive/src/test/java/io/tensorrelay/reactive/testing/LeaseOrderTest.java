package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.Arrays;
import org.junit.jupiter.api.AutoClose;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Copies and transfers reach a tensor's bytes in the order of their subscriptions.
class LeaseOrderTest {
  private static final int BYTES = 4 << 20;
  private static final Duration LIMIT = Duration.ofSeconds(20);

  @AutoClose final TestRelays relays = TestRelays.pair();
  private final Relay sender = relays.rank(0);
  private final Relay receiver = relays.rank(1);

  private static MemorySegment bytes(int number) {
    return MemorySegment.ofArray(Numbered.bytes(number, BYTES));
  }

  private Tensor tensor(Relay relay, int number) {
    return Numbered.tensor(relay, number, BYTES, Device.cpu());
  }

  @Test
  void aPutSendsWhatAnEarlierCopyWrites() {
    try (Pair pair = Pair.connect(_ -> {});
        Tensor source = tensor(pair.a(), 0)) {
      for (int number = 1; number <= 20; number++) {
        var arrived = pair.b().nextTensor(LIMIT).map(Numbered::take).toFuture();
        Mono.when(source.copyFromAsync(bytes(number)), pair.a().put(source.named("" + number)))
            .block(LIMIT);
        assertThat(arrived.join()).isEqualTo(number);
      }
    }
  }

  @Test
  void aCopyWaitsForAnEarlierPut() {
    try (Tensor source = tensor(sender, 1)) {
      var both = Mono.when(sender.put(source), source.copyFromAsync(bytes(2))).toFuture();

      assertThat(receiver.nextTensor(LIMIT).map(Numbered::take).block(LIMIT)).isEqualTo(1);
      both.join();
      assertThat(source.toByteArray()).isEqualTo(Numbered.bytes(2, BYTES));
    }
  }

  @Test
  void aGetWaitsForAnEarlierCopyOut() {
    try (Pair pair = Pair.connect(_ -> {});
        Tensor slot = tensor(pair.b(), 0)) {
      for (int number = 1; number <= 20; number++) {
        byte[] out = new byte[BYTES];
        Offer offer = Mono.using(() -> tensor(pair.a(), 0), pair.a()::prepare).block(LIMIT).offer();
        slot.copyFrom(bytes(number));

        Mono.when(slot.copyToAsync(MemorySegment.ofArray(out)), pair.b().get(offer, slot))
            .block(LIMIT);

        assertThat(Arrays.equals(out, Numbered.bytes(number, BYTES))).isTrue();
        assertThat(Arrays.equals(slot.toByteArray(), Numbered.bytes(0, BYTES))).isTrue();
      }
    }
  }

  @Test
  void aBlockingCopyIntoAWaitingPutIsRefusedUntilThatEnds() {
    try (Tensor source = tensor(sender, 1)) {
      Disposable put = sender.put(source).subscribe();

      assertThatThrownBy(() -> source.copyFrom(bytes(2))).hasMessageContaining("released()");
      assertThat(source.toByteArray()).isEqualTo(Numbered.bytes(1, BYTES));

      relays.pause(0);
      put.dispose();
      assertThat(source.copyFrom(bytes(2)).toByteArray()).isEqualTo(Numbered.bytes(2, BYTES));
    }
  }

  @Test
  void aCopyThatIsCancelledWhileItWaitsWritesNothingAndHoldsNothing() {
    try (Tensor source = tensor(sender, 1)) {
      Disposable put = sender.put(source).subscribe();
      source.copyFromAsync(bytes(2)).subscribe().dispose();
      put.dispose();

      source.released().block(LIMIT);
      assertThat(source.toByteArray()).isEqualTo(Numbered.bytes(1, BYTES));
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"cancel", "fail", "close", "cleanup", "another handle"})
  void aSourceOverwrittenRightAfterItsStreamIsEndedIsNotDelivered(String how) {
    var arrived = receiver.stream(0, "s").receive().map(Numbered::take).collectList().toFuture();
    TensorStream stream = sender.stream(1, "s");
    try (Tensor source = tensor(sender, 1)) {
      relays.pause(1);
      var put = stream.put(source).toFuture();
      relays.pause(0);
      switch (how) {
        case "cancel" -> stream.cancel("enough");
        case "fail" -> stream.fail(new IOException("enough"));
        case "close" -> stream.close();
        case "cleanup" -> sender.cleanup("s");
        default -> sender.stream(1, "s").cancel("enough");
      }
      source.copyFrom(bytes(2));
      relays.resume(1);
      relays.resume(0);

      assertThatThrownBy(put::join).hasCauseInstanceOf(RelayClosedException.class);
      assertThatThrownBy(arrived::join).hasCauseInstanceOf(PeerCancelledException.class);
    }
  }

  @Test
  void theHandleOfAFinishedStreamLeavesTheNextOfItsNameAlone() {
    TensorStream old = sender.stream(1, "s");
    old.cancel("over");
    TensorStream next = sender.stream(1, "s");
    var put = Numbered.put(sender, next, 1, TransferOptions.DEFAULT).then(next.end()).toFuture();

    old.cancel("again");
    old.close();

    try (TensorStream in = receiver.stream(0, "s")) {
      assertThat(in.receive().map(Numbered::take).collectList().block(LIMIT)).containsExactly(1);
    }
    put.join();
  }

  @Test
  void oneHandleCanGoUnderTwoNames() {
    var names =
        receiver
            .messages()
            .take(3)
            .concatMapIterable(message -> {
              try (message) {
                return message.tensors().stream().map(Tensor::name).toList();
              }
            })
            .collectList()
            .toFuture();
    try (Tensor x = Numbered.tensor(sender, 1)) {
      Flux.concat(
              sender.put(Message.of(x.named("input_ids"), x.named("labels"))),
              sender.put(x.named("a")),
              sender.put(x.named("b")))
          .blockLast(LIMIT);

      assertThat(x.name()).isEqualTo("b");
      assertThat(x.named("c")).isEqualTo(x);
      x.named("d").close();
      assertThat(x.isClosed()).isTrue();
    }
    assertThat(names.join()).containsExactly("input_ids", "labels", "a", "b");
  }

  @Test
  void putsAndCopiesOfSeveralThreadsNeverWaitForEachOtherInACircle() {
    try (Pair pair = Pair.connect(builder -> builder.timeout(Duration.ofSeconds(10)));
        Tensor shared = pair.a().allocate(DType.UINT8, Shape.of(8))) {
      pair.b().receive().subscribe(Tensor::close);
      MemorySegment bytes = MemorySegment.ofArray(new byte[8]);

      Mono<Void> step =
          Mono.when(shared.copyFromAsync(bytes), pair.a().put(shared))
              .subscribeOn(Schedulers.boundedElastic());
      assertThat(Flux.range(0, 5000).flatMap(n -> step.thenReturn(n), 8).count().block())
          .isEqualTo(5000);
    }
  }

  @Test
  void memoryThatIsReadOrWrittenInPlaceIsHeldForTheCallAndInvalidAfterIt() {
    try (TestRelays pair = TestRelays.pair();
        Tensor tensor = pair.rank(0).allocate(DType.UINT8, Shape.of(1))) {
      tensor.write(memory -> memory.fill((byte) 7));
      MemorySegment escaped =
          tensor.read(memory -> {
            assertThat(memory.toArray(ValueLayout.JAVA_BYTE)).containsExactly(7);
            assertThatThrownBy(() -> tensor.copyFrom(new byte[1])).hasMessageContaining("still");
            return memory;
          });
      assertThat(escaped.scope().isAlive()).isFalse();

      Disposable put = pair.rank(0).put(tensor).subscribe();
      assertThatThrownBy(() -> tensor.write(memory -> memory.fill((byte) 8)))
          .hasMessageContaining("still");
      put.dispose();
    }
  }
}
