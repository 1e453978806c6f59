package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static io.tensorrelay.kit.Patterns.fill;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// `put`, `send` and `receive` on the default stream.
abstract class TransferSuite extends Suite {
  TransferSuite(World world) {
    super(world);
  }

  @Test
  void aPutArrivesWithItsDescriptionAndSaysHowItWent() {
    world.shared(
        r -> {
          Tensor tensor = r.tensor(DType.BFLOAT16, Shape.of(8, 64), 1).named("hidden");
          Completion completion = r.await(r.relay().put(tensor));

          assertThat(completion)
              .isEqualTo(new Completion(1, 1024, r.relay().transport(1, tensor.device()), false));
          assertThat(completion.transport().name()).isEqualTo(r.subject().expected());
          assertThat(completion.transport().reason()).isNotBlank();
          assertHolds(tensor, 1);
        },
        r -> {
          Tensor tensor = r.watch(r.relay().receive(), 1).next();

          assertThat(tensor.spec())
              .isEqualTo(new TensorSpec("hidden", DType.BFLOAT16, Shape.of(8, 64)));
          assertThat(tensor.device()).isEqualTo(r.subject().device());
          consume(tensor, 1024, 1);
        });
  }

  @Test
  void aPutSendsOnceForEachSubscriptionAndNotWithoutOne() {
    world.shared(
        r -> {
          var _ = r.relay().put(r.tensor(SMALL, 9));
          Mono<Completion> put = r.relay().put(r.tensor(SMALL, 1));
          r.await(put);
          r.await(put);
          r.await(r.relay().put(r.tensor(SMALL, 2)));
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), 3);
          for (long seed : new long[] {1, 1, 2}) {
            consume(arriving.next(), SMALL, seed);
          }
        });
  }

  @Test
  void aPutKeepsTheMemoryOfATensorThatIsClosedAfterSubscription() {
    world.shared(
        r -> {
          Tensor tensor = r.tensor(SMALL, 1);
          Probe<Completion> put = r.start(r.relay().put(tensor));
          tensor.close();
          r.tensor(SMALL, 2);
          r.tell("closed");
          put.next();

          assertThat(r.failure(r.relay().put(tensor), IllegalStateException.class))
              .hasMessageContaining("closed");
        },
        r -> {
          r.await("closed");
          consume(r.watch(r.relay().receive(), 1).next(), SMALL, 1);
        });
  }

  @Test
  void aSourceMayBeOverwrittenAsSoonAsItsPutCompletes() {
    int rounds = 8;
    int bytes = 2 << 20;
    world.shared(
        r -> {
          Tensor tensor = r.blank(bytes);
          for (int seed = 0; seed < rounds; seed++) {
            r.await(r.relay().put(fill(tensor, seed)));
          }
          r.tell("sent");
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), rounds);
          r.await("sent");
          consumeAll(arriving.next(rounds), bytes);
        });
  }

  @Test
  void sendKeepsTheOrderOfMixedSizesAndClosesEachElement() {
    int count = 200;
    world.shared(
        r -> {
          List<Tensor> tensors =
              IntStream.range(0, count).mapToObj(i -> r.tensor(mixedSize(i), i)).toList();

          assertThat(r.awaitAll(r.relay().send(Flux.fromIterable(tensors)).map(Completion::bytes)))
              .isEqualTo(tensors.stream().map(Tensor::byteSize).toList());
          assertThat(tensors).allMatch(Tensor::isClosed);
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), count);
          for (int i = 0; i < count; i++) {
            consume(arriving.next(), mixedSize(i), i);
          }
        });
  }

  private static int mixedSize(int index) {
    return index % 10 == 0 ? 1 << 20 : index % 7 * 700;
  }

  @Test
  void bothRanksSendFirstWithOneCredit() {
    Part part =
        r -> {
          Probe<Completion> sent =
              r.start(
                  r.relay().send(Flux.just(r.tensor(LARGE, r.index()), r.tensor(4, r.index()))));
          r.meet();
          Probe<Tensor> arriving = r.watch(r.relay().receive(), 2);

          consume(arriving.next(), LARGE, r.peer());
          consume(arriving.next(), 4, r.peer());
          sent.next(2);
          sent.complete();
        };
    world.fresh((builder, _) -> builder.credits(1), part, part);
  }

  @Test
  void manyTensorsCrossInBothDirections() {
    int count = 100;
    int bytes = 100_000;
    Part part =
        r -> {
          List<Tensor> tensors = r.tensors(count, bytes);
          r.meet();
          Probe<Tensor> arriving = r.watch(r.relay().receive(), count);

          assertThat(r.awaitAll(r.relay().send(Flux.fromIterable(tensors)))).hasSize(count);
          consumeAll(arriving.next(count), bytes);
        };
    world.shared(part, part);
  }

  @Test
  void aStreamHasOneSubscriberAtATime() {
    world.shared(
        r -> {
          r.await("refused");
          r.await(r.relay().put(r.tensor(SMALL, 1)));
        },
        r -> {
          Probe<Tensor> first = r.watch(r.relay().receive(), 1);
          r.watch(r.relay().receive(), 0).error(IllegalStateException.class);
          r.tell("refused");
          consume(first.next(), SMALL, 1);
        });
  }

  @Test
  void signalsComeOnANonBlockingThreadOrOnTheChosenScheduler() {
    world.fresh(
        (builder, rank) -> {
          if (rank == 1) {
            builder.callbacksOn(Schedulers.boundedElastic());
          }
        },
        r -> {
          Probe<Boolean> put =
              r.start(
                  r.relay().put(r.tensor(SMALL, 1)).map(_ -> Schedulers.isInNonBlockingThread()));
          r.tell("subscribed");
          assertThat(put.next()).isTrue();
        },
        r -> {
          r.await("subscribed");
          Probe<String> threads =
              r.watch(
                  r.relay()
                      .receive()
                      .map(tensor -> {
                        consume(tensor, SMALL, 1);
                        return Thread.currentThread().getName();
                      }),
                  1);
          assertThat(threads.next()).startsWith("boundedElastic");
        });
  }

  @Test
  @Tag("slow")
  void aRingOfThreeSendsFirstPastEveryBufferWithOneCredit() {
    int bytes = 256 << 20;
    Part part =
        r -> {
          Probe<Completion> sent =
              r.start(
                  r.relay()
                      .to((r.index() + 1) % 3)
                      .send(Flux.just(r.tensor(bytes, r.index()), r.tensor(4, r.index()))));
          r.meet();
          Probe<Tensor> arriving = r.watch(r.relay().receive(), 2);

          consume(arriving.next(), bytes, (r.index() + 2) % 3);
          consume(arriving.next(), 4, (r.index() + 2) % 3);
          sent.next(2);
        };
    world.fresh((builder, _) -> builder.credits(1), part, part, part);
  }
}
