package io.tensorrelay.cli.baseline;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.PutOperation;
import io.tensorrelay.Relay;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/// A rank of bin/check-old-peer, which compiles against both trees. Rank 1 reads the offer JSON of
/// rank 0, and the two then form a group.
final class BaselineRank {
  private static final int[] VALUES = IntStream.range(0, 100_000).toArray();
  private static final Shape SHAPE = Shape.of(VALUES.length);

  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    try (Relay relay =
            Relay.builder()
                .rank(rank)
                .worldSize(2)
                .transport(args[1])
                .rendezvous(args[2])
                .connect()
                .block();
        Group group =
            Group.builder()
                .rank(rank)
                .worldSize(2)
                .backend("host")
                .links(links -> links.transport(args[1]))
                .rendezvous(args[2])
                .hostStore(false)
                .join()
                .block()) {
      if (rank == 0) {
        offer(relay);
      } else {
        fetch(relay);
      }
      reduce(group);
      try (Group split = group.split(0, 0).block()) {
        reduce(split);
      }
    }
  }

  private static void offer(Relay relay) {
    try (Tensor tensor = relay.allocate(DType.INT32, SHAPE).copyFrom(VALUES);
        PutOperation put = relay.prepare(tensor).block()) {
      Message json = new Message(List.of(), Map.of("offer", put.offer().toJson()), 0);
      relay.put(json, TransferOptions.keyed("offer")).then(put.completion()).block();
    }
  }

  private static void fetch(Relay relay) {
    try (Message json = relay.messages().blockFirst();
        Tensor tensor = relay.allocate(DType.INT32, SHAPE)) {
      relay.get(Offer.fromJson(json.attributes().get("offer")), tensor).block();
      check(tensor, VALUES);
    }
  }

  private static void reduce(Group group) {
    try (Tensor tensor = group.allocate(DType.INT32, SHAPE).copyFrom(VALUES)) {
      group.allReduce(tensor, ReduceOp.SUM).block();
      check(tensor, IntStream.of(VALUES).map(value -> 2 * value).toArray());
    }
  }

  private static void check(Tensor tensor, int[] expected) {
    if (!Arrays.equals(tensor.toIntArray(), expected)) {
      throw new AssertionError(tensor + " has wrong values");
    }
  }
}
