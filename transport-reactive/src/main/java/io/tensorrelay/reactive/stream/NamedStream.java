package io.tensorrelay.reactive.stream;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.transfer.Inbox;
import io.tensorrelay.reactive.transfer.Outbox;
import io.tensorrelay.reactive.transfer.Receiver;
import io.tensorrelay.reactive.transfer.Revocations;
import io.tensorrelay.reactive.transfer.Revocations.Revocation;
import io.tensorrelay.reactive.transfer.Sender;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.Reason;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Sinks;

/// One side's state of a named stream: who holds it, and how each direction ends. For the loop.
final class NamedStream extends Timer implements Outbox.Owner, Inbox.Owner {
  private enum Ending {
    OPEN,
    REQUESTED,
    ENDED
  }

  final String name;
  final Outbox outbox;
  final Inbox inbox;
  final Sinks.One<Map<String, String>> attributes = Sinks.one();
  final Sinks.One<Map<String, String>> closingAttributes = Sinks.one();
  final Sinks.Empty<Void> endSent = Sinks.empty();
  private final StreamTable table;
  private final Wiring wiring;
  private final Revocations revocations;
  private final long startNs;

  long number;

  /// The number under which the peer opened it at the same time, or 0.
  long crossedNumber;

  /// Whether this side's application holds the stream, and whether the peer's does too.
  boolean held;

  boolean joined;

  private Ending sending = Ending.OPEN;
  private Ending receiving = Ending.OPEN;
  private Map<String, String> endAttributes = Map.of();
  private Reason stopReason = Reason.cancelled("");
  private long takeUpNs;
  private boolean stoppedByPeer;
  private boolean peerListened;
  private boolean hungUp;

  /// Whether the peer's application may have the stream. No JOIN is needed for that: a handler can
  /// run, and die, before its JOIN has left.
  boolean mayBeSeen;

  private volatile boolean finished;
  private Runnable onUnheardAbort = () -> {};
  private Runnable onHeardAbort = () -> {};

  NamedStream(
      StreamTable table,
      Wiring wiring,
      Sender sender,
      Receiver receiver,
      long number,
      String name) {
    this.startNs = wiring.loop().nowNs();
    this.table = table;
    this.revocations = sender.revocations();
    this.wiring = wiring;
    this.number = number;
    this.name = name;
    this.outbox = new Outbox(sender, number, name, this);
    this.inbox = new Inbox(receiver, number, name, this);
  }

  void describe(Survey survey) {
    String peer = wiring.peer().label();
    String waitingFor =
        !held
            ? "this rank has not taken it up"
            : !joined
                ? peer + " has not taken it up"
                : sending == Ending.ENDED
                    ? peer + " has not ended its direction, or this rank has not received all of it"
                    : receiving == Ending.ENDED
                        ? "this rank has not ended its direction"
                        : "both directions are open";
    survey.add(RelaySnapshot.Kind.STREAM, wiring.peer().rank(), name, "", waitingFor, startNs);
    outbox.describe(survey);
  }

  /// Sets what runs if the stream is aborted or the peer hangs up: `heard` if this side may still
  /// have something to finish, and `unheard` if not.
  void onAbort(Runnable heard, Runnable unheard) {
    onHeardAbort = heard;
    onUnheardAbort = unheard;
  }

  void awaitJoin(long timeoutNs) {
    takeUpNs = timeoutNs;
    wiring.loop().schedule(this, timeoutNs);
  }

  void join() {
    joined = true;
    wiring.loop().cancel(this);
    outbox.join(number);
    inbox.join(number);
    flush();
  }

  /// Ends this direction behind the puts made so far.
  void end(Map<String, String> closing) {
    if (sending == Ending.OPEN && !finished) {
      sending = Ending.REQUESTED;
      endAttributes = closing;
      revocations.markEnded(name);
      outbox.seal(Cause.closed(subject() + " has been ended by this side"));
      flush();
    }
  }

  /// Only a side that has ended, or that did nothing but receive, closes without a cancel.
  void close(Revocation unended) {
    boolean onlyReceived = !outbox.wasUsed() && (inbox.wasUsed() || receiving == Ending.ENDED);
    if (sending == Ending.OPEN && !onlyReceived) {
      onRevoked(unended);
    }
    end(Map.of());
    stopReceiving("it closed the stream");
  }

  /// Callable from any thread.
  boolean isFinished() {
    return finished;
  }

  @Override
  public boolean mayBeSeen() {
    return mayBeSeen;
  }

  @Override
  public void onRevoked(Revocation why) {
    reset(why.reason(), why.cause());
  }

  /// Ends both directions from this side. The peer hears `reason`, and this side `cause`.
  void reset(Reason reason, Cause given) {
    if (!finished) {
      Cause cause = mayBeSeen ? given.afterProgress() : given;
      finish();
      // Behind the WITHDRAW of each put, so that only what has arrived comes before the error.
      outbox.abort(reason, cause);
      wiring.begin(FrameType.RESET, number).reason(reason).end();
      inbox.discard(reason, cause);
      abort(reason, cause);
    }
  }

