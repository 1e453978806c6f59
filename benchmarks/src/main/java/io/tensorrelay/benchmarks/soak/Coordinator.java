package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.soak.WorkerProcess.Event;
import io.tensorrelay.benchmarks.soak.WorkerProcess.State;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Hosts the store, deals rounds to three workers, kills and replaces two of them, and counts.
final class Coordinator {
  private static final Duration SETTLE_LIMIT = Duration.ofSeconds(5);

  private final Plan plan;
  private final Class<?> main;
  private final Consumer<String> log;
  private final Ledger ledger;
  private final SplittableRandom random;
  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();
  private final List<String> arguments = new ArrayList<>();

  /// Those that have not exited: the ranks, and a spare that waits to replace one.
  private final List<WorkerProcess> workers = new ArrayList<>();

  private int started;
  private int dealt;
  private @Nullable Usage latest;

  /// No worker has said anything for so long that the run cannot go on.
  private static final class Stalled extends Exception {
    private static final long serialVersionUID = 1L;
  }

  /// `main` runs a [Worker], and `log` gets whatever went wrong.
  Coordinator(Plan plan, Class<?> main, Consumer<String> log) {
    this.plan = plan;
    this.main = main;
    this.log = log;
    this.ledger = new Ledger(log);
    this.random = new SplittableRandom(plan.seed());
  }

  Report run() throws IOException, InterruptedException {
    long startNs = System.nanoTime();
    Path folder = Files.createTempDirectory(Path.of("/dev/shm"), "tensor-relay-soak");
    Usage early = null;
    try (StoreServer store =
        requireNonNull(
            StoreServer.listen(InetSocketAddress.createUnresolved("127.0.0.1", 0)).block())) {
      Collections.addAll(
          arguments, "tcp://127.0.0.1:" + store.address().getPort(), folder.toString());
      start();
      int warmUpKills = Math.ceilDiv(plan.kills(), 10);
      play(0, warmUpKills + 1);
      early = measure();
      play(warmUpKills + 1, plan.kills() + 2);
      checkGrowth(early);
      finish();
      try (Stream<Path> left = Files.list(folder)) {
        left.forEach(file -> ledger.leaked("shared memory was left in " + file));
      }
    } catch (Stalled e) {
      workers.stream()
          .filter(worker -> worker.state != State.IDLE && worker.state != State.WARM)
          .forEach(worker -> ledger.hung(worker + " is stuck in state " + worker.state));
    } finally {
      workers.forEach(WorkerProcess::kill);
      workers.forEach(WorkerProcess::awaitExit);
      delete(folder);
    }
    return new Report(plan, ledger, Duration.ofNanos(System.nanoTime() - startNs), early, latest);
  }

  private void start() throws IOException, InterruptedException, Stalled {
    for (int i = 0; i <= Plan.RANKS; i++) {
      spawn();
    }
    for (int rank = 0; rank < Plan.RANKS; rank++) {
      seat(rank);
    }
    await(() -> in(State.IDLE).size() == Plan.RANKS);
  }

  private void spawn() throws IOException {
    workers.add(new WorkerProcess(main, plan, arguments, started++, events));
  }

  private void seat(int rank) throws IOException, InterruptedException, Stalled {
    await(() -> !in(State.WARM).isEmpty());
    WorkerProcess spare = in(State.WARM).getFirst();
    spare.rank = rank;
    spare.order(State.JOINING, Worker.JOIN + " " + rank);
  }

  /// Plays some of the run's equal stretches. Each but the first and the last has a kill halfway.
  private void play(int from, int to) throws IOException, InterruptedException, Stalled {
    int stretches = plan.kills() + 2;
    for (int stretch = from; stretch < to && ledger.hung == 0; stretch++) {
      if (stretch > 0 && stretch <= plan.kills()) {
        dealUpTo(plan.operations() * (2L * stretch + 1) / (2L * stretches));
        killOne();
      }
      dealUpTo(plan.operations() * (stretch + 1L) / stretches);
      await(() -> in(State.JOINING).isEmpty());
    }
  }

  private void dealUpTo(long end) throws IOException, InterruptedException, Stalled {
    while (dealt < end && ledger.hung == 0) {
      await(() -> !in(State.IDLE).isEmpty());
      List<WorkerProcess> idle = in(State.IDLE);
      WorkerProcess sender = idle.get(random.nextInt(idle.size()));
      String peers =
          in(State.IDLE, State.SENDING).stream()
              .filter(peer -> peer.rank != sender.rank)
              .map(peer -> " " + peer.rank)
              .collect(Collectors.joining());
      sender.owed = (int) Math.min(plan.roundSize(), end - dealt);
      sender.order(State.SENDING, Worker.SEND + " " + dealt + " " + sender.owed + peers);
      dealt += sender.owed;
    }
  }

