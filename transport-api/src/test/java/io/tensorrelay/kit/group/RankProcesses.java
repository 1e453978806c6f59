package io.tensorrelay.kit.group;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.kit.process.Cluster;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Role;
import java.io.Serializable;
import java.time.Duration;
import java.util.Collections;
import java.util.Map;
import java.util.TreeMap;
import reactor.core.publisher.Flux;

/// The processes that play a group's ranks, one test after another.
public final class RankProcesses implements AutoCloseable {
  /// In a rank's process, the groups that outlive a test, by size.
  private static final Map<Integer, Group> SHARED = new TreeMap<>();

  private static final Duration PATIENCE = Duration.ofSeconds(40);

  private final Cluster cluster = new Cluster();
  private final Backing backing;

  /// Sets the back end under test on a builder.
  @FunctionalInterface
  public interface Backing extends Serializable {
    void apply(GroupBuilder builder);
  }

  /// What every rank does.
  @FunctionalInterface
  public interface Script extends Serializable {
    void play(GroupRank groupRank) throws Exception;
  }

  public RankProcesses(Backing backing) {
    this.backing = backing;
  }

  /// Plays on a group that other tests use too, so the script must leave it working.
  public void shared(int size, Script script) {
    cluster.markSharers(size);
    unjoined(
        size,
        groupRank -> {
          groupRank.use(
              SHARED.computeIfAbsent(size, _ -> groupRank.await(groupRank.builder().join())));
          script.play(groupRank);
        });
  }

  /// Plays on a new group.
  public void fresh(int size, Backing more, Script script) {
    unjoined(
        size,
        groupRank -> {
          GroupBuilder builder = groupRank.builder();
          more.apply(builder);
          groupRank.use(groupRank.join(builder));
          groupRank.member().meet();
          script.play(groupRank);
        });
  }

  /// As [#fresh], for a script that ends a process, which would take the shared groups with it.
  public void fatal(int size, Backing more, Script script) {
    closeShared();
    fresh(size, more, script);
  }

  /// Plays a script that joins by itself.
  public void unjoined(int size, Script script) {
    cluster.run(PATIENCE, Collections.nCopies(size, role(backing, Ports.free(), script)));
  }

  private static Role role(Backing backing, int port, Script script) {
    return member -> {
      GroupRank groupRank = new GroupRank(member, backing, port);
      script.play(groupRank);
      groupRank.finish();
    };
  }

  private void closeShared() {
    Role close =
        member -> {
          Flux.fromIterable(SHARED.values())
              .flatMap(group -> group.closeGracefully(PATIENCE))
              .blockLast(PATIENCE);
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
