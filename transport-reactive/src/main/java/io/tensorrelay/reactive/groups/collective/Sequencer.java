package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Poller;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Takes a group's operations from subscription to their end, in order. For the loop, but for the
/// methods that say otherwise.
///
/// An operation waits for its tensors, is announced to the [Coordinator] where the ranks agree
/// first, and is then posted.
final class Sequencer implements Poller, Work.Owner {
  private static final int MAX_PENDING = 65_536;

  /// How long the coordinator's answer counts as near. The other ranks may still be in the last
  /// collective, and all of them would wait for a rank that had dozed off.
  private static final long ANSWER_NS = 30_000_000;

  /// How long past its deadline a send or receive waits to hear whether it was paired, and to
  /// finish if it was. Its subscriber then gets the same outcome as the peer's.
  private static final long GRACE_NS = 1_000_000_000;

  private final GroupInfo info;
  private final Loop loop;
  private final Communicators communicators;
  private final Membership membership;
  private final LongFunction<Mono<Tensor>> scratch;
  private final Set<Work> pending = new LinkedHashSet<>();
  private final Deque<Work> waiting = new ArrayDeque<>();
  private final Deque<Work> steps = new ArrayDeque<>();
  private final Map<Long, Work> announced = new HashMap<>();
  private final Consumer<Work> onFinished = this::onFinished;
  private final Unclaimed unclaimed;

  /// Withdrawn receives that may get a message all the same. Later receives wait to see.
  private final Set<Work> doubtful = new HashSet<>();

  /// They are not `pending`, since closing does not wait for them.
  private int standIns;

  private @Nullable Work exclusive;
  private long lastId;
  private long announcedNs;
  private long unannouncedCollectives;

  Sequencer(
      GroupInfo info,
      Loop loop,
      Communicators communicators,
      Membership membership,
      LongFunction<Mono<Tensor>> scratch) {
    this.info = info;
    this.loop = loop;
    this.communicators = communicators;
    this.membership = membership;
    this.scratch = scratch;
    this.unclaimed = new Unclaimed(info.rank());
  }

  @Override
  public void admit(Work work) {
    Cause refusal = membership.refusal(work.role == Work.Role.STEP);
    if (refusal != null) {
      work.release();
      work.fail(refusal.toError(Arrival.NO));
      return;
    }
    if (work.plan.refusal != null) {
      admitStandIn(work);
      return;
    }
    if (pending.size() >= MAX_PENDING && work.role == Work.Role.PLAIN) {
      reject(work);
      return;
    }
    work.id = ++lastId;
    pending.add(work);
    (work.role == Work.Role.STEP ? steps : waiting).add(work);
    loop.schedule(work, work.terms.timeoutNs() - lastPartNs(work));
    if (work.plan.scratchBytes() > 0) {
      var _ =
          scratch
              .apply(work.plan.scratchBytes())
              .subscribe(
                  memory -> loop.execute(() -> work.takeScratch(memory)),
                  error -> loop.execute(() -> membership.fail(error)));
    }
  }

  /// A collective of a checked group loses its round, so trying it again would join the next.
  private void reject(Work work) {
    boolean losesRound = work.plan.coordinated && work.plan.hasCollective;
    RejectedException error =
        new RejectedException(
            info.label() + " has " + MAX_PENDING + " operations pending", !losesRound);
    Plan standIn = losesRound ? Planner.standIn(info, Planner.ANY_COLLECTIVE, error) : null;
    if (standIn != null) {
      admitStandIn(Work.standIn(this, standIn, work.terms, work.role));
    }
    work.release();
    work.fail(error);
  }

  private void admitStandIn(Work work) {
    work.id = ++lastId;
    (work.role == Work.Role.STEP ? steps : waiting).add(work);
    if (++standIns > MAX_PENDING) {
      membership.abort(MAX_PENDING + " refused operations wait for their counterparts");
    }
  }

  /// The end of an operation's time, in which the coordinator is asked whom it waits for.
  private static long lastPartNs(Work work) {
    return Math.min(work.terms.timeoutNs() / 4, 500_000_000);
  }

  @Override
  public int poll() {
    if (pending.isEmpty() && queue().isEmpty()) {
      return 0;
    }
    try {
      return advance() + communicators.poll(loop.nowNs(), onFinished);
    } catch (RuntimeException | Error e) {
      membership.fail(e);
      return 1;
    }
  }

  @Override
  public void onFault(Throwable fault) {
    membership.onFault(fault);
  }