  private void killOne() throws IOException, InterruptedException, Stalled {
    int rank = random.nextInt(Plan.SURVIVOR + 1, Plan.RANKS);
    // Somewhere within the round that was just dealt.
    LockSupport.parkNanos(Operation.spread(random, 200_000, 10_000_000));
    workers.stream().filter(worker -> worker.rank == rank).forEach(WorkerProcess::kill);
    ledger.kills++;
    await(() -> in(State.KILLED).isEmpty());
    seat(rank);
    spawn();
  }

  /// Waits until all is quiet, has every rank check that it is idle, and measures the survivor.
  private Usage measure() throws IOException, InterruptedException, Stalled {
    await(() -> in(State.IDLE, State.WARM).size() == workers.size());
    for (WorkerProcess worker : in(State.IDLE)) {
      worker.order(State.MEASURING, Worker.MEASURE);
    }
    await(() -> in(State.MEASURING).isEmpty());
    return requireNonNull(latest);
  }

  /// A lost link is freed in the background, so growth gets a moment to go away.
  private void checkGrowth(Usage early) throws IOException, InterruptedException, Stalled {
    Usage last = measure();
    long deadlineNs = System.nanoTime() + SETTLE_LIMIT.toNanos();
    while (!last.grownSince(early).isEmpty()
        && ledger.isClean()
        && System.nanoTime() - deadlineNs < 0) {
      last = measure();
    }
    for (Usage.Gauge gauge : last.grownSince(early)) {
      ledger.leaked(gauge.label() + " grew from " + early.get(gauge) + " to " + last.get(gauge));
    }
  }

  private void finish() throws IOException, InterruptedException, Stalled {
    in(State.WARM).forEach(WorkerProcess::kill);
    for (WorkerProcess worker : in(State.IDLE)) {
      worker.order(State.FINISHING, Worker.FINISH);
    }
    await(workers::isEmpty);
    ledger.reconcile();
  }

  private List<WorkerProcess> in(State... states) {
    return workers.stream().filter(worker -> List.of(states).contains(worker.state)).toList();
  }

  private void await(BooleanSupplier condition) throws InterruptedException, Stalled {
    Duration limit = Worker.JOIN_LIMIT.plus(plan.patience());
    while (!events.isEmpty() || !condition.getAsBoolean()) {
      Event event = events.poll(limit.toNanos(), TimeUnit.NANOSECONDS);
      if (event == null) {
        throw new Stalled();
      } else if (event.line() == null) {
        onExit(event.from());
      } else {
        onLine(event.from(), event.line());
      }
    }
  }

  private void onExit(WorkerProcess worker) {
    workers.remove(worker);
    int code = worker.awaitExit();
    if (worker.state != State.KILLED && (worker.state != State.FINISHING || code != 0)) {
      throw new IllegalStateException(
          worker
              + " exited with code "
              + code
              + " after "
              + ledger.operations
              + " operations and "
              + ledger.kills
              + " kills");
    }
    ledger.onLost(worker.owed);
  }

  private void onLine(WorkerProcess worker, String line) {
    Line kind = Line.kindOf(line);
    if (kind == null) {
      onLog(worker, line);
      return;
    }
    String text = Line.textOf(line);
    switch (kind) {
      case WARM -> advance(worker, State.WARM);
      case JOINED -> advance(worker, State.IDLE);
      case SENT -> {
        ledger.onSent(text);
        worker.owed = 0;
        advance(worker, State.IDLE);
      }
      case MEASURED -> {
        if (worker.rank == Plan.SURVIVOR) {
          latest = Usage.parse(text);
        }
        advance(worker, State.IDLE);
      }
      case ARRIVED -> ledger.onArrived(text);
      case WRONG -> ledger.wrong(worker + ": " + text);
      case HUNG -> ledger.hung(worker + ": " + text);
      case LEAKED -> ledger.leaked(worker + ": " + text);
    }
  }

  private void onLog(WorkerProcess worker, String line) {
    if (line.contains("was never closed")) {
      ledger.leaked(worker + ": " + line);
    } else if (!line.endsWith("its connection ended")) {
      // Each kill causes that warning.
      log.accept(worker + ": " + line);
    }
  }

  private static void advance(WorkerProcess worker, State state) {
    if (worker.state != State.KILLED) {
      worker.state = state;
    }
  }

  private static void delete(Path folder) throws IOException {
    try (Stream<Path> files = Files.walk(folder)) {
      for (Path file : files.toList().reversed()) {
        Files.delete(file);
      }
    }
  }
}
