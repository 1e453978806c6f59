package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.Folders;
import io.tensorrelay.benchmarks.harness.Usage;
import io.tensorrelay.benchmarks.soak.Crew.Stalled;
import io.tensorrelay.benchmarks.soak.WorkerProcess.Membership;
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
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/// Hosts the store, deals out the operations, restarts every rank but one, and measures that one.
final class Coordinator {
  private static final Duration SETTLE_LIMIT = Duration.ofSeconds(5);

  private final Plan plan;
  private final Class<?> main;
  private final PythonRank python;
  private final Ledger ledger;
  private final Crew crew;
  private final Dealer dealer;
  private final SplittableRandom random;
  private final List<String> arguments = new ArrayList<>();

  private int started;
  private int dealt;

  /// `main` runs a [Worker], and `log` gets whatever went wrong.
  Coordinator(Plan plan, Class<?> main, PythonRank python, Consumer<String> log) {
    this.plan = plan;
    this.main = main;
    this.python = python;
    this.ledger = new Ledger(log);
    this.crew = new Crew(plan, ledger, log);
    this.dealer = new Dealer(plan);
    this.random = new SplittableRandom(plan.seed());
  }

  Report run() throws IOException, InterruptedException {
    long startNs = System.nanoTime();
    Path folder = Files.createTempDirectory(Path.of("/dev/shm"), "tensor-relay-soak");
    Path scripts = Files.createTempDirectory("tensor-relay-soak");
    Usage early = null;
    try (StoreServer store =
        requireNonNull(
            StoreServer.listen(InetSocketAddress.createUnresolved("127.0.0.1", 0)).block())) {
      Collections.addAll(
          arguments, "tcp://127.0.0.1:" + store.address().getPort(), folder.toString());
      PythonRank.unpack(scripts);
      start(scripts);
      int warmUpKills = Math.ceilDiv(plan.kills(), 10);
      play(0, warmUpKills + 1, scripts);
      early = measure();
      play(warmUpKills + 1, plan.kills() + 2, scripts);
      checkGrowth(early);
      finish();
      try (Stream<Path> left = Files.list(folder)) {
        left.forEach(file -> ledger.leaked("shared memory was left in " + file));
      }
    } catch (Stalled e) {
      crew.workers.stream()
          .filter(worker ->
              (worker.state != State.IDLE && worker.state != State.WARM)
                  || worker.membership != Membership.NONE)
          .forEach(worker ->
              ledger.hung(
                  worker
                      + " is stuck in state "
                      + worker.state
                      + ", and "
                      + worker.membership
                      + " in a group"));
    } finally {
      crew.workers.forEach(WorkerProcess::kill);
      crew.workers.forEach(WorkerProcess::awaitExit);
      Folders.delete(folder);
      Folders.delete(scripts);
    }
    return new Report(
        plan, ledger, Duration.ofNanos(System.nanoTime() - startNs), early, crew.latest);
  }

  private void start(Path scripts) throws IOException, InterruptedException, Stalled {
    for (int rank = 0; rank < plan.ranks(); rank++) {
      spawn(rank, scripts);
    }
    if (plan.kills() > 0) {
      spawn(Plan.SURVIVOR, scripts);
      if (plan.hasPython()) {
        spawn(Plan.PYTHON, scripts);
      }
    }
    for (int rank = 0; rank < plan.ranks(); rank++) {
      crew.seat(rank);
    }
    crew.await(() -> crew.in(State.IDLE).size() == plan.ranks());
  }

  /// Starts a process that can take this rank.
  private void spawn(int rank, Path scripts) throws IOException {
    if (rank == Plan.PYTHON) {
      crew.spawn(python.process(scripts, plan, arguments), true);
    } else {
      crew.spawn(WorkerProcess.java(main, plan, arguments, started++), false);
    }
  }

  /// Plays some of the run's equal stretches. Each starts with a group. In each but the first and
  /// the last, one rank then closes its relay and joins again, and another is killed halfway.
  private void play(int from, int to, Path scripts)
      throws IOException, InterruptedException, Stalled {
    long quarters = 4L * (plan.kills() + 2);
    for (int stretch = from; stretch < to && ledger.hung == 0; stretch++) {
      long end = plan.operations() * (4L * stretch + 4) / quarters;
      startGroup(end);
      if (stretch > 0 && stretch <= plan.kills()) {
        dealUpTo(plan.operations() * (4L * stretch + 1) / quarters);
        close(victim(stretch - 1), end);
        dealUpTo(plan.operations() * (4L * stretch + 2) / quarters);
        kill(victim(stretch), end, scripts);
      }
      dealUpTo(end);
      crew.await(() -> crew.in(State.CLOSING, State.JOINING).isEmpty());
    }
  }