  private int advance() {
    int count = 0;
    for (Work work; (work = queue().peek()) != null && mayStart(work); count++) {
      queue().remove();
      start(work);
    }
    return count;
  }

  private Deque<Work> queue() {
    return exclusive == null ? waiting : steps;
  }

  private boolean mayStart(Work work) {
    if (work.plan.coordinated) {
      return work.withdrawn || (work.isReady() && (doubtful.isEmpty() || !work.plan.receives()));
    }
    // What is posted unannounced must not overtake a transfer that the coordinator has yet to
    // place.
    return (info.checked() || announced.isEmpty()) && work.isReady();
  }

  private void start(Work work) {
    if (work.role == Work.Role.EXCLUSIVE) {
      exclusive = work;
      work.state = Work.State.RUNNING;
      loop.cancel(work);
      work.succeed();
    } else if (work.plan.coordinated) {
      announce(work);
    } else {
      unannouncedCollectives += work.plan.hasCollective ? 1 : 0;
      membership.checkAllTookPart(unannouncedCollectives);
      post(List.of(work), work.plan.together, 0);
    }
  }

  private void announce(Work work) {
    if (!work.withdrawn && work.plan.receives()) {
      try {
        unclaimed.claim(work);
      } catch (MismatchException e) {
        refuseUnannounced(work, e);
        return;
      }
      if (work.plan.transfers.isEmpty() && !work.plan.hasCollective) {
        post(List.of(work), List.of(), 0);
        return;
      }
    }
    work.state = Work.State.ANNOUNCED;
    announced.put(work.id, work);
    announcedNs = loop.nowNs();
    // A withdrawn collective still takes its round, but its tensors may not be ready: it must not
    // go.
    membership.tellCoordinator(
        work.withdrawn
            ? new Notice.Skip(work.id, requireNonNullElse(work.plan.refusal, ""))
            : work.plan.announcement(work.id));
  }

  private void refuseUnannounced(Work work, RelayException error) {
    if (work.plan.hasCollective) {
      membership.tellCoordinator(new Notice.Skip(work.id, String.valueOf(error.getMessage())));
    }
    end(work);
    work.fail(error);
    onEnded();
  }

  void onGo(Notice.Go go) {
    List<Work> works = go.ids().stream().map(id -> requireNonNull(announced.get(id))).toList();
    List<Call> calls = new ArrayList<>();
    works.forEach(work -> calls.addAll(work.plan.together));
    for (Notice.Pairing pairing : go.transfers()) {
      Work work = requireNonNull(announced.get(pairing.id()));
      work.source = info.checkRank("peer", pairing.peer());
      Call paired = work.plan.transfers.get(pairing.index()).with(pairing.peer());
      work.plan.transfers.set(pairing.index(), paired);
      calls.add(paired);
    }
    go.ids().forEach(announced::remove);
    post(works, calls, info.receiveDelay().beforeNs(calls));
  }

  private void post(List<Work> works, List<Call> calls, long delayNs) {
    works.forEach(work -> work.state = Work.State.RUNNING);
    communicators.post(new PendingLaunch(works, calls, delayNs), loop.nowNs());
  }

  void onRefuse(Notice.Refuse refusal) {
    Work work = announced.remove(refusal.id());
    if (work != null) {
      end(work);
      work.fail(
          work.overdue != null && refusal.ground() == Notice.Ground.CANCELLED
              ? new RelayTimeoutException(work.overdue, Arrival.NO)
              : refusal.toError());
      onEnded();
    }
  }

  /// Fails what waits for the coordinator, which has gone.
  void refuseAnnounced(String why) {
    List.copyOf(announced.keySet())
        .forEach(id -> onRefuse(new Notice.Refuse(id, Notice.Ground.CLOSED, why)));
  }

  void onMissing(Notice.Missing missing) {
    Work work = announced.get(missing.id());
    if (work != null) {
      work.missing = missing.ranks();
    }
  }

  private void onFinished(Work work) {
    boolean taken = work.isWanted() || !work.plan.onlyReceives();
    if (!taken && !work.plan.transfers.isEmpty()) {
      keepMessages(work);
      return;
    }
    unclaimed.settle(work, taken);
    end(work);
    work.succeed();
    onEnded();
  }

