package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;

/// Several tensors and their attributes, as a unit.
abstract class MessageSuite extends Suite {
  MessageSuite(World world) {
    super(world);
  }

  private static List<TensorSpec> mixed() {
    return List.of(
        new TensorSpec("hidden", DType.BFLOAT16, Shape.of(3)),
        new TensorSpec("logits", DType.FLOAT32, Shape.of(4, 70_000)),
        new TensorSpec("done", DType.BOOL, Shape.of(1)),
        new TensorSpec("none", DType.INT8, Shape.of(0)),
        new TensorSpec("step", DType.INT64, Shape.scalar()));
  }

  private static List<Tensor> make(Rank r, long seed) {
    return mixed().stream()
        .map(
            spec -> r.tensor(spec.dtype(), spec.shape(), seed + spec.byteSize()).named(spec.name()))
        .toList();
  }

  private static void assertMixed(List<Tensor> tensors, long seed) {
    assertThat(tensors).extracting(Tensor::spec).isEqualTo(mixed());
    for (Tensor tensor : tensors) {
      assertThat(tensor.address() % (tensor.dtype().bits() / 8))
          .as("the misalignment of %s", tensor)
          .isZero();
      assertHolds(tensor, seed + tensor.byteSize());
    }
  }

  @Test
  void aMessageArrivesWithItsNamesAttributesAndSource() {
    Map<String, String> attributes = Map.of("request", "42", "grüße", "");
    world.shared(
        r -> {
          Message message = r.own(r.watch(r.relay().messages(), 1).next());
          assertThat(message.source()).isEqualTo(1);
          assertThat(message.attributes()).isEqualTo(attributes);
          assertMixed(message.tensors(), 1);
        },
        r ->
            assertThat(r.await(r.relay().put(Message.of(make(r, 1), attributes))).bytes())
                .isEqualTo(mixed().stream().mapToLong(TensorSpec::byteSize).sum()));
  }

  @Test
  void aMessageMayHaveMoreTensorsThanThereAreCredits() {
    int count = 40;
    world.withTwoCredits(
        r -> {
          List<Message> messages =
              Stream.generate(() -> Message.of(r.tensors(count, 70_000), Map.of()))
                  .limit(3)
                  .toList();
          assertThat(r.awaitAll(r.stream("layers").sendMessages(Flux.fromIterable(messages))))
              .hasSize(3);
          assertThat(messages).flatMap(Message::tensors).allMatch(Tensor::isClosed);
        },
        r -> {
          Probe<Message> arriving = r.start(r.stream("layers").messages());
          for (Message message : arriving.next(3)) {
            assertThat(message.tensors()).hasSize(count);
            consumeAll(message.tensors(), 70_000);
          }
          arriving.complete();
        });
  }

  @Test
  void aLoneTensorAndBareAttributesAreMessagesToo() {
    world.shared(
        r -> {
          r.await(r.relay().put(r.tensor(SMALL, 1)));
          r.await(r.relay().put(Message.of().with("finish", "stop")));
        },
        r -> {
          Probe<Message> arriving = r.watch(r.relay().messages(), 2);
          assertThat(arriving.next().tensors())
              .singleElement()
              .satisfies(tensor -> consume(tensor, SMALL, 1));
          assertThat(arriving.next())
              .isEqualTo(new Message(List.of(), Map.of("finish", "stop"), 0));
        });
  }

  @Test
  void receiveRefusesAMessageOfSeveralTensorsWithoutLosingDemand() {
    world.shared(
        r -> {
          r.failure(r.relay().put(Message.of(make(r, 1), Map.of())), MismatchException.class);
          r.await(r.relay().put(r.tensor(SMALL, 2)));
        },
        r -> consume(r.watch(r.relay().receive(), 1).next(), SMALL, 2));
  }

  @Test
  void aMessageIsFetchedIntoOneDestinationForEachTensor() {
    world.shared(
        r -> {
          Message message = Message.of(make(r, 1), Map.of("layer", "3"));
          r.failure(r.relay().put(message), MismatchException.class);
          r.await(r.relay().put(message));
        },
        r -> {
          Probe<Offer> offers = r.watch(r.relay().offers(), 2);
          List<Tensor> destinations = make(r, 9);
          r.failure(
              r.relay().get(offers.next(), destinations.subList(0, 2), TransferOptions.DEFAULT),
              MismatchException.class);
          assertMixed(destinations, 9);

          Offer offer = offers.next();
          assertThat(offer.tensors()).isEqualTo(mixed());
          assertThat(offer.attributes()).isEqualTo(Map.of("layer", "3"));
          r.await(r.relay().get(offer, destinations, TransferOptions.DEFAULT));
          assertMixed(destinations, 1);
        });
  }

  @Test
  void narrowTensorsDoNotMisalignTheWideOnesBehindThem() {
    world.shared(
        r ->
            r.await(
                r.relay()
                    .put(
                        Message.of(
                            r.tensor(DType.BFLOAT16, Shape.of(3), 0),
                                r.tensor(DType.FLOAT32, Shape.of(4), 1),
                            r.tensor(DType.BOOL, Shape.of(1), 2),
                                r.tensor(DType.INT64, Shape.of(1), 3)))),
        r -> {
          List<Tensor> tensors = r.own(r.watch(r.relay().messages(), 1).next()).tensors();
          assertThat(tensors).hasSize(4);
          for (int i = 0; i < tensors.size(); i++) {
            assertThat(tensors.get(i).address() % tensors.get(i).dtype().byteSize(1)).isZero();
            Patterns.assertHolds(tensors.get(i), i);
          }
        });
  }
}
