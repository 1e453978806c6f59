package io.tensorrelay.reactive.ranks.store;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.test.StepVerifier;

class StoreTest {
  private static final Duration PATIENT = Duration.ofSeconds(20);
  private static final InetSocketAddress ANY_PORT =
      InetSocketAddress.createUnresolved("127.0.0.1", 0);

  private final StoreServer server = StoreServer.listen(ANY_PORT).block();
  private final Store store = Store.connect(server.address(), PATIENT).block();

  @AfterEach
  void close() {
    store.close();
    server.close();
  }

  private static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }

  @Test
  void storesAppendsCountsAndDeletes() {
    store.setAll(Map.of("é", bytes("1"), "empty", bytes(""))).block();
    store.append("é", bytes("2")).block();
    assertThat(store.add("é", -24).block()).isEqualTo(-12);
    assertThat(store.getAll(List.of("empty", "é"), PATIENT).block())
        .containsExactly(bytes(""), bytes("-12"));
    assertThat(store.checkIn().block()).isOne();
    assertThat(store.keyCount().block()).isEqualTo(3);
    assertThat(store.keys().block()).containsExactlyInAnyOrder("é", "empty");
    assertThat(store.delete("é").block()).isTrue();
    assertThat(store.delete("é").block()).isFalse();
    assertThat(store.check(List.of("empty", "é")).block()).isFalse();
  }

  @Test
  void comparesAndSetsAsPyTorchDoes() {
    assertThat(store.compareAndSet("k", bytes("x"), bytes("a")).block()).isEqualTo(bytes("x"));
    assertThat(store.check(List.of("k")).block()).isFalse();
    assertThat(store.compareAndSet("k", bytes(""), bytes("a")).block()).isEqualTo(bytes("a"));
    assertThat(store.compareAndSet("k", bytes(""), bytes("b")).block()).isEqualTo(bytes("a"));
    assertThat(store.compareAndSet("k", bytes("a"), bytes("b")).block()).isEqualTo(bytes("b"));
  }

  @Test
  void givesEachElementOfAQueueToOneTaker() {
    var taken =
        Flux.range(0, 8)
            .flatMap(_ -> store.take("q", PATIENT))
            .map(value -> (int) value[0])
            .collectList()
            .toFuture();
    Flux.range(0, 10).concatMap(i -> store.push("q", new byte[] {i.byteValue()})).blockLast();
    assertThat(taken.join()).containsExactlyInAnyOrder(0, 1, 2, 3, 4, 5, 6, 7);
    assertThat(store.queueLength("q").block()).isEqualTo(2);
    assertThat(store.poll("q").repeat(2).map(value -> (int) value[0]).collectList().block())
        .containsExactly(8, 9);
  }

  @Test
  void aViewAddsItsPrefixAndOwnsNothing() {
    store.set("other", bytes("")).block();
    try (Store view = store.prefixed("a").prefixed("b")) {
      view.set("k", bytes("v")).block();
      assertThat(view.keys().block()).containsExactly("k");
    }
    assertThat(store.get("a/b/k", PATIENT).block()).isEqualTo(bytes("v"));
  }

  @Test
  void waitsHoldUpNothingAndCanBeCancelled() {
    Disposable abandoned = store.get("never", PATIENT).subscribe();
    var awaited = store.get("late", PATIENT).toFuture();
    assertThat(store.add("n", 1).block()).isOne();
    abandoned.dispose();
    assertThat(awaited).isNotDone();
    store.set("late", bytes("v")).block();
    assertThat(awaited.join()).isEqualTo(bytes("v"));
  }

  @Test
  void aTimeoutNamesTheKeyAndLeavesTheStoreUsable() {
    assertThatThrownBy(() -> store.get("absent", Duration.ofMillis(50)).block())
        .isInstanceOf(RelayTimeoutException.class)
        .hasMessageContaining("key 'absent'");
    assertThat(store.add("n", 2).block()).isEqualTo(2);
  }

  @Test
  void carriesTheLargestValueAndRefusesMore() {
    byte[] largest = new byte[Opcode.MAX_VALUE_BYTES];
    new Random(1).nextBytes(largest);
    String key = "k".repeat(Opcode.MAX_KEY_BYTES - 1);
    store.set(key, largest).then(store.append(key, bytes("!"))).block();
    for (byte[] value : store.getAll(List.of(key, key, key), PATIENT).block()) {
      assertThat(Arrays.mismatch(value, largest)).isEqualTo(largest.length);
    }
    StepVerifier.create(store.set(key + "k", bytes("")))
        .verifyError(IllegalArgumentException.class);
    StepVerifier.create(store.set("k", new byte[largest.length + 1]))
        .verifyError(IllegalArgumentException.class);
  }

  @Test
  void theClientMayStartFirst() {
    server.close();
    server.closed().block();
    var early = Store.connect(server.address(), PATIENT).toFuture();
    assertThatThrownBy(() -> Store.connect(server.address(), Duration.ofMillis(100)).block())
        .isInstanceOf(RelayTimeoutException.class)
        .hasMessageContaining("127.0.0.1:" + server.address().getPort());
    try (StoreServer _ = StoreServer.listen(server.address()).block();
        Store late = early.join()) {
      assertThat(late.keyCount().block()).isZero();
      assertThat(late.localAddress().isLoopbackAddress()).isTrue();
    }
  }

  @Test
  void aSilentListenerIsNoStore() throws IOException {
    try (ServerSocket silent = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      var address = (InetSocketAddress) silent.getLocalSocketAddress();
      StepVerifier.create(Store.connect(address, Duration.ofMillis(200)))
          .verifyError(RelayTimeoutException.class);
    }
  }

  @Test
  void aTakenPortIsRefused() {
    assertThatThrownBy(() -> StoreServer.listen(server.address()).block())
        .isInstanceOf(RejectedException.class)
        .hasMessageContaining("127.0.0.1:" + server.address().getPort());
  }

  @Test
  void aLostServerFailsWaitsAndRequests() {
    StepVerifier.create(store.get("never", PATIENT))
        .then(server::close)
        .verifyErrorMatches(
            error -> error instanceof PeerLostException e && e.peer() == PeerLostException.STORE);
    StepVerifier.create(server.closed().then(store.add("n", 1)))
        .verifyError(PeerLostException.class);
  }

  @Test
  void closingFailsWaitsAndRequests() {
    StepVerifier.create(store.get("never", PATIENT))
        .then(store::close)
        .verifyError(RelayClosedException.class);
    StepVerifier.create(store.add("n", 1)).verifyError(RelayClosedException.class);
  }
}