  /// The receive holds its tensors until their bytes have been copied out.
  private void keepMessages(Work work) {
    work.state = Work.State.WAITING;
    work.withdrawn = true;
    doubtful.add(work);
    var _ =
        scratch
            .apply(Unclaimed.bytesToKeep(work))
            .subscribe(
                memory ->
                    loop.execute(() -> {
                      try (memory) {
                        if (pending.contains(work)) {
                          unclaimed.keep(work, memory);
                          post(List.of(work), List.of(), 0);
                        }
                      }
                    }),
                error -> loop.execute(() -> membership.fail(error)));
  }

  void dropUnclaimed() {
    unclaimed.clear();
  }

  /// Lets the operations behind an exclusive one go. Any thread may call it.
  void endExclusive(Work work) {
    // At once, so that the subscriber finds its tensors free.
    work.plan.leases.release();
    loop.execute(() -> {
      exclusive = null;
      // A stand-in for its last step may not have been announced yet.
      while (!steps.isEmpty()) {
        waiting.addFirst(steps.removeLast());
      }
      end(work);
      onEnded();
    });
  }

  private void end(Work work) {
    pending.remove(work);
    doubtful.remove(work);
    standIns -= work.plan.refusal == null ? 0 : 1;
    unclaimed.settle(work, false);
    loop.cancel(work);
    work.release();
  }

  private void onEnded() {
    if (pending.isEmpty()) {
      membership.onDrained();
    }
  }

  @Override
  public void cancel(Work work) {
    loop.execute(() -> withdraw(work));
  }

  /// What is not coordinated is posted all the same, since the other ranks count on it.
  private void withdraw(Work work) {
    if (work.withdrawn || !work.plan.coordinated || !pending.contains(work)) {
      return;
    }
    work.withdrawn = true;
    if (work.state != Work.State.WAITING && work.plan.onlyReceives()) {
      doubtful.add(work);
    }
    if (work.state == Work.State.ANNOUNCED) {
      membership.tellCoordinator(new Notice.Withdraw(work.id));
    } else if (work.state == Work.State.WAITING && work.plan.hasCollective) {
      // It keeps its place, to skip its round. Those ahead of it have deadlines of their own.
      loop.cancel(work);
      work.plan.leases.release();
    } else if (work.state == Work.State.WAITING) {
      waiting.remove(work);
      steps.remove(work);
      end(work);
      if (work.overdue != null) {
        work.fail(new RelayTimeoutException(work.overdue, Arrival.NO));
      }
      onEnded();
    }
  }

  @Override
  public void onDeadline(Work work) {
    if (!work.late) {
      work.late = true;
      loop.schedule(work, lastPartNs(work));
      if (work.state == Work.State.ANNOUNCED) {
        membership.tellCoordinator(new Notice.Ask(work.id));
      }
      return;
    }
    String text =
        work.plan.title
            + " in "
            + info.label()
            + " timed out on rank "
            + info.rank()
            + " after "
            + Timer.describe(work.terms.timeoutNs())
            + ", waiting for "
            + work.waitingFor();
    if (!work.plan.coordinated || work.plan.hasCollective || work.givenUp) {
      Arrival arrival = work.state == Work.State.WAITING ? Arrival.NO : Arrival.MAYBE;
      if (work.state != Work.State.RUNNING) {
        work.release();
      }
      work.fail(new RelayTimeoutException(text, arrival).afterProgress());
      membership.abort(text);
    } else if (work.overdue == null) {
      work.overdue = text;
      loop.schedule(work, GRACE_NS);
      withdraw(work);
    } else {
      // It may be paired, and then gets the group's time to finish.
      work.givenUp = true;
      loop.schedule(work, Math.max(work.terms.timeoutNs(), membership.patienceNs()));
      work.fail(new RelayTimeoutException(work.overdue, Arrival.MAYBE));
    }
  }

  /// Fails every operation. Those that were posted keep their memory until the abort has ended.
  void failAll(Cause cause) {
    List<Work> works = List.copyOf(pending);
    Stream.of(pending, waiting, steps, doubtful).forEach(Collection::clear);
    announced.clear();
    for (Work work : works) {
      loop.cancel(work);
      boolean running = work.state == Work.State.RUNNING;
      if (!running) {
        work.release();
      }
      work.fail(cause.toError(running ? Arrival.MAYBE : Arrival.NO));
    }
  }

  boolean isDrained() {
    return pending.isEmpty();
  }

  long unannouncedCollectives() {
    return unannouncedCollectives;
  }

  @Override
  public boolean isBusy() {
    return communicators.isBusy()
        || !queue().isEmpty()
        || (!announced.isEmpty() && loop.nowNs() - announcedNs < ANSWER_NS);
  }
}
