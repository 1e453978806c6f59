package io.tensorrelay.reactive.collective;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Poller;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Deque;
import java.util.HashMap;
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
/// An operation waits for its tensors, is announced to the [Arbiter] where the ranks agree first,
/// and is then posted.
final class Sequencer implements Poller {
  private static final int MAX_PENDING = 65_536;

  /// How long the arbiter's answer counts as near. The other ranks may still be in the last
  /// collective, and all of them would wait for a rank that had dozed off.
  private static final long ANSWER_NS = 30_000_000;

  private final Seat seat;
  private final Loop loop;
  private final Channels channels;
  private final Membership membership;
  private final LongFunction<Mono<Tensor>> scratch;
  private final Set<Work> pending = new LinkedHashSet<>();
  private final Deque<Work> waiting = new ArrayDeque<>();
  private final Deque<Work> steps = new ArrayDeque<>();
  private final Map<Long, Work> announced = new HashMap<>();
  private final Consumer<Work> onFinished = this::onFinished;
  private @Nullable Work turn;
  private long lastId;
  private long announcedNs;
  private long unannouncedCollectives;

  Sequencer(
      Seat seat,
      Loop loop,
      Channels channels,
      Membership membership,
      LongFunction<Mono<Tensor>> scratch) {
    this.seat = seat;
    this.loop = loop;
    this.channels = channels;
    this.membership = membership;
    this.scratch = scratch;
  }

  void admit(Work work) {
    Cause refusal = membership.refusal(work.role == Work.Role.STEP);
    if (refusal != null || pending.size() >= MAX_PENDING) {
      work.release();
      work.fail(
          refusal != null
              ? refusal.toError(Arrival.NO)
              : new RejectedException(
                  seat.label() + " has " + MAX_PENDING + " operations pending", true));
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

  /// The end of an operation's time, in which the arbiter is asked whom it waits for.
  private static long lastPartNs(Work work) {
    return Math.min(work.terms.timeoutNs() / 4, 500_000_000);
  }

  @Override
  public int poll() {
    if (pending.isEmpty()) {
      return 0;
    }
    try {
      return advance() + channels.poll(loop.nowNs(), onFinished);
    } catch (RuntimeException e) {
      membership.fail(e);
      return 1;
    }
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
    return turn == null ? waiting : steps;
  }

  private boolean mayStart(Work work) {
    if (work.plan.arbitrated) {
      return work.withdrawn || work.isReady();
    }
    // What is posted unannounced must not overtake a transfer that the arbiter has yet to place.
    return (seat.checked() || announced.isEmpty()) && work.isReady();
  }

  private void start(Work work) {
    if (work.role == Work.Role.TURN) {
      turn = work;
      work.state = Work.State.RUNNING;
      loop.cancel(work);
      work.succeed();
    } else if (work.plan.arbitrated) {
      announce(work);
    } else {
      unannouncedCollectives += work.plan.hasCollective ? 1 : 0;
      membership.checkAllTookPart(unannouncedCollectives);
      post(List.of(work), work.plan.together, 0);
    }
  }

  private void announce(Work work) {
    work.state = Work.State.ANNOUNCED;
    announced.put(work.id, work);
    announcedNs = loop.nowNs();
    // A withdrawn collective still takes its round, but its tensors may not be ready: it must not
    // go.
    membership.tellArbiter(
        work.withdrawn ? new Notice.Skip(work.id) : work.plan.announcement(work.id));
  }

  void onGo(Notice.Go go) {
    List<Work> works = go.ids().stream().map(id -> requireNonNull(announced.get(id))).toList();
    List<Call> calls = new ArrayList<>();
    works.forEach(work -> calls.addAll(work.plan.together));
    for (Notice.Pairing pairing : go.transfers()) {
      Work work = requireNonNull(announced.get(pairing.id()));
      work.source = seat.checkRank("peer", pairing.peer());
      calls.add(work.plan.transfers.get(pairing.index()).with(pairing.peer()));
    }
    go.ids().forEach(announced::remove);
    post(works, calls, seat.headStart().beforeNs(calls));
  }

  private void post(List<Work> works, List<Call> calls, long delayNs) {
    works.forEach(work -> work.state = Work.State.RUNNING);
    channels.post(new Flight(works, calls, delayNs), loop.nowNs());
  }

  void onRefuse(Notice.Refuse refusal) {
    Work work = announced.remove(refusal.id());
    if (work != null) {
      end(work);
      work.fail(refusal.toError());
      onEnded();
    }
  }

  /// Fails what waits for the arbiter, which has gone.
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
    end(work);
    work.succeed();
    onEnded();
  }

  /// Lets the operations behind a turn go. Any thread may call it.
  void endTurn(Work work) {
    loop.execute(() -> {
      turn = null;
      end(work);
      onEnded();
    });
  }

  private void end(Work work) {
    pending.remove(work);
    loop.cancel(work);
    work.release();
  }

  private void onEnded() {
    if (pending.isEmpty()) {
      membership.onDrained();
    }
  }

  /// Any thread may call it.
  void cancel(Work work) {
    loop.execute(() -> withdraw(work));
  }

  /// What is not arbitrated is posted all the same, since the other ranks count on it.
  private void withdraw(Work work) {
    if (work.withdrawn || !work.plan.arbitrated || !pending.contains(work)) {
      return;
    }
    work.withdrawn = true;
    if (work.state == Work.State.ANNOUNCED) {
      membership.tellArbiter(new Notice.Withdraw(work.id));
    } else if (work.state == Work.State.WAITING && work.plan.hasCollective) {
      // It keeps its place, to skip its round. Those ahead of it have deadlines of their own.
      loop.cancel(work);
    } else if (work.state == Work.State.WAITING) {
      waiting.remove(work);
      steps.remove(work);
      end(work);
      onEnded();
    }
  }

  void onDeadline(Work work) {
    if (!work.late) {
      work.late = true;
      loop.schedule(work, lastPartNs(work));
      if (work.state == Work.State.ANNOUNCED) {
        membership.tellArbiter(new Notice.Ask(work.id));
      }
      return;
    }
    String text =
        work.plan.title
            + " in "
            + seat.label()
            + " timed out on rank "
            + seat.rank()
            + " after "
            + Timer.describe(work.terms.timeoutNs())
            + ", waiting for "
            + work.waitingFor();
    work.fail(
        new RelayTimeoutException(
            text, work.state == Work.State.WAITING ? Arrival.NO : Arrival.MAYBE));
    if (work.plan.arbitrated && !work.plan.hasCollective && !work.overdue) {
      // It may have been paired at the last moment, and then gets the group's time to finish.
      work.overdue = true;
      loop.schedule(work, Math.max(work.terms.timeoutNs(), membership.patienceNs()));
      withdraw(work);
    } else {
      membership.abort(text);
    }
  }

  /// Fails every operation. Those that were posted keep their memory until the abort has ended.
  void failAll(Cause cause) {
    List<Work> works = List.copyOf(pending);
    Stream.of(pending, waiting, steps).forEach(Collection::clear);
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
    return channels.isBusy()
        || !queue().isEmpty()
        || (!announced.isEmpty() && loop.nowNs() - announcedNs < ANSWER_NS);
  }
}
