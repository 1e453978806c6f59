package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.benchmarks.floors.Floor;
import io.tensorrelay.benchmarks.groups.GroupSubject;
import io.tensorrelay.benchmarks.groups.SignalSubject;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Sizes;
import io.tensorrelay.benchmarks.peers.CollectivePeer;
import io.tensorrelay.benchmarks.peers.Peer;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/// The table's rows for collectives and symmetric memory.
final class GroupRows {
  static final String ONE = "gpu group of 1";
  static final String TWO = "gpu group of 2";
  static final String SYMMETRIC = "gpu symmetric";
  static final String HOST = "host group of 2";
  static final String UNCHECKED = "unchecked";

  /// A checked root cannot start a broadcast while the last is arriving, and this peer does not
  /// either.
  static final String IN_STEP = "the same, in step";

  private GroupRows() {}

  static List<Row> all(Settings settings) {
    Contender floor = new Floor(Floor.NCCL_COLLECTIVE, null, settings.ncclLibrary());
    List<Row> rows = new ArrayList<>();
    for (Case kind : Stream.of(Case.values()).filter(Case::isCollective).toList()) {
      Plan small = plan(settings, kind, 4 * Rows.KIB);
      rows.add(
          row(
              settings,
              ONE,
              new Entry(Entry.OURS, ours(settings, "nccl", 1, true), small),
              new Entry(Entry.FLOOR, floor, small)));
    }
    for (Plan plan :
        List.of(
            plan(settings, Case.ALL_REDUCE, 4 * Rows.KIB),
            plan(settings, Case.ALL_REDUCE, 16 * Rows.MIB),
            plan(settings, Case.BROADCAST, 16 * Rows.MIB))) {
      rows.add(pair(settings, TWO, "nccl", Peer.Kind.NCCL, plan));
      rows.add(pair(settings, HOST, "host", Peer.Kind.GLOO, plan));
    }
    Contender signals = new SignalSubject("cuda-ipc", settings.idle());
    Contender bare = new Floor(Floor.SIGNAL, null, "");
    for (Plan plan :
        List.of(
            plan(settings, Case.ROUND_TRIP, Integer.BYTES),
            plan(settings, Case.SIGNAL, Rows.MIB))) {
      rows.add(
          row(
              settings,
              SYMMETRIC,
              new Entry(Entry.OURS, signals, plan),
              new Entry(Entry.FLOOR, bare, plan)));
    }
    rows.sort(Comparator.comparing(Row::route));
    return rows;
  }

  private static Row pair(
      Settings settings, String route, String backend, Peer.Kind peer, Plan plan) {
    String library = peer.name().toLowerCase(Locale.ROOT);
    return row(
        settings,
        route,
        new Entry(Entry.OURS, ours(settings, backend, 2, true), plan),
        new Entry(UNCHECKED, ours(settings, backend, 2, false), plan),
        new Entry(peer.title(), new CollectivePeer(library, 2, false, settings.python()), plan),
        new Entry(IN_STEP, new CollectivePeer(library, 2, true, settings.python()), plan));
  }

  private static Row row(Settings settings, String route, Entry... entries) {
    Plan plan = entries[0].plan();
    return new Row(
        route, plan.kind() + " " + Sizes.format(plan.bytes()), settings.rounds(), List.of(entries));
  }

  private static Contender ours(Settings settings, String backend, int ranks, boolean checked) {
    return new GroupSubject(backend, ranks, checked, settings.idle(), settings.ncclLibrary());
  }

  private static Plan plan(Settings settings, Case kind, long bytes) {
    return Plan.of(kind, bytes, settings.warmup(), settings.duration(), settings.seed());
  }
}
