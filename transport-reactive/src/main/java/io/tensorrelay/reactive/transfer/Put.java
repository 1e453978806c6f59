package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.credit.CreditPool;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Operation;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.observe.Transfer;
import io.tensorrelay.reactive.transfer.Revocations.Revocation;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.Reason;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;

/// One message on its way out. It is made on the subscriber's thread, and belongs to the loop after
/// that, except for [#dispose()] and [#revoke].
///
/// It has two ends. Its listener hears the outcome at once. Its slot, credit and tensors are given
/// back only when the receiver and the device have both let go.
public final class Put extends Timer implements Operation, Disposable, CopyListener {
  /// Hears about a put, on the loop.
  public interface Listener {
    /// The put is in its stream's queue, or is about to fail.
    default void onQueued(Put put) {}

    default void onOffered(Offer offer) {}

    /// Whether this is a `send` that waits in line to make its elements, when there is a line.
    default boolean takesTurns() {
      return false;
    }

    /// Called once. Without an error and without a completion, the put was cancelled.
    void onOutcome(Put put, @Nullable Completion completion, @Nullable RuntimeException error);
  }

  /// How a put came about.
  public enum Kind {
    SINGLE,
    /// An element of `send` whose deadline counts every wait.
    ELEMENT,
    /// An element of `send` that may wait for demand without limit.
    PATIENT_ELEMENT,
    PREPARED;

    boolean isElement() {
      return this == ELEMENT || this == PATIENT_ELEMENT;
    }
  }

  enum State {
    QUEUED,
    /// Offered with a credit, and not yet answered.
    OFFERED,
    /// Waiting for the receiver, without a credit.
    PARKED,
    /// Accepted after parking, and waiting for a credit.
    ACCEPTED,
    MOVING,
    COMMITTED,
    FINISHED
  }

  final Parcel parcel;
  final Kind kind;
  final String key;
  final Listener listener;
  private final Loop loop;
  private final Supplier<Outbox> target;
  private final long timeoutNs;

  State state = State.QUEUED;
  CreditPool.@Nullable Credit credit;
  @Nullable Put previous;
  @Nullable Put next;

  /// The key that its OFFER lent, or -1.
  long loan = -1;

  /// The next chunk to start, and how large the receiver lets it be.
  int part;

  long offset;
  long chunkLimit;

  /// Chunks that a route or the copier has not finished with.
  int chunks;

  /// Whether the receiver has said its last word.
  boolean answered;

  // Guarded by the revocations, for a put on a named stream or of a request.
  @Nullable Revocations revocations;
  String name = "";
  @Nullable Put older;
  @Nullable Put newer;
  boolean beforeEnd;

  private long startNs;
  private long creditWaitNs = -1;
  private @Nullable Outbox outbox;
  private boolean signalled;
  private boolean settled;
  private boolean ending;
  private @Nullable Completion completion;
  private @Nullable RuntimeException error;
  private volatile long id;
  private volatile boolean cancelled;
  private volatile @Nullable Revocation revocation;

  /// Makes a put, which starts when the loop runs it. `target` is called there.
  public Put(
      Host host,
      Supplier<Outbox> target,
      Parcel parcel,
      Kind kind,
      TransferOptions options,
      Listener listener) {
    this.loop = host.loop();
    this.target = target;
    this.parcel = parcel;
    this.kind = kind;
    this.key = options.key();
    this.timeoutNs = host.timeoutNs(options);
    this.listener = listener;
  }

  @Override
  public void run() {
    outbox = target.get();
    startNs = loop.nowNs();
    loop.schedule(this, timeoutNs);
    outbox.add(this);
  }

  /// Cancels, from any thread. Once this returns, the source may be overwritten.
  @Override
  public void dispose() {
    cancelled = true;
    takeBack();
    loop.execute(() -> {
      if (outbox != null) {
        abandon();
      }
    });
  }

  /// As [#dispose()], but the put fails, and the caller sends the loop the command that ends it.
  void revoke(Revocation why) {
    revocation = why;
    takeBack();
  }

  private void takeBack() {
    // The loop publishes the id and then reads the flag, so one of us sees the other.
    long offered = id;
    if (offered != 0) {
      outbox().sender.revoke(offered);
    }
    parcel.abandon();
  }

  @Override
  public void abort(RelayException failure) {
    if (outbox != null && (id != 0 || outbox.queued.snapshot().contains(this))) {
      fail(_ -> failure);
    } else if (!signalled) {
      settled = true;
      loop.cancel(this);
      parcel.release();
      signal(null, failure);
    }
  }

  public boolean wasOffered() {
    return id != 0;
  }

  public long bytes() {
    return parcel.bytes;
  }

  public boolean isFromHost() {
    return parcel.leases.length > 0 && !parcel.span(0).isOnGpu();
  }

  /// Whether its listener has heard the outcome.
  public boolean isSignalled() {
    return signalled;
  }

  public @Nullable Completion completion() {
    return completion;
  }

  public @Nullable RuntimeException error() {
    return error;
  }

  Outbox outbox() {
    return requireNonNull(outbox);
  }

  long id() {
    return id;
  }

  void setId(long assigned) {
    id = assigned;
  }

  boolean isCancelled() {
    return cancelled || revocation != null;
  }

  @Override
  public boolean isAbandoned() {
    return settled || isCancelled();
  }

  @Override
  public void onCopied(@Nullable Cause failure) {
    chunks--;
    if (failure != null) {
      fail(failure);
    }
    outbox().sender.onChunkDone(this);
  }

