package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.fill;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// How soon a killed or stopped peer is noticed, and what goes on meanwhile and afterwards.
abstract class FaultSuite extends Suite {
  private static final Setup ALERT = (builder, _) -> builder.peerTimeout(Duration.ofSeconds(2));

  FaultSuite(World world) {
    super(world);
  }

  @Test
  void aKillMidTransferFailsPendingAndQueuedOperationsWithinTwoSeconds() {
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Probe<Completion> flow = r.start(r.stream("flow").send(r.endless(LARGE, 1)));
          Tensor small = r.tensor(SMALL, 2);
          List<Probe<?>> waiting = new ArrayList<>();
          IntStream.range(0, 100).forEach(_ -> waiting.add(r.start(r.relay().put(small))));
          waiting.add(r.start(r.await(r.relay().prepare(small)).completion()));
          waiting.add(r.start(r.relay().receive()));
          flow.next(3);

          r.process().kill(1);
          // The relay's own clock judges: a later notice would make this a timeout.
          Probe<Completion> timed =
              r.start(r.relay().put(small, TransferOptions.within(Duration.ofSeconds(2))));
          waiting.add(timed);
          List<PeerLostException> errors = new ArrayList<>();
          errors.add(flow.errorAfterElements(PeerLostException.class, _ -> {}));
          waiting.forEach(probe -> errors.add(probe.error(PeerLostException.class)));

          assertThat(errors)
              .allSatisfy(error -> {
                assertThat(error).hasMessageContaining("rank 1");
                assertThat(error.peer()).isEqualTo(1);
              });
        },
        r -> r.start(r.stream("flow").receive().doOnNext(Tensor::close)));
  }

  @Test
  void aPauseShorterThanThePeerTimeoutCostsNothing() {
    world.fresh(
        (builder, _) -> builder.peerTimeout(Duration.ofSeconds(3)),
        r -> {
          TensorStream stream = r.stream("kept");
          Tensor tensor = r.tensor(LARGE, 1);
          r.await(stream.put(tensor));
          r.process().pause(1);
          Probe<Completion> held = r.start(stream.put(tensor));
          // Its deadline spans two heartbeats that go unanswered. The callback holds the loop, so
          // no more are counted however long it takes to resume the peer.
          r.failure(
              r.relay()
                  .put(tensor, TransferOptions.within(Duration.ofMillis(1300)))
                  .doOnError(_ -> {
                    held.assertSilent();
                    r.process().resume(1);
                  }),
              RelayTimeoutException.class);
          held.next();
        },
        r ->
            r.start(r.stream("kept").receive())
                .next(2)
                .forEach(tensor -> consume(tensor, LARGE, 1)));
  }

  @Test
  void aStoppedPeerIsLostThenTouchesNoReusedMemoryAndIsLinkedAgain() {
    world.fatal(
        ALERT,
        r -> {
          TensorStream stream = r.stream("cut");
          Tensor source = r.tensor(LARGE, 1);
          Tensor destination = r.blank(LARGE);
          r.await(stream.put(source));
          Offer offer = r.start(stream.offers()).next();
          r.process().pause(1);
          // The relay's own clock judges: a later notice would make these timeouts.
          TransferOptions soon = TransferOptions.within(Duration.ofSeconds(5));
          Probe<Completion> put = r.start(stream.put(source, soon));
          Probe<Completion> get = r.start(r.relay().get(offer, destination, soon));

          assertThat(put.error(PeerLostException.class))
              .hasMessageContainingAll("rank 1", "silent");
          get.error(PeerLostException.class);
          fill(source, 2);
          r.await(destination.released());
          fill(destination, 3);
          r.process().resume(1);

          r.await(r.relay().put(r.tensor(LARGE, 4)).retryWhen(RejoinSuite.UNTIL_BACK));
          assertHolds(destination, 3);
        },
        r -> {
          TensorStream stream = r.stream("cut");
          // No transport can read this without the help of this process.
          Tensor unpooled =
              r.own(Tensor.wrap(Arena.ofAuto().allocate(LARGE), DType.UINT8, Shape.of(LARGE)));
          Probe<Completion> put = r.start(stream.put(fill(unpooled, 5)));
          r.start(stream.receive())
              .errorAfterElements(PeerLostException.class, tensor -> consume(tensor, LARGE, 1));
          put.error(PeerLostException.class);
          consume(r.start(RejoinSuite.receiveOnceBack(r.relay(), 0)).next(), LARGE, 4);
        });
  }

  @Test
  void ofThreeRanksOneIsStoppedAndOneKilledWhileTheOtherLinksCarryOn() {
    Part echo =
        r -> {
          r.serve(in -> in.send(in.receive()), 8);
          r.tell("serving " + r.index());
        };
    world.fatal(
        ALERT,
        r -> {
          r.await("serving 1");
          r.await("serving 2");
          Tensor tensor = r.tensor(LARGE, 1);
          Echo one = new Echo(r, 1, "first");
          Echo two = new Echo(r, 2, "first");
          two.check(tensor);

          r.process().pause(2);
          Probe<Completion> stuck = r.start(two.stream.put(tensor));
          one.check(tensor);
          assertThat(stuck.error(PeerLostException.class).peer()).isEqualTo(2);
          one.check(tensor);
          r.process().resume(2);
          r.await(
              Mono.defer(() -> r.relay().prepare(2, tensor, "", TransferOptions.DEFAULT))
                  .doOnNext(PutOperation::close)
                  .retryWhen(RejoinSuite.UNTIL_BACK));

          two = new Echo(r, 2, "second");
          Probe<Completion> doomed = r.start(one.stream.send(r.endless(1 << 20, 2)));
          doomed.next(3);
          Probe<Completion> crossing = r.start(two.stream.put(tensor));
          r.process().kill(1);
          assertThat(doomed.errorAfterElements(PeerLostException.class, _ -> {}).peer())
              .isEqualTo(1);
          crossing.next();
          consume(two.replies.next(), LARGE, 1);
          two.check(tensor);
        },
        echo,
        echo);
  }

  /// NCCL frees memory some time into an abort, which must not catch the other link in a launch.
  @Test
  void aBusyLinkCarriesOnWhileALostOneIsTornDown() {
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Tensor tensor = r.tensor(1 << 20, 1);
          Probe<Tensor> doomed = r.start(r.relay().receive(1));
          r.await("linked 1");
          r.await("linked 2");
          r.process().kill(1);
          doomed.error(PeerLostException.class);

          long endNs = System.nanoTime() + Duration.ofSeconds(2).toNanos();
          Flux<Tensor> busy =
              Mono.fromSupplier(tensor::retain).repeat(() -> System.nanoTime() < endNs);
          assertThat(r.await(r.own(r.relay().stream(2, "busy")).send(busy).count())).isPositive();
        },
        r -> r.tell("linked 1"),
        r -> {
          r.tell("linked 2");
          Flux<Tensor> busy = r.own(r.relay().stream(0, "busy")).receive();
          consume(r.await(busy.reduce(FaultSuite::closing)), 1 << 20, 1);
        });
  }

  private static Tensor closing(Tensor earlier, Tensor later) {
    earlier.close();
    return later;
  }

  /// A stream to a rank that sends back what it gets.
  private static final class Echo {
    final Rank rank;
    final TensorStream stream;
    final Probe<Tensor> replies;

    Echo(Rank rank, int peer, String name) {
      this.rank = rank;
      this.stream = rank.own(rank.relay().stream(peer, name));
      this.replies = rank.watch(stream.receive(), 50);
    }

    void check(Tensor tensor) {
      rank.await(stream.put(tensor));
      consume(replies.next(), LARGE, 1);
    }
  }
}