  /// Every rank but the survivor has its turn, the last one at turn 1.
  private int victim(int turn) {
    return 1 + Math.floorMod(-turn, plan.ranks() - 1);
  }

  private void dealUpTo(long end) throws IOException, InterruptedException, Stalled {
    while (dealt < end && ledger.hung == 0) {
      crew.await(() -> !crew.in(State.IDLE).isEmpty());
      List<WorkerProcess> idle = crew.in(State.IDLE);
      WorkerProcess sender = idle.get(random.nextInt(idle.size()));
      deal(sender, dealer.next(sender.isPython), end);
    }
  }

  private void deal(WorkerProcess sender, Drill drill, long end) throws IOException {
    List<Integer> peers =
        crew.in(State.IDLE, State.SENDING).stream()
            .map(peer -> peer.rank)
            .filter(rank -> rank != sender.rank)
            .toList();
    sender.owed = (int) Math.min(dealer.size(drill, sender.isPython), end - dealt);
    Order order = new Order(drill, dealt, sender.owed, peers);
    String labels =
        sender.isPython
            ? order.operations(plan).stream()
                .map(each -> " " + each.label())
                .collect(Collectors.joining())
            : "";
    sender.order(
        drill == Drill.RELAY_CLOSE ? State.CLOSING : State.SENDING,
        Worker.SEND + " " + order.toLine() + labels);
    dealt += sender.owed;
  }

  /// Has the Java ranks form a group, once the last one has closed. Its steps count as operations.
  private void startGroup(long end) throws IOException, InterruptedException, Stalled {
    crew.await(() -> !crew.has(Membership.MEETING) && !crew.has(Membership.STEPPING));
    int steps = (int) Math.min(plan.groupSize(), end - dealt);
    if (steps == 0 || ledger.hung > 0) {
      return;
    }
    crew.memberKilled = false;
    for (int rank = 0; rank < Plan.JAVA_RANKS; rank++) {
      crew.at(rank).membership = Membership.MEETING;
      crew.at(rank).tell(Worker.GROUP + " " + rank + " " + dealt + " " + steps);
    }
    dealt += steps;
    ledger.operations += steps;
    ledger.add(Activity.GROUPS, 1);
  }

  private void close(int rank, long end) throws IOException, InterruptedException, Stalled {
    crew.await(() -> crew.at(rank).state == State.IDLE);
    if (dealt < end) {
      deal(crew.at(rank), Drill.RELAY_CLOSE, end);
      ledger.onRestart(rank, dealt);
    }
  }

  private void kill(int rank, long end, Path scripts)
      throws IOException, InterruptedException, Stalled {
    crew.await(() -> crew.in(State.CLOSING, State.JOINING).isEmpty());
    if (rank != Plan.PYTHON) {
      // The kill is to meet a group's steps. A meeting would only wait for its deadline.
      startGroup(end);
      crew.await(() -> !crew.has(Membership.MEETING));
      crew.memberKilled = true;
    }
    for (WorkerProcess sender : crew.in(State.IDLE)) {
      if (dealt < end) {
        deal(sender, dealer.next(sender.isPython), end);
      }
    }
    // Somewhere within the rounds that were just dealt.
    LockSupport.parkNanos(Operation.spread(random, 200_000, 30_000_000));
    crew.at(rank).kill();
    ledger.kills++;
    ledger.add(Activity.PYTHON_KILLS, rank == Plan.PYTHON ? 1 : 0);
    ledger.onRestart(rank, dealt);
    crew.await(() -> crew.in(State.KILLED).isEmpty());
    crew.seat(rank);
    spawn(rank, scripts);
  }

  /// Waits until all is quiet, has every rank check that it is idle, and measures the survivor.
  private Usage measure() throws IOException, InterruptedException, Stalled {
    crew.await(() ->
        crew.in(State.IDLE, State.WARM).size() == crew.workers.size()
            && !crew.has(Membership.MEETING)
            && !crew.has(Membership.STEPPING));
    for (WorkerProcess worker : crew.in(State.IDLE)) {
      worker.order(State.MEASURING, Worker.MEASURE);
    }
    crew.await(() -> crew.in(State.MEASURING).isEmpty());
    return requireNonNull(crew.latest);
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
    crew.in(State.WARM).forEach(WorkerProcess::kill);
    for (WorkerProcess worker : crew.in(State.IDLE)) {
      worker.order(State.FINISHING, Worker.FINISH);
    }
    crew.await(crew.workers::isEmpty);
    ledger.reconcile();
  }
}
