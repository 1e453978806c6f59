package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.tensor.Tensor;
import java.util.BitSet;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// This rank's standing with the others: notices, the coordinator, failure and leaving. For the
/// loop.
///
/// A rank aborts its communicator only once all have echoed its `abort`, or after 1 s, since an
/// aborted kernel may pass on data that it never received.
final class Membership implements Control.Listener {
  private static final Logger LOG = Loggers.getLogger(Membership.class);
  private static final int COORDINATOR = 0;
  private static final long ECHO_LIMIT_NS = 1_000_000_000;

  private final GroupInfo info;
  private final Loop loop;
  private final Communicators communicators;
  private final long patienceNs;
  private final Sequencer sequencer;
  private final Control control = new Control(this);
  private final Coordinator coordinator;
  private final SplitBarrier splitBarrier;

  /// The ranks that have left, failed or fallen silent.
  private final BitSet gone = new BitSet();

  private final Timer closeTimer = Timer.of(this::onCloseDeadline);
  private final Timer echoTimer = Timer.of(this::abortNow);
  private final Sinks.Empty<Void> ended = Sinks.empty();
  private final Sinks.One<Cause> stopped = Sinks.one();
  private final Sinks.Empty<Void> freed = Sinks.empty();
  private @Nullable Cause closing;
  private volatile @Nullable Cause over;
  private long closeDeadlineNs;
  private boolean ending;
  private int firstLeaver = -1;
  private long collectivesOfLeaver = Long.MAX_VALUE;

  Membership(
      GroupInfo info,
      Loop loop,
      Communicators communicators,
      LongFunction<Mono<Tensor>> scratch,
      long patienceNs) {
    this.info = info;
    this.loop = loop;
    this.communicators = communicators;
    this.patienceNs = patienceNs;
    this.sequencer = new Sequencer(info, loop, communicators, this, scratch);
    this.coordinator = new Coordinator(info.rank() == COORDINATOR ? info.size() : 0, this::tell);
    this.splitBarrier = new SplitBarrier(info, loop, this::tell);
  }

  void start(Relay members) {
    loop.add(sequencer);
    try {
      control.open(members);
    } catch (RuntimeException e) {
      fail(e);
    }
  }

  SplitBarrier splitBarrier() {
    return splitBarrier;
  }

  /// Any thread may ask, as for the next four.
  Sequencer sequencer() {
    return sequencer;
  }

  /// The group's own timeout.
  long patienceNs() {
    return patienceNs;
  }

  Mono<Void> ended() {
    return ended.asMono();
  }

  Mono<Cause> ending() {
    return stopped.asMono();
  }

  /// Completes when the communicators have ended.
  Mono<Void> freed() {
    return freed.asMono();
  }

  /// Throws once this rank has left or the group has failed. Any thread may call it.
  void checkNotOver() {
    Cause cause = over;
    if (cause != null) {
      throw cause.toError(Arrival.NO);
    }
  }

  /// Why a new operation cannot run. A `step` belongs to one that has begun.
  @Nullable Cause refusal(boolean step) {
    return over != null || step ? over : closing;
  }

  void tellCoordinator(Notice notice) {
    if (gone.get(COORDINATOR)) {
      sequencer.refuseAnnounced("rank " + COORDINATOR + " has closed the group");
    } else {
      tell(COORDINATOR, notice);
    }
  }

  private void tell(int rank, Notice notice) {
    if (rank == info.rank()) {
      onNotice(rank, notice);
    } else {
      control.tell(rank, notice);
    }
  }

  @Override
  public void onNotice(int rank, Notice notice) {
    if (notice instanceof Notice.Abort(int lost, String text)) {
      String words = info.label() + " was aborted by rank " + rank + ": " + text;
      gone.set(rank);
      fail(
          lost < 0 ? Cause.closed(words) : arrival -> new PeerLostException(words, lost, arrival),
          lost,
          text);
    } else if (notice instanceof Notice.Leave(long collectives)) {
      gone.set(rank);
      if (over == null) {
        onLeave(rank, collectives);
      }
    } else if (over == null) {
      dispatch(rank, notice);
    }
    abortIfAllKnow();
  }

  private void dispatch(int rank, Notice notice) {
    boolean coordinating = info.rank() == COORDINATOR;
    switch (notice) {
      case Notice.Announce announce when coordinating -> coordinator.announce(rank, announce);
      case Notice.Skip(long id, String refusal) when coordinating ->
          coordinator.skip(rank, id, refusal);
      case Notice.Meet meet when coordinating -> splitBarrier.onMeet(rank, meet);
      case Notice.Met met when rank == COORDINATOR -> splitBarrier.onMet(met);
      case Notice.Withdraw(long id) when coordinating -> coordinator.withdraw(rank, id);
      case Notice.Ask(long id) when coordinating -> coordinator.ask(rank, id);
      case Notice.Go go when rank == COORDINATOR -> sequencer.onGo(go);
      case Notice.Refuse refusal when rank == COORDINATOR -> sequencer.onRefuse(refusal);
      case Notice.Missing missing when rank == COORDINATOR -> sequencer.onMissing(missing);
      default -> throw new ProtocolException("a notice came from or to the wrong rank");
    }
  }