  @Override
  public void onThrown(Throwable thrown) {
    outbox().sender.onThrown(thrown);
  }

  /// Ends a put that was cancelled or revoked.
  void abandon() {
    Revocation why = revocation;
    if (!cancelled && why != null) {
      fail(why.cause());
    } else if (!settled) {
      var _ = noteFailure();
      end(null, withdrawal("the sender cancelled it"));
    }
  }

  /// Fails the put now, and withdraws it. It does nothing to one that has its outcome.
  public void fail(Cause cause) {
    fail(cause, null);
  }

  /// As [#fail(Cause)], giving the receiver this reason in place of the error's words.
  void fail(Cause cause, @Nullable Reason reason) {
    Revocation why = revocation;
    if (why != null && !settled && !ending) {
      // The command that goes with it may be behind, and the stream must end as that says.
      ending = true;
      outbox().owner().onRevoked(why);
    }
    if (!settled) {
      RelayException failure = (why != null ? why.cause() : cause).toError(noteFailure());
      Reason told = why != null ? why.reason() : reason;
      end(failure, told != null ? told : withdrawal(String.valueOf(failure.getMessage())));
    }
  }

  /// Returns what a put that ends without a completion knows of its tensor.
  private Arrival noteFailure() {
    if (key.isEmpty()) {
      return id == 0 ? Arrival.NO : Arrival.MAYBE;
    }
    return outbox().keys().onFailed(this, loop.nowNs());
  }

  /// A parked offer has simply expired for the receiver, whether or not a get has just claimed it.
  private Reason withdrawal(String text) {
    return new Reason(state == State.PARKED ? Reason.Kind.WITHDRAWN : Reason.Kind.CANCELLED, text);
  }

  private void end(@Nullable RuntimeException failure, Reason reason) {
    settled = true;
    loop.cancel(this);
    try {
      // Revoked before anyone hears, since they may then overwrite the source.
      outbox().sender.withdraw(this, reason);
    } finally {
      signal(null, failure);
    }
  }

  void succeed(Completion result) {
    boolean first = !settled;
    if (first && cancelled) {
      // Its subscriber will not hear this, and may retry.
      var _ = noteFailure();
    } else if (first && !key.isEmpty()) {
      outbox().keys().onSucceeded(this);
    }
    settled = true;
    loop.cancel(this);
    try {
      // Given back first, so that the subscriber finds its tensor and its credit free.
      outbox().sender.tryFinish(this);
    } finally {
      if (first) {
        signal(result, null);
        outbox().onSettled();
      }
    }
  }

  private void signal(@Nullable Completion result, @Nullable RuntimeException failure) {
    signalled = true;
    completion = result;
    error = failure;
    if (revocations != null) {
      revocations.remove(this);
    }
    if (outbox != null && outbox.sender.wiring().host().observers().isOn()) {
      Loop.guarded(() -> outbox().sender.wiring().host().observers().report(toReport()));
    }
    try {
      listener.onOutcome(this, result, failure);
    } catch (Throwable e) {
      Loop.report(e);
    }
  }

  Transport transport() {
    return outbox().sender.wiring().routes().transportOf(parcel.mainDevice());
  }

  /// What the application carries to the peer of a prepared put.
  Offer toOffer() {
    Wiring wiring = outbox().sender.wiring();
    return new Offer(
        wiring.host().settings().identity().engineId(),
        wiring.host().rank(),
        wiring.peer().rank(),
        wiring.peer().epoch(),
        id,
        outbox().name,
        List.of(parcel.specs),
        parcel.device(0),
        Map.of());
  }

  private Transfer toReport() {
    String outcome =
        completion != null
            ? Transfer.COMPLETED
            : error == null ? Transfer.CANCELLED : Transfer.outcomeOf(error);
    return new Transfer(
        true,
        outbox().sender.peer().rank(),
        transport().name(),
        outbox().name,
        bytes(),
        outcome,
        loop.nowNs() - startNs,
        creditWaitNs);
  }

  void onCredit() {
    if (creditWaitNs < 0) {
      creditWaitNs = Math.min(loop.nowNs() - startNs, loop.nowNs() - outbox().demandNs());
    }
  }

  void describe(Survey survey) {
    Outbox box = outbox();
    String waitingFor =
        settled
            ? "it has ended, and the receiver or the device has not let go"
            : box.obstacle(this);
    survey.add(
        RelaySnapshot.Kind.PUT,
        box.sender.peer().rank(),
        box.name,
        Parcel.describe(parcel.specs),
        waitingFor,
        startNs);
  }

  @Override
  protected void onDeadline() {
    Outbox box = outbox();
    if (kind == Kind.PATIENT_ELEMENT) {
      long leftNs = box.isStarved(this) ? timeoutNs : box.demandNs() + timeoutNs - loop.nowNs();
      if (leftNs > 0) {
        loop.schedule(this, leftNs);
        return;
      }
    }
    String message =
        "put of "
            + subject()
            + " to "
            + box.sender.peer().label()
            + (kind == Kind.PREPARED ? " expired" : " timed out")
            + " after "
            + Timer.describe(timeoutNs)
            + ": "
            + box.obstacle(this);
    fail(arrival -> new RelayTimeoutException(message, arrival));
  }

  String subject() {
    String name = outbox().name;
    String where = kind == Kind.PREPARED ? " for request '" : " on stream '";
    return Parcel.describe(parcel.specs)
        + (name.isEmpty() ? "" : where + Limits.printable(name) + "'");
  }
}
