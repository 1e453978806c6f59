package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.receive.Landing;
import io.tensorrelay.reactive.engine.receive.Receiver;
import io.tensorrelay.reactive.engine.send.Outbox;
import io.tensorrelay.reactive.engine.send.Revocations;
import io.tensorrelay.reactive.engine.send.Sender;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.Revocation;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;

/// One side's state of a named stream: who holds it, and how each direction ends. It is the only
/// writer of that. For the loop.
final class NamedStream extends Timer implements Outbox.Owner, Inbox.Owner {
  private enum Ending {
    OPEN,
    REQUESTED,
    ENDED
  }

  private final Loop loop;
  private final Peer peer;
  private final FrameWriter out;
  private final Receiver receiver;
  private final Revocations revocations;
  private final Consumer<NamedStream> onFinished;
  private final String name;
  private final Outbox outbox;
  private final Inbox inbox;
  private final Sinks.One<Map<String, String>> attributes = Sinks.one();
  private final Sinks.One<Map<String, String>> closingAttributes = Sinks.one();
  private final Sinks.Empty<Void> endSent = Sinks.empty();
  private final long startNs;
  private long number;

  /// Whether this side's application holds the stream, and whether the peer's does too.
  private boolean held;

  private boolean joined;

  /// Whether its frames may go. Those of a call need no JOIN for that.
  private boolean bound;

  /// Whether it is a call, which is ended by its owner and never by a `send`.
  private boolean call;

  private Runnable afterFinish = () -> {};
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
  private boolean mayBeSeen;

  private volatile boolean finished;
  private Runnable onUnheardAbort = () -> {};
  private Runnable onHeardAbort = () -> {};

  NamedStream(
      Loop loop,
      Connection connection,
      Sender sender,
      Receiver receiver,
      Landing landing,
      Revocations revocations,
      long number,
      String name,
      Consumer<NamedStream> onFinished) {
    this.loop = loop;
    this.peer = connection.peer();
    this.out = connection.out();
    this.receiver = receiver;
    this.revocations = revocations;
    this.onFinished = onFinished;
    this.number = number;
    this.name = name;
    this.startNs = loop.nowNs();
    this.outbox = new Outbox(sender, number, name, this);
    this.inbox = new Inbox(loop, landing, peer.identity(), name, this);
  }

  String name() {
    return name;
  }

  long number() {
    return number;
  }

  Outbox outbox() {
    return outbox;
  }

  Inbox inbox() {
    return inbox;
  }

  Mono<Map<String, String>> attributes() {
    return attributes.asMono();
  }

  Mono<Map<String, String>> closingAttributes() {
    return closingAttributes.asMono();
  }

  Mono<Void> endSent() {
    return endSent.asMono();
  }

  boolean isHeld() {
    return held;
  }

  void describe(SnapshotBuilder snapshot) {
    String waitingFor =
        !held
            ? "this side has not taken it up"
            : !joined
                ? peer.label() + " has not taken it up"
                : sending == Ending.ENDED
                    ? peer.label()
                        + " has not ended its direction, or this side has not received all of it"
                    : receiving == Ending.ENDED
                        ? "this side has not ended its direction"
                        : "both directions are open";
    snapshot.add(RelaySnapshot.Kind.STREAM, peer.id(), name, "", waitingFor, startNs);
    outbox.describe(snapshot);
  }

  /// Sets what runs if the stream is aborted or the peer hangs up: `heard` if this side may still
  /// have something to finish, and `unheard` if not.
  void onAbort(Runnable heard, Runnable unheard) {
    onHeardAbort = heard;
    onUnheardAbort = unheard;
  }

  /// Opens it from this side. The peer has `timeoutNs` to take it up.
  void open(Map<String, String> opening, long timeoutNs) {
    held = true;
    mayBeSeen = true;
    takeUpNs = timeoutNs;
    out.begin(FrameType.OPEN, number).string(name).attributes(opening).end();
    loop.schedule(this, timeoutNs);
  }

