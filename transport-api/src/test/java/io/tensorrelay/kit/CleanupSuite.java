package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

/// `cleanup` ends everything of one request, and nothing else.
abstract class CleanupSuite extends Suite {
  CleanupSuite(World world) {
    super(world);
  }

  @Test
  void endsTheRequestsStreamsWithEveryPeerAndFreesItsId() {
    Part peer =
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().stream(0, "request").receive(), 1);
          Probe<Tensor> other = r.start(r.own(r.relay().stream(0, "other")).receive());
          consume(arriving.next(), SMALL, 1);
          arriving.error(PeerCancelledException.class);

          consume(other.next(), SMALL, 2);
          consume(r.start(r.own(r.relay().stream(0, "request")).receive()).next(), SMALL, 3);
        };
    world.shared(
        r -> {
          List<Probe<?>> ended = new ArrayList<>();
          for (int rank : List.of(1, 2)) {
            r.own(r.relay().stream(rank, "other"));
            TensorStream stream = r.relay().stream(rank, "request");
            r.await(stream.put(r.tensor(SMALL, 1)));
            ended.add(r.start(stream.put(r.tensor(SMALL, 9))));
            ended.add(r.start(stream.receive()));
          }

          r.relay().cleanup("unknown");
          r.relay().cleanup("request");

          ended.forEach(probe ->
              assertThat(probe.error(RelayClosedException.class)).hasMessageContaining("request"));
          for (int rank : List.of(1, 2)) {
            r.await(r.relay().stream(rank, "other").put(r.tensor(SMALL, 2)));
            r.await(r.own(r.relay().stream(rank, "request")).put(r.tensor(SMALL, 3)));
          }
        },
        peer,
        peer);
  }

  @Test
  void endsTheRequestsPreparedPuts() {
    world.shared(
        r -> {
          PutOperation doomed =
              r.await(r.relay().prepare(1, r.tensor(SMALL, 1), "doomed", TransferOptions.DEFAULT));
          PutOperation kept =
              r.await(r.relay().prepare(1, r.tensor(SMALL, 2), "kept", TransferOptions.DEFAULT));

          r.relay().cleanup("doomed");

          r.failure(doomed.completion(), RelayClosedException.class);
          r.tell("doomed", doomed.offer());
          r.tell("kept", kept.offer());
          r.await(kept.completion());
        },
        r -> {
          Tensor destination = r.blank(SMALL);
          r.failure(r.relay().get(r.awaitOffer("doomed"), destination), RejectedException.class);
          r.await(r.relay().get(r.awaitOffer("kept"), destination));
          assertHolds(destination, 2);
        });
  }

  @Test
  void endsTheRequestsPendingGets() {
    world.shared(
        r -> {
          Tensor unpooled =
              r.own(Tensor.wrap(Arena.ofAuto().allocate(LARGE), DType.UINT8, Shape.of(LARGE)));
          PutOperation put =
              r.await(r.relay().prepare(1, unpooled, "request", TransferOptions.DEFAULT));
          r.tell("offer", put.offer());
          r.failure(put.completion(), PeerCancelledException.class);
        },
        r -> {
          Offer offer = r.awaitOffer("offer");
          Tensor destination = r.blank(LARGE);
          r.process().pause(0);
          Probe<Completion> get = r.start(r.relay().get(offer, destination));

          r.relay().cleanup("request");

          get.error(RelayClosedException.class);
          r.process().resume(0);
          r.await(destination.released());
        });
  }
}
