package io.tensorrelay.benchmarks.soak.services;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.Folders;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.harness.SoakResult;
import io.tensorrelay.benchmarks.harness.SteadyJvm;
import io.tensorrelay.benchmarks.harness.Usage;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.stream.Stream;

/// Lets the clients call while it kills and drains their servers, and then compares what both have
/// recorded.
public final class ServiceSoak {
  private static final String CLIENTS = "clients";
  private static final Duration SETTLE_LIMIT = Duration.ofSeconds(5);
  private static final int KILLED_BY_SIGTERM = 143;

  private final ServicePlan plan;
  private final Findings findings;
  private final Path folder;
  private final Path sharedMemory;
  private final Fleet fleet;
  private final SplittableRandom random;
  private final Map<String, Long> counts = new LinkedHashMap<>();
  private Map<String, Usage> early = Map.of();
  private Map<String, Usage> end = Map.of();

  /// `server` is the main class of the Java servers, and `log` gets whatever went wrong.
  public ServiceSoak(ServicePlan plan, Class<?> server, Python python, Consumer<String> log)
      throws IOException {
    this.plan = plan;
    this.findings = new Findings(log);
    this.folder = Files.createTempDirectory("tensor-relay-soak");
    this.sharedMemory = Files.createTempDirectory(Path.of("/dev/shm"), "tensor-relay-soak");
    this.fleet = new Fleet(plan, server, python, folder, sharedMemory, findings);
    this.random = new SplittableRandom(plan.seed());
  }

  /// Runs once.
  public SoakResult run() throws IOException, InterruptedException {
    long startNs = System.nanoTime();
    counts.put("seed", plan.seed());
    Stream.of(Count.values()).forEach(count -> counts.put(count.label(), 0L));
    Stream.of("kills", "drains").forEach(name -> counts.put(name, 0L));
    try {
      runProcesses();
      compareLogs();
    } finally {
      Folders.delete(folder);
      Folders.delete(sharedMemory);
    }
    Stream.of(Finding.values()).forEach(kind -> counts.put(kind.label(), findings.count(kind)));
    counts.put("seconds", Duration.ofNanos(System.nanoTime() - startNs).toSeconds());
    return new ServiceReport(plan, counts, findings.isEmpty(), early, end);
  }

  private void runProcesses() throws IOException, InterruptedException {
    List<String> arguments =
        Stream.concat(
                Stream.of(folder.toString(), sharedMemory.toString()), plan.toArguments().stream())
            .toList();
    SoakProcess clients =
        new SoakProcess(
            CLIENTS,
            SteadyJvm.command(SoakClients.class, plan.optimises(true), arguments),
            findings);
    try (fleet) {
      fleet.start();
      clients.ask(fleet.addresses(), plan.timeout());
      play(clients);
      checkGrowth(clients);
      finish(clients);
    } catch (TimeoutException e) {
      findings.add(Finding.HUNG, String.valueOf(e.getMessage()));
    } finally {
      clients.kill();
    }
  }

  /// Plays equal stretches of calls. In each but the first and the last, a server is replaced.
  private void play(SoakProcess clients)
      throws IOException, InterruptedException, TimeoutException {
    int turns = 2 * plan.kills();
    int warmUp = 2 * Math.ceilDiv(plan.kills(), 10);
    boolean going = true;
    for (int stretch = 0; stretch < turns + 2 && going; stretch++) {
      int from = (int) ((long) plan.calls() * stretch / (turns + 2));
      int to = (int) ((long) plan.calls() * (stretch + 1) / (turns + 2));
      boolean calm = stretch == 0 || stretch > turns;
      going = calm ? call(clients, from, to) : replace(clients, stretch - 1, from, to);
      if (stretch == warmUp) {
        early = measure(clients);
      }
    }
  }

  /// Lets the calls before `limit` start, and waits for `mark` to. Returns false if a call has
  /// hung.
  private boolean call(SoakProcess clients, int mark, int limit)
      throws InterruptedException, TimeoutException {
    return Boolean.parseBoolean(
        clients.ask(Orders.CALL + " " + mark + " " + limit, stretchLimit()));
  }

  /// The clients notice a call that hangs, so this is only for clients that are stuck themselves.
  private Duration stretchLimit() {
    return plan.timeout().plusMillis(20L * plan.calls() / (plan.kills() + 1));
  }

