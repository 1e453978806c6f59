package io.tensorrelay.reactive.ranks;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.reactive.support.Jvm;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.reactive.weights.InferenceEngine;
import io.tensorrelay.reactive.weights.WeightPush;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Addresses off loopback, hosts files and port ranges, each in a network namespace of its own.
@Tag("slow")
class IsolatedNetworkTest {
  private static final Duration BRIEF = Duration.ofMillis(500);

  @TempDir Path folder;

  private String run(String scene, String setUp) throws Exception {
    Path hosts = Files.writeString(folder.resolve("hosts"), "127.0.1.1 node-a\n");
    return Jvm.runIsolated(
        setUp,
        List.of("-Djdk.net.hosts.file=" + hosts, "-Dsun.net.inetaddr.negative.ttl=0"),
        IsolatedNetworkTest.class,
        scene);
  }

  @Test
  void everyListenerOffLoopbackNeedsASecretOrATrustedNetwork() throws Exception {
    assertThat(run("listeners", "true")).doesNotContain("ERROR");
  }

  @Test
  void aHostsOwnNameMayResolveToLoopbackOrLate() throws Exception {
    assertThat(run("names", "true")).contains("The store listens only on loopback");
  }

  @Test
  void aDialOfAnEphemeralPortLeavesItFree() throws Exception {
    assertThat(run("ports", "echo 40000 40003 >/proc/sys/net/ipv4/ip_local_port_range"))
        .doesNotContain("ERROR");
  }

  public static void main(String[] args) throws IOException {
    switch (args[0]) {
      case "listeners" -> listeners();
      case "names" -> names();
      default -> ports();
    }
  }

  private static RelayBuilder relay(String store, int rank) {
    return Relay.builder()
        .environment(Map.of())
        .rendezvous("tcp://" + store)
        .rank(rank)
        .worldSize(2)
        .transport("tcp");
  }

  private static GroupBuilder group(String store, int rank) {
    return Group.builder()
        .environment(Map.of())
        .rendezvous("tcp://" + store)
        .rank(rank)
        .worldSize(2)
        .backend("host");
  }

  private static <T> List<T> both(IntFunction<Mono<T>> start) {
    return Flux.range(0, 2).flatMapSequential(start::apply).collectList().block(Meeting.LIMIT);
  }

  private static void assertRefused(Mono<?> start, String why) {
    assertThatThrownBy(() -> start.block(Duration.ofSeconds(10)))
        .isInstanceOf(IllegalArgumentException.class)
        .hasMessageContainingAll("10.0.0.1 is off loopback", why, "TENSOR_RELAY_TRUSTED_NETWORK=1");
  }

  private static void assertLinked(List<Relay> relays) {
    Meeting.deliver(relays.get(0), relays.get(1), 64);
    relays.forEach(Relay::close);
  }

  /// Checks the groups, and those that are made from them.
  private static void assertJoined(List<Group> groups) {
    List<Group> split = both(rank -> groups.get(rank).split(0, -rank));
    List<Group> through =
        both(rank -> Group.builder().through(groups.get(rank)).backend("host").join());
    for (List<Group> each : List.of(split, through, groups)) {
      both(rank -> each.get(rank).barrier());
      both(rank -> each.get(rank).closeGracefully(BRIEF));
    }
  }

  private static void listeners() {
    String store = "10.0.0.1:29500";
    for (int rank = 0; rank < 2; rank++) {
      assertRefused(relay(store, rank).connect(), "TENSOR_RELAY_SECRET");
      assertRefused(group(store, rank).join(), "TENSOR_RELAY_SECRET");
      assertRefused(
          group(store, rank).peers(Peers.PYTORCH).links(links -> links.secret("s")).join(),
          "no secret can protect it: peers PYTORCH");
    }
    assertRefused(relay(store, 0).listenOn("127.0.0.1").connect(), "TENSOR_RELAY_SECRET");
    var address = new InetSocketAddress("10.0.0.1", 29501);
    assertRefused(StoreServer.listen(address), "no authentication");
    assertRefused(
        WeightPush.of(Path.of("model"), InferenceEngine.VLLM)
            .server(URI.create("http://10.0.0.1:8000"))
            .push()
            .then(),
        "the servers know none");
    try (var _ = StoreServer.listen(address, true).block();
        Store given = Store.connect(address, Meeting.LIMIT).block()) {
      assertRefused(
          Relay.builder().store(given).rank(0).worldSize(2).connect(), "TENSOR_RELAY_SECRET");
      assertRefused(
          Group.builder().peers(Peers.VLLM).store(given).rank(0).worldSize(2).join(), "peers VLLM");
    }

    Map<String, String> trusting = Map.of(RelayBuilder.TRUSTED_NETWORK_VARIABLE, "1");
    assertLinked(both(rank -> relay(store, rank).secret("s").connect()));
    assertLinked(both(rank -> relay(store, rank).environment(trusting).connect()));
    assertJoined(both(rank -> group(store, rank).trustedNetwork(true).join()));
    assertJoined(
        both(rank ->
            group(store, rank)
                .links(links -> links.secret("s").listenOn("10.0.0.1:770" + rank))
                .join()));
  }

  private static void names() throws IOException {
    CompletableFuture<Relay> late = relay("node-b:29501", 0).connect().toFuture();
    CompletableFuture<Group> lateGroup = group("node-b:29502", 0).join().toFuture();

    assertThatThrownBy(
            () -> relay("node-a:29500", 0).connectTimeout(BRIEF.multipliedBy(3)).connect().block())
        .hasMessageContainingAll(
            "'node-a' is 127.0.1.1", "only on loopback", "TENSOR_RELAY_SECRET");
    Relay first = relay("node-a:29500", 0).secret("s").waitFor().connect().block();
    // As another host knows it.
    assertLinked(List.of(first, relay("10.0.0.1:29500", 1).secret("s").connect().block()));
    assertJoined(
        both(rank ->
            group(rank == 0 ? "node-a:29500" : "10.0.0.1:29500", rank)
                .trustedNetwork(true)
                .join()));
    try (var _ = relay("127.0.0.1:29500", 0).secret("s").waitFor().connect().block()) {
      assertThatThrownBy(() -> new Socket("10.0.0.1", 29500).close())
          .isInstanceOf(ConnectException.class);
    }

    Files.writeString(Path.of(System.getProperty("jdk.net.hosts.file")), "127.0.0.1 node-b\n");
    Relay second = relay("node-b:29501", 1).connect().block();
    assertLinked(List.of(late.join(), second));
    Group secondGroup = group("node-b:29502", 1).join().block();
    assertJoined(List.of(lateGroup.join(), secondGroup));
    assertThatThrownBy(() -> relay("node-c:29500", 0).connectTimeout(BRIEF).connect().block())
        .isInstanceOf(RelayTimeoutException.class)
        .hasMessageContaining("unknown host 'node-c'");
  }

  private static void ports() throws IOException {
    for (int port : List.of(40_000, 40_002)) {
      var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
      assertThatThrownBy(() -> Store.connect(address, Duration.ofMillis(1500)).block())
          .hasMessageContaining("Connection refused");
      // A dial that the deadline has cut off is closed on another thread. TIME_WAIT outlasts this.
      Pair.await(() -> canBind(address), () -> port + " is taken");
    }
  }

  private static boolean canBind(InetSocketAddress address) {
    try (ServerSocket listener = new ServerSocket()) {
      listener.setReuseAddress(false);
      listener.bind(address);
      return true;
    } catch (IOException e) {
      return false;
    }
  }
}
