package io.tensorrelay.benchmarks.links;

import io.tensorrelay.Transport;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Session;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;
import java.util.stream.Stream;

/// Runs a `send` and what it is compared with in turns, and reports the medians.
public final class LinksBench {
  public static final int USUAL_PEERS = 1000;

  private static final int MAX_PEERS = 1022;
  private static final long MAX_BYTES = 256 << 20;
  private static final String OURS = "send";
  private static final String RATIO = "throughput_ratio";

  private final Plan plan;
  private final boolean isLong;
  private final String transport;
  private final int peers;
  private final int rounds;

  /// By name, a figure for each round.
  private final Map<String, List<Double>> figures = new LinkedHashMap<>();

  public LinksBench(Plan plan, String transport, int peers, int rounds) {
    this.plan = plan;
    this.isLong = plan.kind() == Case.LONG_LINK;
    this.transport = !transport.equals(Transport.AUTO) ? transport : isLong ? "tcp" : "shm";
    this.peers = peers;
    this.rounds = rounds;
    Commands.requireTransport(this.transport, isLong ? List.of("tcp") : List.of("shm", "tcp"));
    Commands.require(plan.bytes() <= MAX_BYTES, "--bytes must be at most 256MiB");
    Commands.require(peers >= 1 && peers <= MAX_PEERS, "--peers must be from 1 to " + MAX_PEERS);
  }

  /// Returns the report.
  public String run(boolean json) throws IOException, InterruptedException {
    Contender sockets =
        folder ->
            Stream.of(0, 1).map(rank -> Worker.command(SocketSide.class, rank, folder)).toList();
    try (Session other = Session.start(isLong ? sockets : relays(0))) {
      warmUp(other);
      for (int round = 0; !isLong && round < rounds; round++) {
        note("alone_before", rate(other));
      }
      try (Session ours = Session.start(relays(isLong ? 0 : peers))) {
        warmUp(ours);
        for (int round = 0; round < rounds; round++) {
          double theirs = rate(other);
          double own = rate(ours);
          note(isLong ? "socket" : "alone", theirs);
          note(OURS, own);
          note(RATIO, own / theirs);
        }
      }
    }
    return json ? toJson() : toText();
  }

  private Contender relays(int idle) {
    return folder -> {
      List<ProcessBuilder> processes = new ArrayList<>();
      for (int rank = 0; rank < 2; rank++) {
        processes.add(Worker.command(RelaySide.class, rank, folder, transport, idle, isLong));
      }
      if (idle > 0) {
        processes.add(Worker.command(IdleRanks.class, folder, transport, idle));
      }
      return processes;
    };
  }

  /// An untimed round, since compiling takes seconds beside two busy threads.
  private void warmUp(Session session) throws InterruptedException {
    var _ = session.run(plan);
  }

  private double rate(Session session) throws InterruptedException {
    return session.run(plan).get(Metric.GB_PER_SECOND);
  }

  private void note(String name, double figure) {
    figures.computeIfAbsent(name, _ -> new ArrayList<>()).add(figure);
  }

  private String toText() {
    StringJoiner text = new StringJoiner("\n");
    text.add(
        "%s: a send of %s bytes each, %s"
            .formatted(
                transport,
                plan.bytes(),
                isLong
                    ? "at a round trip of " + DelayLine.ROUND_TRIP.toMillis() + " ms"
                    : "beside " + peers + " idle peers"));
    figures.forEach((name, values) ->
        text.add(
            String.format(
                Locale.ROOT,
                "%-20s%8.3f  (%.3f to %.3f)",
                name.equals(RATIO) ? "ratio" : name.replace('_', ' ') + ", GB/s",
                Figures.median(values),
                Collections.min(values),
                Collections.max(values))));
    return text.add("The target is a ratio of " + (isLong ? "0.8" : "0.9")).toString();
  }

  private String toJson() {
    StringJoiner json = new StringJoiner(",", "{", "}");
    json.add(
        "\"transport\":\"%s\",\"device\":\"cpu\",\"case\":\"%s\",\"bytes\":%s"
            .formatted(transport, plan.kind(), plan.bytes()));
    figures.forEach((name, values) -> {
      String key =
          name.equals(RATIO) ? name : (name.equals(OURS) ? "" : name + "_") + "gb_per_second";
      json.add("\"" + key + "\":" + Figures.median(values));
    });
    return json.toString();
  }
}
