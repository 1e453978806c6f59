package io.tensorrelay.reactive.model;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Discards;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Runs traffic of every kind over a stepped link whose frames are spoiled on the way.
///
/// A peer that lies can make a transfer fail or carry other bytes. It must not make the engine
/// throw, leave a subscriber without a signal, or keep anything once the link is gone.
@Tag("slow")
@Tag("slow")
class LinkFuzzTest {
  private static final int SEEDS = Integer.getInteger("tensorrelay.seeds", 50);

  @ParameterizedTest
  @EnumSource
  @Timeout(600)
  void spoiledFramesCostAtMostTheLink(SteppedPair.Kind kind) {
    int broken = 0;
    int delivered = 0;
    for (int seed = 0; seed < SEEDS; seed++) {
      try (Logs logs = new Logs()) {
        Run run = new Run(kind, seed);
        run.play();
        logs.assertNothingUnexpected();
        run.check();
        broken += logs.text().contains("broke the protocol") ? 1 : 0;
        delivered += run.delivered;
      } catch (RuntimeException | AssertionError e) {
        throw new AssertionError("seed " + seed + " on " + kind + ": " + e.getMessage(), e);
      }
    }
    assertThat(broken).as("links that the damage broke").isGreaterThan(SEEDS / 4);
    assertThat(delivered).as("transfers before that").isGreaterThan(SEEDS);
  }

  private static final class Run {
    private final SplittableRandom random;
    private final SteppedPair pair;
    private final List<CompletableFuture<?>> operations = new ArrayList<>();
    private final List<Runnable> endings = new ArrayList<>();
    int delivered;

    Run(SteppedPair.Kind kind, long seed) {
      random = new SplittableRandom(seed);
      pair =
          new SteppedPair(
              kind,
              random::nextBoolean,
              builder -> builder.credits(3).maxMessageBytes(1 << 20),
              pipe -> new TappedPipe(pipe, new Spoiler(random, 25)));
    }

    void play() {
      follow(pair.rank(0).receive().doOnNext(Tensor::close));
      follow(fetchAll(pair.rank(1), pair.rank(1).offers()));
      for (int step = 0; step < 600; step++) {
        switch (random.nextInt(12)) {
          case 0 -> act(random.nextInt(2), "stream " + step);
          case 1, 2 -> pair.work(random.nextInt(100));
          default -> pair.turn(random.nextInt(2));
        }
      }
      pair.settle();
      pair.advance(Duration.ofMinutes(1));
      pair.settle();
      pair.lose(0);
      pair.lose(1);
      pair.settle();
    }

    private void act(int rank, String name) {
      Relay relay = pair.rank(rank);
      Relay other = pair.rank(1 - rank);
      switch (random.nextInt(6)) {
        case 0 ->
            follow(
                Mono.using(() -> tensor(relay), tensor -> relay.put(tensor, options()))
                    .doOnNext(_ -> delivered++));
        case 1 ->
            follow(
                Mono.using(() -> tensor(relay), relay::prepare)
                    .flatMap(put ->
                        Mono.when(put.completion(), fetchAll(other, Flux.just(put.offer())))));
        case 2, 3 -> {
          TensorStream out = relay.stream(1 - rank, name, Map.of("key", "value"));
          TensorStream in = other.stream(rank, name);
          follow(
              out.sendMessages(Flux.range(0, 3).map(count -> message(relay, count)), options())
                  .doOnNext(_ -> delivered++));
          follow(
              random.nextBoolean()
                  ? in.messages().doOnNext(Message::close)
                  : fetchAll(other, in.offers()));
          endings.add(random.nextBoolean() ? in::close : () -> out.cancel("enough"));
        }
        default -> {
          if (!endings.isEmpty()) {
            endings.remove(random.nextInt(endings.size())).run();
          }
        }
      }
    }

    private Flux<Completion> fetchAll(Relay relay, Flux<Offer> offers) {
      return offers.flatMap(offer -> {
        if (random.nextInt(8) == 0) {
          relay.reject(offer, "not this one");
          return Mono.empty();
        }
        return Mono.using(
                () ->
                    Message.of(
                        offer.tensors().stream()
                            .map(spec -> relay.allocate(spec.dtype(), spec.shape(), device()))
                            .toList(),
                        Map.of()),
                slots -> relay.get(offer, slots.tensors(), TransferOptions.DEFAULT))
            .onErrorComplete(RelayException.class);
      });
    }

    private Message message(Relay relay, int count) {
      return Message.of(
          Stream.generate(() -> tensor(relay)).limit(count).toList(), Map.of("count", "" + count));
    }

    private Tensor tensor(Relay relay) {
      return relay.allocate(DType.UINT8, Shape.of(random.nextBoolean() ? 200 : 40_000), device());
    }

    /// An ordered put asks for a grant.
    private TransferOptions options() {
      return random.nextBoolean()
          ? TransferOptions.DEFAULT
          : TransferOptions.after(DeviceOrder.stream(0));
    }

    private Device device() {
      return random.nextBoolean() ? Device.cpu() : pair.gpu.device();
    }

    private void follow(Publisher<?> operation) {
      CompletableFuture<?> future =
          Discards.close(operation).then().onErrorComplete(RelayException.class).toFuture();
      operations.add(future);
      if (operations.size() > 2 && random.nextInt(4) == 0) {
        endings.add(() -> future.cancel(false));
      }
    }

    void check() {
      for (CompletableFuture<?> operation : operations) {
        assertThat(operation).isDone();
        if (!operation.isCancelled()) {
          operation.join();
        }
      }
      assertThat(List.of(pair.stats(0), pair.stats(1))).containsOnly(RelayStats.IDLE);
    }
  }
}
