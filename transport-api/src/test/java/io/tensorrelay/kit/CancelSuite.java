package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.fill;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

/// Cancelling works in every state and on both sides, and costs only that transfer.
abstract class CancelSuite extends Suite {
  CancelSuite(World world) {
    super(world);
  }

  @Test
  void aPutCancelledWhileQueuedNeverArrives() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("queued");
          Tensor unwanted = r.tensor(SMALL, 9);
          Probe<Completion> cancelled = r.start(stream.put(unwanted));
          Probe<Completion> next = r.start(stream.put(r.tensor(SMALL, 1)));
          r.awaitStats(stats -> assertThat(stats.outgoing()).isEqualTo(2));

          cancelled.cancel();
          r.await(unwanted.released());

          r.tell("cancelled");
          next.next();
          cancelled.assertSilent();
        },
        r -> {
          TensorStream stream = r.stream("queued");
          r.await("cancelled");
          consume(r.start(stream.receive()).next(), SMALL, 1);
        });
  }

  @Test
  void aPutCancelledWhileOfferedIsWithdrawn() {
    world.shared(
        r -> {
          Tensor source = r.tensor(SMALL, 1);
          Probe<Completion> put = r.start(r.stream("offered").put(source));
          r.await("offered");

          put.cancel();
          fill(source, 2);

          r.tell("cancelled");
          r.await(source.released());
        },
        r -> {
          Offer offer = r.start(r.stream("offered").offers()).next();
          r.tell("offered");
          r.await("cancelled");
          r.awaitStats(stats -> assertThat(stats.incoming()).isZero());

          Tensor destination = r.tensor(SMALL, 9);
          r.failure(r.relay().get(offer, destination), RejectedException.class);
          assertHolds(destination, 9);
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {SMALL, LARGE})
  void aSourceOverwrittenAfterItsMovingPutWasCancelledIsNeverDelivered(int bytes) {
    world.shared(
        r ->
            Interruptions.overwriteMovingPut(
                r,
                bytes,
                (stream, source) -> {
                  Probe<Completion> put = r.start(stream.put(source));
                  r.awaitStats(stats -> assertThat(stats.creditsInUse()).isEqualTo(1));
                  put.cancel();
                }),
        Interruptions::receiveOnlyOriginals);
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void cancellingAtAnyMomentAndOverwritingNeverDeliversChangedBytes(boolean pooled) {
    int bytes = 6 << 20;
    world.shared(
        r -> {
          TensorStream stream = r.stream("raced");
          Tensor source =
              pooled
                  ? r.blank(bytes)
                  : r.own(
                      Tensor.wrap(Arena.ofAuto().allocate(bytes), DType.UINT8, Shape.of(bytes)));
          // Every transport reads the last bytes last.
          Tensor tail = r.own(source.slice(bytes - 64, bytes));
          byte[] original = fill(source, 1).toByteArray();
          for (int looks = 0; looks < 400; looks += 1 + looks / 6) {
            Probe<Completion> put = r.start(stream.put(source));
            for (int i = 0; i < looks; i++) {
              r.stats();
            }
            put.cancel();
            fill(tail, 2);
            r.await(source.released());
            tail.copyFrom(Arrays.copyOfRange(original, bytes - 64, bytes));
          }
          r.await(stream.put(source.named("last")));
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.stream("raced").receive());
          Tensor tensor;
          do {
            tensor = arriving.next();
            consume(tensor, bytes, 1);
          } while (!tensor.name().equals("last"));
        });
  }

  @Test
  void aGetCancelledWhileMovingFailsThePutAndFreesItsDestination() {
    world.shared(
        Interruptions::offerUnpooledThenPooled,
        r ->
            Interruptions.abandonGet(
                r,
                (offer, destination) -> {
                  Probe<Completion> get = r.start(r.relay().get(offer, destination));
                  r.stats();
                  get.cancel();
                }));
  }

  @Test
  void cancellingSendStopsItsPublisherAndClosesItsElements() {
    world.shared(
        r -> {
          List<Tensor> emitted = new CopyOnWriteArrayList<>();
          AtomicBoolean stopped = new AtomicBoolean();
          Probe<Completion> sent =
              r.start(
                  r.stream("stopped")
                      .send(
                          r.endless(SMALL, 1)
                              .doOnNext(emitted::add)
                              .doOnCancel(() -> stopped.set(true))));
          sent.next(3);

          sent.cancel();

          r.awaitNoTraffic();
          assertThat(stopped).isTrue();
          assertThat(emitted).allMatch(Tensor::isClosed);
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.stream("stopped").receive(), 3);
          arriving.next(3).forEach(tensor -> consume(tensor, SMALL, 1));
          assertThat(arriving.error(PeerCancelledException.class).isFailure()).isFalse();
        });
  }

  @Test
  void aReceiverThatCancelsAmidLargeTransfersLeaksNothing() {
    int bytes = 4 << 20;
    world.shared(
        r -> {
          r.start(r.stream("flood").send(r.endless(bytes, 1)))
              .errorAfterElements(PeerCancelledException.class, _ -> {});
          r.await(r.relay().put(r.tensor(bytes, 2)));
        },
        r -> {
          consume(r.await(r.stream("flood").receive().limitRate(8).next()), bytes, 1);
          consume(r.watch(r.relay().receive(), 1).next(), bytes, 2);
        });
  }

  @Test
  void theDefaultStreamKeepsWhatHasArrivedForItsNextSubscriber() {
    int count = 30;
    world.fresh(
        r ->
            assertThat(
                    r.awaitAll(Flux.fromIterable(r.tensors(count, SMALL)).flatMap(r.relay()::put)))
                .hasSize(count),
        r -> {
          for (int seed = 0; seed < count; seed++) {
            // This asks for everything, and cancels at the first element.
            consume(r.await(r.relay().receive().next()), SMALL, seed);
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"cancel", "fail", "close", "cleanup"})
  void aSourceOverwrittenStraightAfterItsStreamWasEndedIsNeverDelivered(String how) {
    int rounds = 20;
    world.shared(
        r -> {
          for (int round = 0; round < rounds; round++) {
            TensorStream stream = r.stream("torn-" + round);
            Tensor source = r.tensor(1 << 20, 1);
            r.await(stream.put(source));
            r.start(stream.put(source).onErrorComplete());
            switch (how) {
              case "cancel" -> stream.cancel("enough");
              case "fail" -> stream.fail(new IllegalStateException("enough"));
              case "close" -> stream.close();
              default -> r.relay().cleanup(stream.name());
            }
            fill(source, 2);
          }
        },
        r -> {
          for (int round = 0; round < rounds; round++) {
            r.start(r.stream("torn-" + round).receive())
                .errorAfterElements(
                    PeerCancelledException.class, tensor -> consume(tensor, 1 << 20, 1));
          }
        });
  }
}
