package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.internal.CallContext;
import java.util.concurrent.CompletionException;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.Consumer;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Operators;

/// A blocking handler's run on one call, as the subscription to its replies.
final class BlockingRun implements Subscription, Consumer<Message> {
  private final CoreSubscriber<? super Message> subscriber;
  private final Thread thread;

  /// Keeps signals apart, if the handler replies from several threads.
  private final ReentrantLock signalling = new ReentrantLock();

  private long demand;
  private volatile boolean over;

  private BlockingRun(
      Route.BlockingStream handler, ServerCall call, CoreSubscriber<? super Message> subscriber) {
    Runnable leave = subscriber.currentContext().get(CallContext.Slot.class).hold();
    this.subscriber = subscriber;
    this.thread =
        Thread.ofVirtual().name("tensor-relay-handler").unstarted(() -> run(handler, call, leave));
  }

  static Flux<Message> of(Route.BlockingStream handler, ServerCall call) {
    return new Flux<>() {
      @Override
      public void subscribe(CoreSubscriber<? super Message> subscriber) {
        BlockingRun run = new BlockingRun(handler, call, subscriber);
        try {
          subscriber.onSubscribe(run);
        } finally {
          run.thread.start();
        }
      }
    };
  }

  private void run(Route.BlockingStream handler, ServerCall call, Runnable leave) {
    Throwable failure = null;
    try {
      if (!over) {
        ScopedValue.where(CallContext.CURRENT, call)
            .call(() -> {
              handler.handle(call, this);
              return true;
            });
      }
    } catch (Throwable e) {
      failure = signallable(e);
    }
    // First, so that the client's next call finds the place free.
    leave.run();
    signalling.lock();
    try {
      if (end()) {
        if (failure == null) {
          subscriber.onComplete();
        } else {
          subscriber.onError(failure);
        }
      }
    } finally {
      signalling.unlock();
    }
  }

  @Override
  public void accept(Message reply) {
    requireNonNull(reply, "a reply cannot be null");
    signalling.lock();
    try {
      if (!takeDemand()) {
        reply.close();
        throw Status.CANCELLED.error("the call has ended");
      }
      subscriber.onNext(reply);
    } finally {
      signalling.unlock();
    }
  }

  /// Some operators throw a fatal error that they are signalled, and the call would never end.
  static Throwable signallable(Throwable thrown) {
    return Exceptions.isFatal(thrown) ? new CompletionException(thrown) : thrown;
  }

  private synchronized boolean takeDemand() {
    try {
      while (demand == 0 && !over) {
        wait();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
    demand--;
    return !over;
  }

  @Override
  public synchronized void request(long count) {
    if (Operators.validate(count) && !over) {
      demand = Operators.addCap(demand, count);
      notifyAll();
    }
  }

  @Override
  public void cancel() {
    if (end()) {
      thread.interrupt();
    }
  }

  /// Returns false if it was over already.
  private synchronized boolean end() {
    boolean first = !over;
    over = true;
    notifyAll();
    return first;
  }
}
