package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.groups.collective.Terms;
import io.tensorrelay.spi.Signaller;
import java.util.ArrayList;
import java.util.List;
import reactor.core.Disposable;
import reactor.core.publisher.MonoSink;

/// A subscribed operation of a symmetric memory. But for [#dispose()], it is for the loop.
final class Request extends Timer implements Disposable {
  final String title;
  final Signaller.Step step;
  final Terms terms;

  /// Whether it involves another rank.
  final boolean remote;

  long ticket;
  boolean ended;

  /// Whether it has failed on its stream, and only forcing its words lets that go on.
  boolean needsForce;

  private final Dispatcher dispatcher;
  private final List<Lease> leases;
  private final MonoSink<Void> sink;
  private List<Request> earlier = List.of();
  private boolean answered;
  private boolean succeeded;
  private volatile boolean cancelled;

  Request(
      Dispatcher dispatcher,
      String title,
      Signaller.Step step,
      Terms terms,
      boolean remote,
      List<Lease> leases,
      MonoSink<Void> sink) {
    this.dispatcher = dispatcher;
    this.title = title;
    this.step = step;
    this.terms = terms;
    this.remote = remote;
    this.leases = leases;
    this.sink = sink;
  }

  boolean waits() {
    return !step.waits().isEmpty();
  }

  boolean onlyWaits() {
    return step.copy() == null && step.writes().isEmpty();
  }

  /// Whether its subscriber was told of a success when it was queued.
  boolean hasSucceeded() {
    return succeeded;
  }

  boolean isCancelled() {
    return cancelled;
  }

  /// Holds this one back until that has ended.
  void follow(Request other) {
    if (earlier.isEmpty()) {
      earlier = new ArrayList<>();
    }
    earlier.add(other);
  }

  boolean isReady() {
    for (int i = 0; i < earlier.size(); i++) {
      if (!earlier.get(i).ended) {
        return false;
      }
    }
    for (int i = 0; i < leases.size(); i++) {
      if (!leases.get(i).isGranted()) {
        return false;
      }
    }
    return true;
  }

  void succeed() {
    if (answer()) {
      succeeded = true;
      Loop.guarded(sink::success);
    }
  }

  void fail(Cause cause) {
    if (answer()) {
      // A failed wait poisons its signals, so trying it again is never safe.
      Cause told = waits() ? cause.afterProgress() : cause;
      Loop.guarded(() -> sink.error(told.toError(ticket == 0 ? Arrival.NO : Arrival.MAYBE)));
    }
  }

  private boolean answer() {
    boolean first = !answered;
    answered = true;
    return first && !cancelled;
  }

  void release() {
    ended = true;
    earlier = List.of();
    releaseTensors();
  }

  void releaseTensors() {
    leases.forEach(Lease::close);
  }

  @Override
  protected void onDeadline() {
    String text = title + " timed out after " + Timer.describe(terms.timeoutNs());
    dispatcher.giveUp(this, arrival -> new RelayTimeoutException(text, arrival));
  }

  @Override
  public void dispose() {
    cancelled = true;
    dispatcher.later(() -> dispatcher.giveUp(this, Cause.closed(title + " was cancelled")));
  }
}
