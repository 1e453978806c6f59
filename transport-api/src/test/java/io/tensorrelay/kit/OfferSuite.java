package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.publisher.Flux;

/// The receiver picks the memory, through `offers` and `get`.
abstract class OfferSuite extends Suite {
  OfferSuite(World world) {
    super(world);
  }

  @Test
  void anOfferDescribesItsTensorAndNothingMovesUntilTheGet() {
    world.shared(
        r -> {
          Probe<Completion> put =
              r.start(
                  r.stream("kv").put(r.tensor(DType.FLOAT32, Shape.of(16, 16), 1).named("keys")));
          r.await("offered");
          put.assertSilent();
          r.tell("checked");
          assertThat(put.next().bytes()).isEqualTo(1024);
        },
        r -> {
          Offer offer = r.start(r.stream("kv").offers()).next();
          assertThat(offer.spec())
              .isEqualTo(new TensorSpec("keys", DType.FLOAT32, Shape.of(16, 16)));
          assertThat(offer)
              .extracting(
                  Offer::engineId,
                  Offer::source,
                  Offer::destination,
                  Offer::requestId,
                  Offer::device)
              .containsExactly("rank-0", 0, 1, "kv", r.subject().device());
          r.tell("offered");
          r.await("checked");

          Tensor destination = r.tensor(DType.FLOAT32, Shape.of(16, 16), 9);
          Completion completion = r.await(r.relay().get(offer, destination));

          assertThat(completion)
              .extracting(Completion::peer, Completion::bytes)
              .containsExactly(0, 1024L);
          assertThat(completion.transport().name()).isEqualTo(r.subject().expected());
          assertHolds(destination, 1);
        });
  }

  @ParameterizedTest
  @CsvSource({"FLOAT32, 1023", "FLOAT32, 1025", "INT32, 1024"})
  void aMismatchFailsBothSidesBeforeAByteMoves(DType dtype, int elements) {
    String[] descriptions = {"float32[1024]", dtype + "[" + elements + "]"};
    world.shared(
        r -> {
          Tensor tensor = r.tensor(DType.FLOAT32, Shape.of(1024), 1);
          MismatchException error = r.failure(r.relay().put(tensor), MismatchException.class);
          assertThat(error).hasMessageContainingAll(descriptions);
          assertThat(error.isRetryable() || error.mayHaveArrived()).isFalse();

          r.await(r.relay().put(tensor));
        },
        r -> {
          Probe<Offer> offers = r.watch(r.relay().offers(), 2);
          Tensor wrong = r.tensor(dtype, Shape.of(elements), 9);
          assertThat(r.failure(r.relay().get(offers.next(), wrong), MismatchException.class))
              .hasMessageContainingAll(descriptions);
          assertHolds(wrong, 9);

          Tensor right = r.tensor(DType.FLOAT32, Shape.of(1024), 9);
          r.await(r.relay().get(offers.next(), right));
          assertHolds(right, 1);
        });
  }

  @Test
  void offersOfEqualSizeFetchedInAnyOrderAreNeverSwapped() {
    int count = 50;
    int bytes = 100_000;
    world.withTwoCredits(
        r -> {
          TensorStream stream = r.stream("shuffled");
          assertThat(r.awaitAll(Flux.fromIterable(r.tensors(count, bytes)).flatMap(stream::put)))
              .hasSize(count);
        },
        r -> {
          List<Offer> offers = r.start(r.stream("shuffled").offers()).next(count);
          List<Tensor> destinations = Stream.generate(() -> r.blank(bytes)).limit(count).toList();
          List<Integer> order = new ArrayList<>(IntStream.range(0, count).boxed().toList());
          Collections.shuffle(order, new Random(1));

          r.awaitAll(
              Flux.fromIterable(order)
                  .flatMap(i -> r.relay().get(offers.get(i), destinations.get(i))));

          consumeAll(destinations, bytes);
        });
  }

  @Test
  void aRejectionFailsThePutWithItsReason() {
    world.shared(
        r -> {
          RejectedException error =
              r.failure(r.relay().put(r.tensor(LARGE, 1)), RejectedException.class);
          assertThat(error).hasMessageContaining("no free slot");
          assertThat(error.mayHaveArrived()).isFalse();
        },
        r -> {
          Offer offer = r.watch(r.relay().offers(), 1).next();
          r.relay().reject(offer, "no free slot");
          r.relay().reject(offer, "again");
          r.failure(r.relay().get(offer, r.blank(LARGE)), RejectedException.class);
        });
  }

  @Test
  void anOfferIsFetchedOnlyOnce() {
    world.shared(
        r -> r.await(r.relay().put(r.tensor(SMALL, 1))),
        r -> {
          Offer offer = r.watch(r.relay().offers(), 1).next();
          r.await(r.relay().get(offer, r.blank(SMALL)));

          Tensor second = r.tensor(SMALL, 9);
          r.failure(r.relay().get(offer, second), RejectedException.class);
          assertHolds(second, 9);
        });
  }

  @Test
  void rejectedAndIgnoredOffersDoNotUseUpTheCredits() {
    int count = 100;
    world.withTwoCredits(
        r -> {
          TensorStream stream = r.stream("unwanted");
          Tensor tensor = r.tensor(SMALL, 1);
          List<Probe<Completion>> puts =
              Stream.generate(() -> r.start(stream.put(tensor))).limit(count).toList();

          r.await(stream.put(r.tensor(SMALL, 2)));

          for (int i = 0; i < count; i += 2) {
            puts.get(i).error(RejectedException.class);
            puts.get(i + 1).assertSilent();
          }
        },
        r -> {
          Probe<Offer> offers = r.start(r.stream("unwanted").offers());
          for (int i = 0; i < count; i += 2) {
            r.relay().reject(offers.next(), "unwanted");
            offers.next();
          }
          Tensor destination = r.blank(SMALL);
          r.await(r.relay().get(offers.next(), destination));
          assertHolds(destination, 2);
        });
  }

  @Test
  void aRejectedSourceMayBeUnmappedOnceItIsReleased() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("refused");
          try (Arena arena = Arena.ofShared();
              Tensor source =
                  Tensor.wrap(arena.allocate(32 << 20), DType.UINT8, Shape.of(32 << 20))) {
            assertThat(r.failure(stream.put(source), RejectedException.class).mayHaveArrived())
                .isFalse();
            r.await(source.released());
          }
          r.await(stream.put(r.tensor(SMALL, 1)));
        },
        r -> {
          Probe<Offer> offers = r.start(r.stream("refused").offers());
          r.relay().reject(offers.next(), "too large");
          Tensor destination = r.blank(SMALL);
          r.await(r.relay().get(offers.next(), destination));
          Patterns.assertHolds(destination, 1);
        });
  }
}
