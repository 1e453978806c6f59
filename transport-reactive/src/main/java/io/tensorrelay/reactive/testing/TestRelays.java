package io.tensorrelay.reactive.testing;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.shm.LocalEnd;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.ranks.Edges;
import io.tensorrelay.reactive.ranks.Ranks;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Consumer;
import java.util.function.ObjIntConsumer;
import java.util.stream.IntStream;

/// Connected relays in one JVM, for tests. They run the real engine on host memory, without sockets
/// or threads.
///
/// Work happens on the thread that causes it, so a test sees its effects as soon as a call returns;
/// a callback must therefore not block. Deadlines follow `StepVerifier.withVirtualTime`. Closing
/// asserts that nothing has leaked.
public final class TestRelays implements AutoCloseable {

  private final InlineDriver driver = new InlineDriver();
  private final List<InlineEngine> engines = new ArrayList<>();
  private final List<ReactiveRelay> relays = new ArrayList<>();

  private TestRelays(int worldSize, ObjIntConsumer<RelayBuilder> configure) {
    for (int rank = 0; rank < worldSize; rank++) {
      // The address is never dialled.
      RelayBuilder builder =
          Relay.builder()
              .environment(Map.of())
              .rendezvous("tcp://127.0.0.1:1")
              .rank(rank)
              .worldSize(worldSize);
      configure.accept(builder, rank);
      add(RelaySettings.of(builder));
    }
    long epoch = ThreadLocalRandom.current().nextLong(1L << 53);
    for (int low = 0; low < worldSize; low++) {
      for (int high = low; high < worldSize; high++) {
        link(low, high, epoch);
      }
    }
  }

  /// Ranks 0 and 1 with default settings, each sending to the other.
  public static TestRelays pair() {
    return of(2, (_, _) -> {});
  }

  /// Two ranks with the same settings.
  public static TestRelays pair(Consumer<RelayBuilder> configure) {
    return of(2, (builder, _) -> configure.accept(builder));
  }

  /// A world of this size. `configure` gets each rank's builder and number. Settings about
  /// addresses, transports and devices are ignored.
  public static TestRelays of(int worldSize, ObjIntConsumer<RelayBuilder> configure) {
    if (worldSize < 1) {
      throw new IllegalArgumentException("the world size must be at least 1, not " + worldSize);
    }
    return new TestRelays(worldSize, configure);
  }

  public Relay rank(int rank) {
    return relays.get(rank);
  }

  /// Cuts a rank off, as if its process had died. Operations on both sides fail with
  /// `PeerLostException`.
  public void kill(int rank) {
    for (int other = 0; other < relays.size(); other++) {
      Link link = relays.get(other).neighbours().find(rank);
      if (link != null) {
        relays.get(other).engine().loop().execute(() -> link.lose("it was killed"));
      }
    }
    resume(rank);
  }

  /// Stops a rank, as a long pause would, until [#resume]. There are no heartbeats to notice it.
  public void pause(int rank) {
    driver.pause(relays.get(rank).engine().loop());
  }

  public void resume(int rank) {
    driver.resume(relays.get(rank).engine().loop());
  }

  /// Throws an [AssertionError] if a rank still holds a tensor, a credit, an operation or a stream.
  /// It names each tensor, and where that was made. Work on other threads gets a second to finish.
  public void assertNoLeaks() {
    IntStream.range(0, relays.size()).forEach(this::resume);
    long startNs = System.nanoTime();
    for (int rank = 0; rank < engines.size(); rank++) {
      engines.get(rank).assertIdle(Ranks.label(rank), startNs);
    }
  }

  /// Asserts that nothing has leaked, and closes the relays either way.
  @Override
  public void close() {
    try {
      assertNoLeaks();
    } finally {
      relays.forEach(relay -> relay.closeGracefully(Duration.ZERO).subscribe());
    }
  }

  private void add(RelaySettings settings) {
    engines.add(InlineEngine.start(Ranks.engineOf(settings), driver));
    relays.add(new ReactiveRelay(settings, engines.getLast().engine(), false));
  }

  private void link(int low, int high, long epoch) {
    LocalEnd lowEnd = low == high ? LocalEnd.loopback() : LocalEnd.ofPair();
    if (low != high) {
      link(high, low, epoch, lowEnd.other());
    }
    link(low, high, epoch, lowEnd);
  }

  private void link(int rank, int peer, long epoch, LocalEnd end) {
    ReactiveRelay relay = relays.get(rank);

    RelaySettings.Identity other = relays.get(peer).settings().identity();
    Edges edges = Edges.between(relay.settings().identity(), other);
    if (!edges.any()) {
      relay.neighbours().exclude(peer);
      return;
    }
    Peer far = new Peer(Ranks.peer(peer, other.engineId()), Ranks.role(rank, peer), epoch);
    var _ = relay.neighbours().link(engines.get(rank).connect(far, end), edges, "");
  }
}