  private boolean replace(SoakProcess clients, int turn, int from, int to)
      throws IOException, InterruptedException, TimeoutException {
    int seat = fleet.victimAt(turn);
    SoakProcess victim = fleet.seated().get(seat);
    // It starts while the last stretch ends. This one waits for it, so that no stretch goes by with
    // a seat empty.
    SoakProcess next = fleet.spawn(seat);
    var _ = next.ready();
    boolean killing = turn % 2 == 0;
    if (killing) {
      clients.ask(Orders.DOOMED + " " + victim.name(), plan.timeout());
    }
    if (!call(clients, from + (int) ((to - from) * random.nextDouble(0.2, 0.5)), to)) {
      return false;
    }

    if (killing) {
      victim.kill();
    } else {
      drain(victim);
    }
    counts.merge(killing ? "kills" : "drains", 1L, Long::sum);
    fleet.seat(seat, next);
    clients.ask(fleet.addresses(), plan.timeout());
    return true;
  }

  private void drain(SoakProcess server) throws InterruptedException, TimeoutException {
    int code = server.terminate(plan.patience());
    if (code != 0 && code != KILLED_BY_SIGTERM) {
      findings.add(Finding.WRONG, server.name() + " exited with code " + code + " as it drained");
    }
  }

  /// Waits until all is quiet, has every process check that it is idle, and measures those that
  /// live through the run.
  private Map<String, Usage> measure(SoakProcess clients)
      throws InterruptedException, TimeoutException {
    for (String count : clients.ask(Orders.COUNT, stretchLimit()).split(" ", -1)) {
      String[] pair = count.split("=", -1);
      counts.put(pair[0], Long.valueOf(pair[1]));
    }
    Map<String, Usage> measured = new LinkedHashMap<>();
    measured.put(CLIENTS, Usage.parse(clients.ask(Orders.MEASURE, plan.timeout())));
    List<String> servers = new ArrayList<>();
    for (SoakProcess server : fleet.seated()) {
      servers.add(server.ask(Orders.MEASURE, plan.timeout()));
    }
    measured.put("server", Usage.parse(servers.get(Fleet.SURVIVOR)));
    return measured;
  }

  /// A lost link is freed in the background, so growth gets a moment to go away.
  private void checkGrowth(SoakProcess clients) throws InterruptedException, TimeoutException {
    Map<String, Usage> last = measure(clients);
    if (early.isEmpty()) {
      return;
    }
    long deadlineNs = System.nanoTime() + SETTLE_LIMIT.toNanos();
    while (!growth(last).isEmpty() && findings.isEmpty() && System.nanoTime() - deadlineNs < 0) {
      last = measure(clients);
    }
    end = last;
    growth(last).forEach(text -> findings.add(Finding.LEAKED, text));
  }

  private List<String> growth(Map<String, Usage> last) {
    List<String> grown = new ArrayList<>();
    early.forEach((process, before) -> {
      Usage after = requireNonNull(last.get(process));
      after
          .grownSince(before)
          .forEach(gauge ->
              grown.add(
                  process
                      + ": "
                      + gauge.label()
                      + " grew from "
                      + before.get(gauge)
                      + " to "
                      + after.get(gauge)));
    });
    return grown;
  }

  /// A handler that a hang-up has not reached holds its server's drain up.
  private void finish(SoakProcess clients)
      throws IOException, InterruptedException, TimeoutException {
    for (SoakProcess server : fleet.seated()) {
      drain(server);
    }
    clients.ask(Orders.CLOSE, plan.timeout());
    try (Stream<Path> left = Files.list(sharedMemory)) {
      left.forEach(file -> findings.add(Finding.LEAKED, "shared memory was left in " + file));
    }
  }

  private void compareLogs() throws IOException {
    BitSet ran = fleet.readLogs();
    counts.put("ran", (long) ran.cardinality());
    IdLog.read(folder.resolve(Judge.MUST_HAVE_RUN))
        .filter(id -> !ran.get(id))
        .forEach(id ->
            findings.add(Finding.WRONG, "call " + id + " was answered, but no handler had it"));
    IdLog.read(folder.resolve(Judge.REFUSED))
        .filter(ran::get)
        .forEach(
            id -> findings.add(Finding.WRONG, "call " + id + " was refused, but a handler had it"));
  }
}
