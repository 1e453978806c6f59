package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.benchmarks.harness.Usage;
import io.tensorrelay.benchmarks.soak.WorkerProcess.Event;
import io.tensorrelay.benchmarks.soak.WorkerProcess.Membership;
import io.tensorrelay.benchmarks.soak.WorkerProcess.State;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// The processes of a run. It follows their states, and enters what they say in the ledger.
final class Crew {
  /// Those that have not exited: the ranks, and a spare of each language that waits to replace one.
  final List<WorkerProcess> workers = new ArrayList<>();

  /// Whether a member of the latest group has been killed.
  boolean memberKilled;

  /// The survivor, when it was last measured.
  @Nullable Usage latest;

  private final Plan plan;
  private final Ledger ledger;
  private final Consumer<String> log;
  private final BlockingQueue<Event> events = new LinkedBlockingQueue<>();

  /// No worker has said anything for so long that the run cannot go on.
  static final class Stalled extends Exception {
    private static final long serialVersionUID = 1L;
  }

  Crew(Plan plan, Ledger ledger, Consumer<String> log) {
    this.plan = plan;
    this.ledger = ledger;
    this.log = log;
  }

  void spawn(ProcessBuilder process, boolean isPython) throws IOException {
    workers.add(new WorkerProcess(process, isPython, events));
  }

  /// Gives a rank to a spare, once there is one.
  void seat(int rank) throws IOException, InterruptedException, Stalled {
    Supplier<Optional<WorkerProcess>> spares =
        () ->
            in(State.WARM).stream()
                .filter(each -> each.isPython == (rank == Plan.PYTHON))
                .findFirst();
    await(() -> spares.get().isPresent());
    WorkerProcess spare = spares.get().orElseThrow();
    spare.rank = rank;
    spare.order(State.JOINING, Worker.JOIN + " " + rank);
  }

  WorkerProcess at(int rank) {
    return workers.stream().filter(worker -> worker.rank == rank).findFirst().orElseThrow();
  }

  boolean has(Membership membership) {
    return workers.stream().anyMatch(worker -> worker.membership == membership);
  }

  List<WorkerProcess> in(State... states) {
    return workers.stream().filter(worker -> List.of(states).contains(worker.state)).toList();
  }

  void await(BooleanSupplier condition) throws IOException, InterruptedException, Stalled {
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

  private void onLine(WorkerProcess worker, String line) throws IOException {
    Line kind = Line.kindOf(line);
    if (kind == null) {
      onLog(worker, line);
      return;
    }
    String text = Line.textOf(line);
    switch (kind) {
      case WARM -> {
        if (worker.state == State.CLOSING) {
          worker.order(State.JOINING, Worker.JOIN + " " + worker.rank);
        } else {
          advance(worker, State.WARM);
        }
      }
      case JOINED -> advance(worker, State.IDLE);
      case SENT -> {
        ledger.onSent(text);
        worker.owed = 0;
        advance(worker, worker.state == State.CLOSING ? State.CLOSING : State.IDLE);
      }
      case MEASURED -> {
        if (worker.rank == Plan.SURVIVOR) {
          latest = Usage.parse(text);
        }
        advance(worker, State.IDLE);
      }
      case ARRIVED -> ledger.onArrived(text);
      case COUNTED -> ledger.onCounted(text);
      case DROPPED -> {
        worker.dropped.add(text);
        ledger.add(Activity.HANDLES_DROPPED, 1);
      }
      case GROUPED -> worker.membership = Membership.STEPPING;
      case UNGROUPED -> {
        worker.membership = Membership.NONE;
        ledger.onUngrouped(worker.toString(), text, memberKilled);
        ledger.add(Activity.GROUPS_BROKEN, worker.rank == Plan.SURVIVOR && !text.isEmpty() ? 1 : 0);
      }
      case WRONG -> ledger.wrong(worker + ": " + text);
      case HUNG -> ledger.hung(worker + ": " + text);
      case LEAKED -> ledger.leaked(worker + ": " + text);
    }
  }

  private void onLog(WorkerProcess worker, String line) {
    if (!DroppedHandles.isReport(line)) {
      // Each kill causes that warning.
      if (!line.endsWith("its connection ended")) {
        log.accept(worker + ": " + line);
      }
    } else if (worker.dropped.excuse(line)) {
      ledger.add(Activity.HANDLES_RECLAIMED, 1);
    } else {
      ledger.leaked(worker + ": " + line);
    }
  }

  private static void advance(WorkerProcess worker, State state) {
    if (worker.state != State.KILLED) {
      worker.state = state;
    }
  }
}
