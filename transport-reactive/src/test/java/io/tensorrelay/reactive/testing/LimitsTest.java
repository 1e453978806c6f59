package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// What happens at each documented limit.
class LimitsTest {
  private final TestRelays relays = TestRelays.pair(builder -> builder.maxMessageBytes(1 << 20));
  private final Relay sender = relays.rank(0);
  private final Relay receiver = relays.rank(1);

  @AfterEach
  void nothingLeaks() {
    relays.close();
  }

  @Test
  void aTensorOverTheReceiversLimitIsRefusedAndOneAtItArrives() {
    Disposable receiving = receiver.receive().subscribe(Numbered::take);
    try (Tensor over = Numbered.tensor(sender, 1, (1 << 20) + 1, Device.cpu());
        Tensor at = Numbered.tensor(sender, 2, 1 << 20, Device.cpu())) {
      StepVerifier.create(sender.put(over))
          .verifyErrorSatisfies(error ->
              assertThat(error)
                  .isInstanceOf(RejectedException.class)
                  .hasMessageContaining("maxMessageBytes"));
      StepVerifier.create(sender.put(at)).expectNextCount(1).verifyComplete();
    }
    receiving.dispose();
  }

  @Test
  void namesAttributesAndMessagesOverTheirLimitsAreRefusedBeforeSending() {
    String tooLong = "é".repeat(Limits.NAME_BYTES / 2 + 1);
    try (Tensor tensor = Numbered.tensor(sender, 1);
        Tensor named = tensor.retain().named(tooLong)) {
      for (Mono<?> put :
          List.of(
              sender.put(named),
              sender.put(tensor, TransferOptions.keyed(tooLong)),
              sender.prepare(1, tensor, tooLong, TransferOptions.DEFAULT),
              sender.put(Message.of(tensor).with("big", "x".repeat(Limits.ATTRIBUTE_BYTES))),
              sender.put(
                  Message.of(Collections.nCopies(Limits.MESSAGE_TENSORS + 1, tensor), Map.of())))) {
        StepVerifier.create(put).verifyError(IllegalArgumentException.class);
      }
    }
    assertThatThrownBy(() -> sender.stream(1, tooLong)).hasMessageContaining("1024 bytes");
    assertThatThrownBy(() -> Shape.of(new long[Shape.MAX_RANK + 1]))
        .hasMessageContaining("255 dimensions");
    assertThatThrownBy(() -> Relay.builder().rank(0).worldSize(1025).check())
        .hasMessageContaining("1024");
  }

  @Test
  void theLargestNamesAttributesAndMessagesArrive() {
    String name = "é".repeat(Limits.NAME_BYTES / 2);
    try (Tensor tensor = Numbered.tensor(sender, 1);
        TensorStream out = sender.stream(1, name)) {
      Message message =
          Message.of(
              Collections.nCopies(Limits.MESSAGE_TENSORS, tensor),
              Map.of("k", "x".repeat(Limits.ATTRIBUTE_BYTES - 9)));

      StepVerifier.create(receiver.stream(0, name).messages().next().doOnNext(Message::close))
          .then(() -> out.put(message, TransferOptions.keyed(name)).subscribe())
          .assertNext(arrived -> assertThat(arrived.attributes()).isEqualTo(message.attributes()))
          .verifyComplete();
    }
  }

  @Test
  void oneStreamTooManyIsRefusedAtOnce() {
    List<TensorStream> open =
        IntStream.range(0, Limits.STREAMS).mapToObj(i -> sender.stream(1, "s" + i)).toList();

    StepVerifier.create(sender.stream(1, "more").receive())
        .verifyErrorSatisfies(LimitsTest::isBusy);
    StepVerifier.create(receiver.stream(0, "more").receive())
        .verifyErrorSatisfies(LimitsTest::isBusy);
    open.forEach(stream -> stream.cancel("done"));
  }

  @Test
  void onePreparedPutTooManyIsRefusedAtOnceAndStreamsGoOn() {
    try (Tensor tensor = Numbered.tensor(sender, 1)) {
      List<PutOperation> open =
          sender.prepare(tensor).repeat(Limits.PREPARED_PUTS - 1).collectList().block();

      StepVerifier.create(sender.prepare(tensor)).verifyErrorSatisfies(LimitsTest::isBusy);
      StepVerifier.create(
              Mono.when(receiver.receive().next().doOnNext(Tensor::close), sender.put(tensor)))
          .verifyComplete();
      open.forEach(PutOperation::close);
    }
  }

  @Test
  void oneQueuedPutTooManyIsRefusedAtOnce() {
    try (Tensor tensor = Numbered.tensor(sender, 1)) {
      List<Disposable> queued =
          IntStream.range(0, Limits.QUEUED_PUTS)
              .mapToObj(_ -> sender.put(tensor).subscribe())
              .toList();

      StepVerifier.create(sender.put(tensor)).verifyErrorSatisfies(LimitsTest::isBusy);
      queued.forEach(Disposable::dispose);
    }
  }

  @Test
  void aStreamHasOnlySoManyUnansweredOffers() {
    List<Offer> offers = new ArrayList<>();
    Disposable receiving = receiver.offers().subscribe(offers::add);
    try (Tensor tensor = Numbered.tensor(sender, 1)) {
      Disposable puts =
          Flux.range(0, 2000).flatMap(_ -> sender.put(tensor).onErrorComplete(), 2000).subscribe();
      assertThat(offers).hasSize(Limits.OFFERS_PER_STREAM);

      receiver.reject(offers.getFirst(), "make room");

      assertThat(offers).hasSize(Limits.OFFERS_PER_STREAM + 1);
      puts.dispose();
    }
    receiving.dispose();
  }

  private static void isBusy(Throwable error) {
    assertThat(error)
        .isInstanceOfSatisfying(
            RejectedException.class, refusal -> assertThat(refusal.isRetryable()).isTrue());
  }
}