  private void onLeave(int rank, long collectives) {
    splitBarrier.end(Cause.closed("rank " + rank + " has closed the group"));
    if (collectives < collectivesOfLeaver) {
      collectivesOfLeaver = collectives;
      firstLeaver = rank;
    }
    if (info.rank() == COORDINATOR) {
      coordinator.leave(rank);
    } else if (rank == COORDINATOR) {
      sequencer.refuseAnnounced("rank " + COORDINATOR + " has closed the group");
    }
    if (sequencer.unannouncedCollectives() > collectivesOfLeaver) {
      fail(leftEarly());
    } else if (sequencer.isDrained()) {
      onDrained();
    }
  }

  /// Throws if a rank left before this many unannounced collectives.
  void checkAllTookPart(long collectives) {
    if (collectives > collectivesOfLeaver) {
      throw leftEarly();
    }
  }

  private RelayException leftEarly() {
    return new RelayClosedException("rank " + firstLeaver + " has closed the group", Arrival.NO);
  }

  @Override
  public void onSilenced(int rank, Throwable why) {
    if (!gone.get(rank)) {
      gone.set(rank);
      fail(why);
      abortIfAllKnow();
    }
  }

  /// Ends the group over an error, whose kind its operations get.
  void fail(Throwable error) {
    String text =
        error instanceof RelayException ? String.valueOf(error.getMessage()) : error.toString();
    String words = info.label() + " has failed: " + text;
    switch (error) {
      case PeerLostException lost ->
          fail(arrival -> new PeerLostException(words, lost.peer(), arrival), lost.peer(), text);
      case MismatchException _ -> fail(_ -> new MismatchException(words), -1, text);
      case RelayClosedException _ -> fail(Cause.closed(words), -1, text);
      case RelayTimeoutException _ ->
          fail(arrival -> new RelayTimeoutException(words, arrival), -1, text);
      default -> fail(arrival -> new NativeFailureException(words, arrival, error), -1, text);
    }
  }

  void abort(String reason) {
    fail(Cause.closed(info.label() + " was aborted: " + reason), -1, reason);
  }

  /// Whatever was cut off, nothing stays pending.
  void onFault(Throwable fault) {
    fail(fault);
    sequencer.failAll(requireNonNull(over));
  }

  private void fail(Cause why, int lost, String text) {
    if (over != null) {
      return;
    }
    // No retry on a failed group can help, whatever kind of error it has failed of.
    Cause cause = why.afterProgress();
    LOG.debug("Rank {} of {} gives up: {}", info.rank(), info.label(), text);
    stop(cause);
    tellAll(new Notice.Abort(lost, text));
    sequencer.failAll(cause);
    Loop.guarded(() -> ended.tryEmitError(cause.toError(Arrival.NO)));
    loop.schedule(echoTimer, ECHO_LIMIT_NS);
    abortIfAllKnow();
  }

  /// An aborted kernel may pass on what it never received, so the others must fail first.
  private void abortIfAllKnow() {
    if (over != null && openPeers() == 0) {
      abortNow();
    }
  }

  private void abortNow() {
    end(Communicator::abort);
  }

  void close(long deadlineNs) {
    if (over == null && (closing == null || loop.nowNs() + deadlineNs - closeDeadlineNs < 0)) {
      closing = Cause.closed(info.label() + " is closed");
      closeDeadlineNs = loop.nowNs() + deadlineNs;
      loop.schedule(closeTimer, deadlineNs);
      if (sequencer.isDrained()) {
        onDrained();
      }
    }
  }

  void onDrained() {
    if (closing == null || over != null) {
      return;
    }
    if (info.rank() != COORDINATOR || openPeers() < 2) {
      leave(closing);
    } else {
      // Later, since this may be within a call of the coordinator.
      loop.execute(() -> coordinator.leave(COORDINATOR));
    }
  }

  private void onCloseDeadline() {
    if (sequencer.isDrained()) {
      leave(requireNonNull(closing));
    } else {
      abort("it was closed with operations pending");
    }
  }

  private void leave(Cause cause) {
    stop(cause);
    tellAll(new Notice.Leave(sequencer.unannouncedCollectives()));
    Loop.guarded(ended::tryEmitEmpty);
    end(Communicator::close);
  }

  private void stop(Cause cause) {
    over = cause;
    loop.cancel(closeTimer);
    communicators.stop();
    splitBarrier.end(cause);
    Loop.guarded(() -> stopped.tryEmitValue(cause));
  }

  private void end(Consumer<Communicator> how) {
    if (!ending) {
      ending = true;
      loop.cancel(echoTimer);
      var _ =
          communicators
              .end(how)
              .subscribe(
                  null,
                  null,
                  () -> {
                    loop.execute(sequencer::dropUnclaimed);
                    var _ = freed.tryEmitEmpty();
                  });
    }
  }

  /// Those that have gone are told too: one that has failed waits for the echo.
  private void tellAll(Notice notice) {
    control.peers().forEach(rank -> control.tell(rank, notice));
  }

  private int openPeers() {
    return control.peers().size() - gone.cardinality();
  }
}
