package io.tensorrelay.reactive.engine.receive;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Reason;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.MonoSink;

/// A fetch of one offer into the caller's tensors. It belongs to the loop, except for [#dispose()].
final class Get extends Timer implements Operation, Disposable, Incoming.Fetch {
  private final Loop loop;
  private final Fetches fetches;
  private final Offer offer;
  private final LeasedTensors destination;
  private final long timeoutNs;
  private final MonoSink<Completion> sink;
  private @Nullable Incoming claimed;
  private boolean ended;
  private long startNs;

  Get(
      Loop loop,
      Fetches fetches,
      Offer offer,
      LeasedTensors destination,
      long timeoutNs,
      MonoSink<Completion> sink) {
    this.loop = loop;
    this.fetches = fetches;
    this.offer = offer;
    this.destination = destination;
    this.timeoutNs = timeoutNs;
    this.sink = sink;
  }

  Offer offer() {
    return offer;
  }

  @Override
  public LeasedTensors destination() {
    return destination;
  }

  @Override
  public void run() {
    loop.schedule(this, timeoutNs);
    startNs = loop.nowNs();
    fetches.start(this);
  }

  void claim(Incoming incoming) {
    claimed = incoming;
    incoming.claim(this);
  }

  /// Asks for the bytes, and returns false if the destination is not free yet.
  boolean tryAccept() {
    try {
      if (!ended && !destination.isReady()) {
        return false;
      }
      if (!ended) {
        requireNonNull(claimed).accept();
      }
    } catch (RuntimeException e) {
      abort(
          Reason.failed(e),
          arrival -> new NativeFailureException(String.valueOf(e.getMessage()), arrival, e));
    }
    return true;
  }

  @Override
  public void abort(RelayException error) {
    abort(Reason.failed(error), _ -> error);
  }

  /// Ends it from this side. `cause` is null if its subscriber has cancelled.
  void abort(Reason reason, @Nullable Cause cause) {
    if (ended) {
      return;
    }
    if (claimed != null) {
      claimed.refuse(reason, cause);
    } else {
      fetches.onAborted(this, reason);
      destination.release();
      fail(cause);
    }
  }

  @Override
  public void dispose() {
    destination.closeFence();
    loop.execute(() -> abort(Reason.cancelled("its get was cancelled"), null));
  }

  void describe(SnapshotBuilder snapshot) {
    snapshot.add(
        RelaySnapshot.Kind.GET,
        fetches.peer().id(),
        offer.requestId(),
        LeasedTensors.describe(destination.specs()),
        obstacle(),
        startNs);
  }

  private String obstacle() {
    String local = claimed == null ? null : destination.obstacle();
    return local != null
        ? local
        : fetches.peer().label()
            + (claimed == null ? " has not made this offer" : " has not finished sending it");
  }

  @Override
  protected void onDeadline() {
    String message =
        "get of %s from %s timed out after %s: %s"
            .formatted(
                LeasedTensors.describe(destination.specs()),
                fetches.peer().label(),
                Timer.describe(timeoutNs),
                obstacle());
    abort(
        Reason.cancelled("its get timed out"),
        arrival -> new RelayTimeoutException(message, arrival));
  }

  @Override
  public void succeed(Completion completion) {
    destination.release();
    if (end()) {
      Loop.guarded(() -> sink.success(completion));
    }
  }

  /// The tensors may still be held.
  @Override
  public void fail(@Nullable Cause cause) {
    if (end() && cause != null) {
      // On this side it is known: a failed get has delivered nothing.
      Loop.guarded(() -> sink.error(cause.toError(Arrival.NO)));
    }
  }

  private boolean end() {
    if (ended) {
      return false;
    }
    ended = true;
    loop.cancel(this);
    fetches.forget(this);
    return true;
  }
}
