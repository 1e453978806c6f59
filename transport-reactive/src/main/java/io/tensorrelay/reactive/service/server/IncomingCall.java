package io.tensorrelay.reactive.service.server;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.internal.CallContext;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.stream.CallStream;
import io.tensorrelay.reactive.engine.stream.Leftovers;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.service.CallAttributes;
import io.tensorrelay.reactive.service.LongAttributes;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import java.util.concurrent.atomic.AtomicInteger;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.BaseSubscriber;
import reactor.core.publisher.Flux;
import reactor.util.context.Context;

/// One call at its server, from its OPEN until its stream and its handler have both ended. For the
/// loop.
final class IncomingCall extends Timer implements RouteQueue.Waiting, CallContext.Slot {
  /// Hears of a call.
  interface Listener {
    void onEnded(CallHandle call, CallAttributes.Ending ending);

    /// Nothing is left of it.
    void onGone(IncomingCall call);
  }

  private enum State {
    QUEUED,
    RUNNING,
    ENDED
  }

  private final Loop loop;
  private final CallStream stream;
  private final CallHandle handle;
  private final RouteQueue route;
  private final Listener listener;
  private final Replies replies = new Replies();

  /// The call itself while it runs, and each thread of its handler.
  private final AtomicInteger holders = new AtomicInteger();

  private State state = State.QUEUED;
  private boolean hasPlace;
  private volatile @Nullable Throwable handlerError;

  IncomingCall(
      Loop loop, CallStream stream, CallHandle handle, RouteQueue route, Listener listener) {
    this.loop = loop;
    this.stream = stream;
    this.handle = handle;
    this.route = route;
    this.listener = listener;
  }

  void enqueue() {
    stream.afterFinish(this::onFinished);
    handle.timeLeft().ifPresent(left -> loop.schedule(this, Timer.nanos(left)));
    route.add(this);
  }

  @Override
  public boolean start() {
    // Its client may have been told that nobody has seen it.
    if (stream.isFinished()) {
      return false;
    }
    state = State.RUNNING;
    hasPlace = true;
    holders.incrementAndGet();
    stream.takeUp();
    handle.onFatal(this::onFailed);
    Flux<Message> messages =
        Flux.defer(() -> Leftovers.discarding(route.handler().handle(handle)))
            .map(LongAttributes::pack)
            // Not doOnError, which throws what Reactor takes for fatal.
            .onErrorMap(error -> {
              handlerError = error;
              return error;
            })
            .contextWrite(Context.of(ServerCall.class, handle, CallContext.Slot.class, this));
    try {
      stream.send(messages, route.order()).subscribe(replies);
    } catch (Throwable fatal) {
      // Reactor throws such errors as a missing class, where it would signal any other.
      onFailed(fatal);
    }
    return true;
  }

  /// Callable from any thread.
  @Override
  public Runnable hold() {
    holders.incrementAndGet();
    return () -> loop.execute(this::letGo);
  }

  /// Turns it away, if no handler has had it.
  void refuseIfQueued(Reason reason, Status status) {
    if (state == State.QUEUED) {
      stream.cancel(reason);
      cancel(status, reason.text());
    }
  }

  /// Ends it before its handler has.
  void cancel(Status status, String description) {
    end(status, description, true);
  }

  @Override
  protected void onDeadline() {
    cancel(
        Status.DEADLINE_EXCEEDED,
        "the deadline has passed" + (state == State.QUEUED ? " in the route's queue" : ""));
  }

  private void onFinished() {
    cancel(Status.CANCELLED, "the client has hung up");
    leaveIfGone();
  }

  private void onFailed(Throwable error) {
    if (stream.isFinished()
        && (error instanceof RelayException || error instanceof StatusException)) {
      onFinished();
    } else if (error instanceof RelayException undelivered && !error.equals(handlerError)) {
      cancel(Failures.statusOf(undelivered), String.valueOf(error.getMessage()));
    } else {
      StatusException status = Failures.toStatus(error, handle.route());
      end(status.status(), status.description(), false);
    }
  }

  private void end(Status status, String description, boolean early) {
    State before = state;
    if (before == State.ENDED) {
      return;
    }
    state = State.ENDED;
    loop.cancel(this);
    handle.onEnded(early);
    Loop.guarded(replies::dispose);
    var ending = new CallAttributes.Ending(status, description, handle.trailers());
    if (before == State.QUEUED) {
      route.remove(this);
      if (!stream.isFinished()) {
        stream.takeUp();
      }
    }
    stream.end(ending.write());
    stream.stopReceiving("the call has ended");
    listener.onEnded(handle, ending);
    if (before == State.RUNNING) {
      letGo();
    }
  }

  private void letGo() {
    if (holders.decrementAndGet() == 0 && hasPlace) {
      hasPlace = false;
      route.release();
      leaveIfGone();
    }
  }

  private void leaveIfGone() {
    if (!hasPlace && stream.isFinished()) {
      listener.onGone(this);
    }
  }

  private final class Replies extends BaseSubscriber<Completion> {
    @Override
    protected void hookOnComplete() {
      end(Status.OK, "", false);
    }

    @Override
    protected void hookOnError(Throwable error) {
      onFailed(error);
    }
  }
}
