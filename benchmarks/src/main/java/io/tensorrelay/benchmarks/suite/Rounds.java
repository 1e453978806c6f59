package io.tensorrelay.benchmarks.suite;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.AbsentException;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Session;
import io.tensorrelay.benchmarks.harness.Sizes;
import java.io.IOException;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.Collectors;

/// Runs rows size by size. In each round every contender of that size takes one turn, so that a
/// change in the machine meets them all.
final class Rounds implements AutoCloseable {
  /// How often a trial may turn out to be a JVM's warm-up, in its first round and in later ones.
  private static final int FIRST_WARMUPS = 8;

  private static final int LATER_WARMUPS = 1;

  private final Results results;
  private final PrintWriter log;
  private final Map<Contender, Session> sessions = new HashMap<>();

  Rounds(Results results, PrintWriter log) {
    this.results = results;
    this.log = log;
  }

  void run(List<Row> rows) throws IOException, InterruptedException {
    startAll(rows.stream().flatMap(row -> row.entries().stream()).toList());
    Map<Long, List<Row>> bySize =
        rows.stream()
            .collect(
                Collectors.groupingBy(
                    row -> row.plan().transferBytes(), TreeMap::new, Collectors.toList()));
    for (var size : bySize.entrySet()) {
      long start = System.nanoTime();
      int most = size.getValue().stream().mapToInt(Row::maxRounds).max().orElse(0);
      for (int round = 0; round < most; round++) {
        for (Row row : size.getValue()) {
          // Alternate the order, so that nobody always follows the same contender.
          for (Entry entry : round % 2 == 0 ? row.entries() : row.entries().reversed()) {
            if (round < row.maxRounds()
                && results.rounds(entry) == round
                && results.problem(entry) == null) {
              measure(row, entry);
            }
          }
        }
      }
      log.printf(
          Locale.ROOT,
          "measured %s in %.1f s%n",
          Sizes.format(size.getKey()),
          (System.nanoTime() - start) / 1e9);
      log.flush();
    }
  }

  /// Starts them side by side, and waits for all, so that no start-up disturbs a trial.
  private void startAll(List<Entry> entries) throws InterruptedException {
    Map<Contender, Future<Session>> starting = new HashMap<>();
    try (ExecutorService threads = Executors.newCachedThreadPool()) {
      for (Entry entry : entries) {
        var _ =
            starting.computeIfAbsent(
                entry.contender(), each -> threads.submit(() -> Session.start(each)));
      }
    }
    for (Entry entry : entries) {
      try {
        sessions.put(entry.contender(), requireNonNull(starting.get(entry.contender())).get());
      } catch (ExecutionException e) {
        if (e.getCause() instanceof AbsentException absence) {
          results.markAbsent(entry.contender(), String.valueOf(absence.getMessage()));
        } else {
          fail("starting", entry, Objects.requireNonNullElse(e.getCause(), e));
        }
      }
    }
  }

  private void measure(Row row, Entry entry) throws IOException, InterruptedException {
    Contender contender = entry.contender();
    Plan plan = entry.plan();
    try {
      Session session = sessions.get(contender);
      if (session == null) {
        session = Session.start(contender);
        sessions.put(contender, session);
      }
      results.add(entry, compiled(session, plan, results.rounds(entry) == 0));
    } catch (IllegalStateException e) {
      fail(row.name(), entry, e);
      Session broken = sessions.remove(contender);
      if (broken != null) {
        broken.close();
      }
    }
  }

  /// Repeats a trial while a JIT compiler was busy for over a quarter of it. Its figures play no
  /// part in that choice.
  private static Figures compiled(Session session, Plan plan, boolean first)
      throws InterruptedException {
    Duration span = plan.warmup().plus(plan.duration());
    for (int spare = first ? FIRST_WARMUPS : LATER_WARMUPS; ; spare--) {
      long start = System.nanoTime();
      Figures figures = session.run(plan);
      // Large transfers and many streams run far past their spans.
      long nanos =
          plan.transferBytes() > 16 * Rows.MIB || plan.streams() > 100
              ? System.nanoTime() - start
              : span.toNanos();
      if (spare == 0 || figures.compiling().toNanos() <= nanos / 4) {
        return figures;
      }
    }
  }

  private void fail(String where, Entry entry, Throwable error) {
    String why = Objects.requireNonNullElse(error.getMessage(), error.toString());
    results.markFailed(entry, why);
    log.println("tensor-relay: " + where + ", " + entry.label() + ": " + why);
    log.flush();
  }

  @Override
  public void close() throws IOException {
    for (Session session : sessions.values()) {
      session.close();
    }
  }
}
