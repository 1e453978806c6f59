package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.group.Group;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import reactor.core.publisher.Flux;

/// A duration too long to count in nanoseconds is how an application asks for no deadline.
@Timeout(30)
class EndlessTimeoutTest {
  private static final Duration FOREVER = ChronoUnit.FOREVER.getDuration();

  @Test
  void relaysConnectAndTransfer() {
    try (Pair pair =
        Pair.connect(
            builder -> builder.timeout(FOREVER).closeTimeout(FOREVER).peerTimeout(FOREVER))) {
      Meeting.deliver(pair.a(), pair.b(), 64);
    }
  }

  @Test
  void aGroupJoinsMeetsAndCloses() {
    String address = "tcp://127.0.0.1:" + Ports.free();
    List<Group> groups =
        Flux.range(0, 2)
            .flatMap(rank ->
                Group.builder()
                    .environment(Map.of())
                    .backend("host")
                    .rendezvous(address)
                    .rank(rank)
                    .worldSize(2)
                    .timeout(FOREVER)
                    .closeTimeout(FOREVER)
                    .join())
            .collectList()
            .block();
    assertThat(Flux.fromIterable(groups).flatMap(Group::barrier).then().toFuture())
        .succeedsWithin(Meeting.LIMIT);
    groups.forEach(Group::close);
  }

  @Test
  void aStoreWaitsForAKey() {
    byte[] value = {1};
    try (StoreServer server =
            StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0)).block();
        Store store = Store.connect(server.address(), FOREVER).block()) {
      CompletableFuture<byte[]> got = store.get("key", FOREVER).toFuture();
      store.set("key", value).block();
      assertThat(got).succeedsWithin(Meeting.LIMIT).isEqualTo(value);
    }
  }
}
