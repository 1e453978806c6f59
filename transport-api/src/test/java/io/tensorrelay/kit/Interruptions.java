package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.fill;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.util.List;
import java.util.function.BiConsumer;

/// Scenes that end a transfer while it is moving, by a timeout or by cancelling. Stopping the other
/// process holds the transfer in that state on every transport.
final class Interruptions {
  private static final long ORIGINAL = 1;
  private static final long OVERWRITTEN = 2;

  private Interruptions() {}

  /// Rank 0: `giveUp` starts a put and ends it, and its source is then overwritten at once.
  static void overwriteMovingPut(Rank r, int bytes, BiConsumer<TensorStream, Tensor> giveUp) {
    TensorStream stream = r.stream("overwritten");
    Tensor source = r.tensor(bytes, ORIGINAL);
    r.await(stream.put(source));
    r.process().pause(1);

    giveUp.accept(stream, source);
    fill(source, OVERWRITTEN);

    r.process().resume(1);
    r.await(source.released());
    r.await(stream.put(r.tensor(bytes, ORIGINAL).named("last")));
    r.await(stream.end());
  }

  /// Rank 1: the put that was given up arrives as it was, or not at all.
  static void receiveOnlyOriginals(Rank r) {
    List<Tensor> arrived = r.awaitAll(r.stream("overwritten").receive());

    assertThat(arrived).hasSizeBetween(2, 3);
    assertThat(arrived.getLast().name()).isEqualTo("last");
    arrived.forEach(tensor -> consume(tensor, arrived.getLast().byteSize(), ORIGINAL));
  }

  /// Rank 0. No transport can read the first tensor without this process's help.
  static void offerUnpooledThenPooled(Rank r) {
    TensorStream stream = r.stream("abandoned");
    Tensor unpooled =
        r.own(
            Tensor.wrap(Arena.ofAuto().allocate(Suite.LARGE), DType.UINT8, Shape.of(Suite.LARGE)));

    r.failure(stream.put(fill(unpooled, 1)), PeerCancelledException.class);

    r.await(stream.put(r.tensor(Suite.LARGE, 2)));
  }

  /// Rank 1: `giveUp` starts a get and ends it. The next get into that memory is not disturbed.
  static void abandonGet(Rank r, BiConsumer<Offer, Tensor> giveUp) {
    Probe<Offer> offers = r.start(r.stream("abandoned").offers());
    Tensor destination = r.blank(Suite.LARGE);
    Offer first = offers.next();
    r.process().pause(0);

    giveUp.accept(first, destination);

    r.process().resume(0);
    r.await(r.relay().get(offers.next(), destination));
    r.await(destination.released());
    assertHolds(destination, 2);
  }
}
