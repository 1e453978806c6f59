package io.tensorrelay.reactive.transfer;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Operation;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Reason;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.MonoSink;

/// A fetch of one offer into the caller's tensors. It belongs to the loop, except for [#dispose()].
public final class Get extends Timer implements Operation, Disposable {
  final Offer offer;
  final Parcel parcel;
  private final Receiver receiver;
  private final MonoSink<Completion> sink;
  private final long timeoutNs;

  @Nullable Incoming claimed;
  boolean ended;
  private long startNs;

  /// Makes a get, which starts when the loop runs it.
  public Get(
      Receiver receiver, Offer offer, Parcel parcel, long timeoutNs, MonoSink<Completion> sink) {
    this.receiver = receiver;
    this.offer = offer;
    this.parcel = parcel;
    this.timeoutNs = timeoutNs;
    this.sink = sink;
  }

  @Override
  public void run() {
    startNs = receiver.loop().nowNs();
    receiver.loop().schedule(this, timeoutNs);
    receiver.fetches().start(this);
  }

  @Override
  public void abort(RelayException error) {
    receiver.fetches().abort(this, Reason.failed(error), _ -> error);
  }

  /// Cancels, from any thread, after the get was given to the loop.
  @Override
  public void dispose() {
    receiver
        .loop()
        .execute(
            () -> receiver.fetches().abort(this, Reason.cancelled("its get was cancelled"), null));
  }

  void describe(Survey survey) {
    survey.add(
        RelaySnapshot.Kind.GET,
        receiver.peer().rank(),
        offer.requestId(),
        Parcel.describe(parcel.specs),
        obstacle(),
        startNs);
  }

  private String obstacle() {
    String local = claimed == null ? null : parcel.obstacle();
    return local != null
        ? local
        : receiver.peer().label()
            + (claimed == null ? " has not made this offer" : " has not finished sending it");
  }

  @Override
  protected void onDeadline() {
    String peer = receiver.peer().label();
    String message =
        "get of "
            + Parcel.describe(parcel.specs)
            + " from "
            + peer
            + " timed out after "
            + Timer.describe(timeoutNs)
            + ": "
            + obstacle();
    receiver
        .fetches()
        .abort(
            this,
            Reason.cancelled("its get timed out"),
            arrival -> new RelayTimeoutException(message, arrival));
  }

  void succeed(Completion completion) {
    parcel.release();
    if (end()) {
      Loop.guarded(() -> sink.success(completion));
    }
  }

  /// Signals a failure, or nothing if the subscriber has cancelled. The tensors may still be held.
  void fail(@Nullable Cause cause) {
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
    receiver.loop().cancel(this);
    receiver.fetches().forget(this);
    return true;
  }
}
