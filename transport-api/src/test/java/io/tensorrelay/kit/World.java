package io.tensorrelay.kit;

import io.tensorrelay.Relay;
import io.tensorrelay.kit.process.Cluster;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Role;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import reactor.core.publisher.Flux;

/// Runs a test's parts, one for each rank, and then checks that every relay is idle.
final class World implements AutoCloseable {
  private static final Duration PATIENCE = Duration.ofSeconds(20);

  /// In a rank's process, the relays that outlive a test. Connecting over NCCL takes a second.
  private static final Map<String, Relay> SHARED = new HashMap<>();

  private final Cluster cluster = new Cluster();
  private final Subject subject;

  World(Subject subject) {
    this.subject = subject;
  }

  Subject subject() {
    return subject;
  }

  /// Plays on relays that other tests use too, with the default settings and an open topology. The
  /// parts must leave no demand on a default stream.
  void shared(Part... parts) {
    share("default", Setup.DEFAULTS, parts);
  }

  /// As [#shared], with two credits.
  void withTwoCredits(Part... parts) {
    share("two credits", (builder, _) -> builder.credits(2), parts);
  }

  /// Plays on new relays.
  void fresh(Setup setup, Part... parts) {
    run(PATIENCE, rank -> rank.connect(rank.builder(setup)), parts);
  }

  void fresh(Part... parts) {
    fresh(Setup.DEFAULTS, parts);
  }

  /// As [#fresh], for a test that takes minutes.
  void slow(Part... parts) {
    Duration patience = Duration.ofMinutes(4);
    run(patience, rank -> rank.connect(rank.builder()), parts);
  }

  /// As [#fresh], for a test that kills a rank, which would take the shared relays with it.
  void fatal(Setup setup, Part... parts) {
    closeShared();
    fresh(setup, parts);
  }

  /// Plays parts that connect by themselves.
  void unconnected(Part... parts) {
    run(PATIENCE, _ -> {}, parts);
  }

  /// As [#unconnected], for a test that ends a process.
  void fatalUnconnected(Part... parts) {
    closeShared();
    unconnected(parts);
  }

  private void share(String settings, Setup setup, Part... parts) {
    String key = settings + " for " + parts.length;
    cluster.markSharers(parts.length);
    run(
        PATIENCE,
        rank ->
            rank.use(SHARED.computeIfAbsent(key, _ -> rank.await(rank.builder(setup).connect()))),
        parts);
  }

  private void run(Duration patience, Part prelude, Part... parts) {
    int port = Ports.free();
    cluster.run(
        patience, Arrays.stream(parts).map(part -> roleOf(subject, port, prelude, part)).toList());
  }

  private static Role roleOf(Subject subject, int port, Part prelude, Part part) {
    return member -> {
      Rank rank = new Rank(member, subject, port);
      prelude.play(rank);
      member.meet();
      part.play(rank);
      rank.finish();
    };
  }

  private void closeShared() {
    Role close =
        member -> {
          Flux.fromIterable(SHARED.values())
              .flatMap(relay -> relay.closeGracefully(member.patience()))
              .blockLast(member.patience());
          SHARED.clear();
        };
    cluster.releaseSharers(PATIENCE, close);
  }

  @Override
  public void close() {
    try (cluster) {
      closeShared();
    }
  }
}