  static Revocation cancellation(String name, String reason) {
    return new Revocation(
        Reason.cancelled(reason), Cause.closed(subject(name) + " was cancelled: " + reason));
  }

  static Revocation failure(String name, Throwable error) {
    Reason reason = Reason.failed(error);
    return new Revocation(reason, Cause.closed(subject(name) + " has failed: " + reason.text()));
  }

  void onLimit(long limit, boolean subscribed) {
    peerListened |= subscribed;
    outbox.onLimit(limit, subscribed);
  }

  void onAttributes(Map<String, String> opening) {
    Loop.guarded(() -> attributes.tryEmitValue(opening));
  }

  void onEnd(Map<String, String> closing) {
    receiving = Ending.ENDED;
    inbox.end(null);
    Loop.guarded(() -> closingAttributes.tryEmitValue(closing));
    flush();
    dismissIfHungUp();
  }

  void onStop(Reason reason) {
    Cause cause = reason.from(wiring.peer().label(), subject());
    stoppedByPeer = true;
    hungUp = peerListened && sending == Ending.OPEN;
    sending = Ending.ENDED;
    outbox.stop(cause);
    Loop.guarded(() -> endSent.tryEmitEmpty());
    flush();
    dismissIfHungUp();
  }

  /// A peer that waited for an answer and has stopped wants nothing more of a handler, unless that
  /// is still taking what the peer sends.
  private void dismissIfHungUp() {
    if (hungUp && (receiving != Ending.OPEN || !inbox.hasSubscriber())) {
      hungUp = false;
      // The peer may have had its whole answer, and the handler be cleaning up.
      wiring.loop().execute(outbox.hasOffered() ? onHeardAbort : onUnheardAbort);
    }
  }

  /// Ends both directions because the peer did, or the link. What has landed is still emitted.
  void onReset(Reason reason, Cause given) {
    mayBeSeen &= joined || !reason.isRefusal();
    Cause cause = mayBeSeen ? given.afterProgress() : given;
    finish();
    outbox.abort(reason, cause);
    abort(reason, cause);
  }

  @Override
  public void onDrained() {
    flush();
  }

  @Override
  public void onSendEnded(@Nullable Throwable error, boolean cancelled, boolean keepOpen) {
    if (stoppedByPeer) {
      return;
    }
    if (error != null) {
      onRevoked(failure(name, error));
    } else if (cancelled) {
      onRevoked(cancellation(name, "its send was cancelled"));
    } else if (!keepOpen) {
      end(Map.of());
    }
    flush();
  }

  @Override
  public void onCancelled() {
    stopReceiving("its subscriber cancelled");
  }

  @Override
  protected void onDeadline() {
    String message =
        wiring.peer().label()
            + " has not taken up "
            + subject()
            + " within "
            + Timer.describe(takeUpNs);
    reset(
        Reason.cancelled("it was not taken up in time"),
        arrival -> new RelayTimeoutException(message, arrival));
  }

  /// Whether an END that was asked for has yet to be sent.
  boolean isEnding() {
    return sending == Ending.REQUESTED;
  }

  String subject() {
    return subject(name);
  }

  private static String subject(String name) {
    return "stream '" + Limits.printable(name) + "'";
  }

  private void stopReceiving(String why) {
    if (receiving != Ending.OPEN && inbox.hasSubscriber()) {
      // The subscriber has all but finished, and gets the rest.
      return;
    }
    Cause cause = Cause.closed("this side has stopped receiving on " + subject());
    if (receiving == Ending.OPEN && !finished) {
      receiving = Ending.REQUESTED;
      stopReason = Reason.cancelled(why);
      inbox.end(cause);
      Loop.guarded(() -> closingAttributes.tryEmitError(cause.toError(Arrival.NO)));
      flush();
    }
    inbox.discard(Reason.cancelled(why), cause);
  }

  /// Sends the ends that are due, and finishes the stream after the second.
  private void flush() {
    if (!joined || finished) {
      return;
    }
    if (receiving == Ending.REQUESTED) {
      receiving = Ending.ENDED;
      inbox.mentionSubscriber();
      wiring.begin(FrameType.STOP, number).reason(stopReason).end();
    }
    if (sending == Ending.REQUESTED && outbox.isDrained()) {
      sending = Ending.ENDED;
      wiring.begin(FrameType.END, number).attributes(endAttributes).end();
      Loop.guarded(() -> endSent.tryEmitEmpty());
    }
    if (sending == Ending.ENDED && receiving == Ending.ENDED) {
      finish();
    }
  }

  private void finish() {
    finished = true;
    wiring.loop().cancel(this);
    table.remove(this);
  }

  private void abort(Reason reason, Cause cause) {
    boolean heard = receiving == Ending.OPEN && inbox.hasSubscriber();
    inbox.end(cause);
    inbox.refuseEmitted(reason, cause);
    RelayException error = cause.toError(Arrival.NO);
    Loop.guarded(() -> attributes.tryEmitError(error));
    Loop.guarded(() -> closingAttributes.tryEmitError(error));
    Loop.guarded(() -> endSent.tryEmitError(error));
    // As a command, so that a `send` gets its error first.
    wiring.loop().execute(heard ? onHeardAbort : onUnheardAbort);
  }
}
