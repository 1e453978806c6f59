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
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.observe.Observers;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.observe.Transfer;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.Reason;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;

/// One message on its way out. It is made on the subscriber's thread, and belongs to the loop after
/// that, except for [#dispose()].
///
/// It has two ends. Its listener hears the outcome at once. Its slot, credit and tensors are given
/// back only when the receiver and the device have both let go.
public final class Put extends Timer implements Runnable, Disposable, CopyListener {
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

  private long startNs;
  private long creditWaitNs = -1;
  private @Nullable Outbox outbox;
  private boolean signalled;
  private boolean settled;
  private @Nullable Completion completion;
  private @Nullable RuntimeException error;
  private volatile long id;
  private volatile boolean cancelled;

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
    // The loop publishes the id and then reads the flag, so one of us sees the other.
    long offered = id;
    if (offered != 0) {
      outbox().sender.revoke(offered);
    }
    loop.execute(() -> {
      if (outbox != null) {
        abandon();
      }
    });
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
    return cancelled;
  }

  @Override
  public boolean isAbandoned() {
    return settled || cancelled;
  }

  @Override
  public void onCopied(@Nullable Cause failure) {
    chunks--;
    if (failure != null) {
      fail(failure);
    }
    outbox().sender.onChunkDone(this);
  }

  /// Ends a cancelled put.
  void abandon() {
    end(null, withdrawal("the sender cancelled it"));
  }

  /// Fails the put now, and withdraws it. It does nothing to one that has its outcome.
  public void fail(Cause cause) {
    fail(cause, null);
  }

  /// As [#fail(Cause)], giving the receiver this reason in place of the error's words.
  void fail(Cause cause, @Nullable Reason reason) {
    if (!settled) {
      Arrival arrival = id == 0 ? Arrival.NO : key.isEmpty() ? Arrival.MAYBE : Arrival.MAYBE_KEYED;
      RelayException failure = cause.toError(arrival);
      end(failure, reason != null ? reason : withdrawal(String.valueOf(failure.getMessage())));
    }
  }

  /// A get that crosses the withdrawal of a parked offer fails as one that came after it would.
  private Reason withdrawal(String text) {
    return new Reason(state == State.PARKED ? Reason.Kind.WITHDRAWN : Reason.Kind.CANCELLED, text);
  }

  private void end(@Nullable RuntimeException failure, Reason reason) {
    if (!settled) {
      settled = true;
      loop.cancel(this);
      // Revoked before anyone hears, since they may then overwrite the source.
      outbox().sender.withdraw(this, reason);
      signal(null, failure);
    }
  }

  void succeed(Completion result) {
    boolean first = !settled;
    settled = true;
    loop.cancel(this);
    // Given back first, so that the subscriber finds its tensor and its credit free.
    outbox().sender.tryFinish(this);
    if (first) {
      signal(result, null);
      outbox().onSettled();
    }
  }

  private void signal(@Nullable Completion result, @Nullable RuntimeException failure) {
    signalled = true;
    completion = result;
    error = failure;
    Observers observers = outbox().sender.wiring().host().observers();
    if (observers.isOn()) {
      observers.report(toReport());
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
