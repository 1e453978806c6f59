package io.tensorrelay.reactive.support;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.RelayStats;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.ObjIntConsumer;
import java.util.function.Supplier;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Two relays in this JVM, each with its own thread, connected as two processes would be.
public record Pair(Relay a, Relay b) implements AutoCloseable {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  public static Pair connect(Consumer<RelayBuilder> configure) {
    List<Relay> relays = world(2, (builder, _) -> configure.accept(builder));
    return new Pair(relays.get(0), relays.get(1));
  }

  /// Connects a world through a store that is closed afterwards.
  public static List<Relay> world(int size, ObjIntConsumer<RelayBuilder> configure) {
    try (StoreServer server =
        StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
            .block(LIMIT)) {
      return Flux.range(0, size)
          .flatMapSequential(rank -> {
            RelayBuilder builder = builder(server, rank, size);
            configure.accept(builder, rank);
            return builder.connect();
          })
          .collectList()
          .block(LIMIT);
    }
  }

  public static RelayBuilder builder(StoreServer server, int rank, int size) {
    return Relay.builder()
        .environment(Map.of())
        .rendezvous("tcp://127.0.0.1:" + server.address().getPort())
        .hostStore(false)
        .rank(rank)
        .worldSize(size);
  }

  /// Waits until a condition holds, and fails with `state` if it never does.
  public static void await(BooleanSupplier condition, Supplier<?> state) {
    long startNs = System.nanoTime();
    while (!condition.getAsBoolean()) {
      if (System.nanoTime() - startNs > LIMIT.toNanos()) {
        throw new AssertionError("still " + state.get());
      }
      LockSupport.parkNanos(200_000);
    }
  }

  public static RelayStats stats(Relay relay) {
    return relay.stats().block(LIMIT);
  }

  public static void awaitIdle(Relay... relays) {
    for (Relay relay : relays) {
      await(() -> stats(relay).equals(RelayStats.IDLE), () -> relay + " holds " + stats(relay));
    }
  }

  @Override
  public void close() {
    Mono.when(a.closeGracefully(Duration.ZERO), b.closeGracefully(Duration.ZERO)).block(LIMIT);
  }
}
