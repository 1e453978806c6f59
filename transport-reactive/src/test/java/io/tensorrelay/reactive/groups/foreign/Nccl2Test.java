package io.tensorrelay.reactive.groups.foreign;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.model.ModelCollectives;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.Callable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Ranks 0 and 2 are ours. Rank 1 stands in for PyTorch's `nccl2`, with bare communicators and the
/// keys that its source has. Ranks 1 and 2 then make a `new_group`.
class Nccl2Test {
  private static final Duration LIMIT = Duration.ofSeconds(20);

  private final int port = Ports.free();

  private static GroupBuilder model(Peers peers, int rank, int size) {
    GroupBuilder builder = Group.builder().timeout(LIMIT);
    ModelCollectives.use(builder);
    return builder.peers(peers).rank(rank).worldSize(size);
  }

  @ParameterizedTest
  @EnumSource(names = {"PYTORCH", "PYTORCH_EAGER"})
  void ourRanksMeetOneOfNccl2(Peers peers) {
    boolean bound = peers == Peers.PYTORCH_EAGER;
    Flux<Callable<Integer>> ranks =
        Flux.just(() -> ours(peers, 0), () -> theirs(bound), () -> ours(peers, 2));

    assertThat(
            ranks
                .flatMapSequential(
                    rank -> Mono.fromCallable(rank).subscribeOn(Schedulers.boundedElastic()))
                .collectList()
                .block(LIMIT))
        .containsExactly(42, 42, 42);
  }

  private int ours(Peers peers, int rank) {
    try (Group world =
            model(peers, rank, 3)
                .environment(Map.of("TORCH_DIST_USE_NCCL2", "1"))
                .rendezvous("tcp://127.0.0.1:" + port)
                .join()
                .block();
        Group pair = world.subgroup(1, 2).block()) {
      return passOn(world, pair);
    }
  }

  private int theirs(boolean bound) {
    InetSocketAddress address = new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
    try (Store store = Store.connect(address, LIMIT).block()) {
      store.checkIn().block();
      byte[] id = store.get("default_pg/0//cuda//0/nccl_storekey_0", LIMIT).block();
      try (Group world = model(Peers.NCCL, 1, 3).uniqueId(id).join().block();
          Group pair = bound ? world.split(1, 0).block() : meetAgain(store)) {
        return passOn(world, pair);
      }
    }
  }

  private static Group meetAgain(Store store) {
    GroupBuilder builder = model(Peers.NCCL, 0, 2);
    byte[] id = builder.newUniqueId("").block();
    store.set("default_pg/0//1//cuda//1/nccl_storekey_0", id).block();
    return builder.uniqueId(id).join().block();
  }

  /// From rank 0 to rank 1 by a lone send, and on to rank 2 in their group.
  private static int passOn(Group world, Group pair) {
    try (Tensor value = world.allocate(DType.INT32, Shape.of(1))) {
      value.copyFrom(new int[] {world.rank() == 0 ? 42 : 0});
      if (world.rank() < 2) {
        (world.rank() == 0 ? world.send(value, 1) : world.receive(value, 0)).block();
      }
      if (pair != null) {
        pair.broadcast(value, 0).block();
      }
      world.barrier().block();
      return value.toIntArray()[0];
    }
  }
}