  /// Opens it as a call, which may make this many offers before it has heard of any demand.
  void openCall(Map<String, String> opening, int offers) {
    held = true;
    mayBeSeen = true;
    out.begin(FrameType.OPEN, number).string(name).attributes(opening).end();
    becomeCall();
    outbox.onLimit(offers, Interest.NONE);
  }

  void becomeCall() {
    call = true;
    bind();
  }

  boolean isCall() {
    return call;
  }

  /// Sets what runs, as a command, when it has finished.
  void afterFinish(Runnable action) {
    afterFinish = action;
    if (finished) {
      loop.execute(action);
    }
  }

  /// Whether the peer takes no more of what this side sends.
  boolean isUnheard() {
    return stoppedByPeer || finished;
  }

  /// Fails one that this side could not open.
  void refuse(Cause cause) {
    held = true;
    onReset(Reason.cancelled("it was never opened"), cause);
  }

  /// The peer has opened it, under this number.
  void onOpen(long peersNumber, Map<String, String> opening) {
    number = peersNumber;
    mayBeSeen = true;
    Loop.guarded(() -> attributes.tryEmitValue(opening));
  }

  /// Takes up one that the peer has opened.
  void takeUp(Map<String, String> opening) {
    held = true;
    out.begin(FrameType.JOIN, number).attributes(opening).end();
    join();
  }

  void onJoin(Map<String, String> opening) {
    Loop.guarded(() -> attributes.tryEmitValue(opening));
    join();
  }

  private void join() {
    joined = true;
    loop.cancel(this);
    bind();
  }

  private void bind() {
    if (!bound) {
      bound = true;
      outbox.join(number);
      inbox.bind(receiver, number);
    }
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

  /// Only a side that has ended, or that did nothing but receive, closes without a cancel. An end
  /// does not count if puts were `revoked` before it came, since those can never arrive.
  void close(Revocation unended, boolean revoked) {
    boolean onlyReceived = !outbox.wasUsed() && (inbox.wasUsed() || receiving == Ending.ENDED);
    boolean open = sending == Ending.OPEN || (isEnding() && revoked);
    if (open && !onlyReceived) {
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
      out.begin(FrameType.RESET, number).reason(reason).end();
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

  void onLimit(long limit, Interest interest) {
    peerListened |= interest.isSubscribed();
    outbox.onLimit(limit, interest);
  }

  void onEnd(Map<String, String> closing) {
    receiving = Ending.ENDED;
    // A server's END goes on to say why it has left a gap, and no other can.
    boolean truncated = inbox.hasGap() && !(call && peer.role() == Peer.Role.FOLLOWER);
    inbox.end(
        truncated
            ? Cause.closed(subject() + " has ended behind a lost element").afterProgress()
            : null);
    Loop.guarded(() -> closingAttributes.tryEmitValue(closing));
    flush();
    dismissIfHungUp();
  }

  void onStop(Reason reason) {
    Cause cause = reason.from(peer.label(), subject());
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
      loop.execute(outbox.hasOffered() ? onHeardAbort : onUnheardAbort);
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
    if (stoppedByPeer || call) {
      flush();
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
        peer.label() + " has not taken up " + subject() + " within " + Timer.describe(takeUpNs);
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

  void stopReceiving(String why) {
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
    if (!bound || finished) {
      return;
    }
    if (receiving == Ending.REQUESTED) {
      receiving = Ending.ENDED;
      inbox.mentionSubscriber();
      out.begin(FrameType.STOP, number).reason(stopReason).end();
    }
    if (sending == Ending.REQUESTED && outbox.isDrained()) {
      sending = Ending.ENDED;
      out.begin(FrameType.END, number).attributes(endAttributes).end();
      Loop.guarded(() -> endSent.tryEmitEmpty());
    }
    if (sending == Ending.ENDED && receiving == Ending.ENDED) {
      finish();
    }
  }

  private void finish() {
    finished = true;
    loop.cancel(this);
    onFinished.accept(this);
    if (call) {
      loop.execute(afterFinish);
    }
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
    loop.execute(heard ? onHeardAbort : onUnheardAbort);
  }
}
