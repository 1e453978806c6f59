package io.tensorrelay.kit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Discards;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.reactivestreams.Subscriber;
import org.reactivestreams.Subscription;
import reactor.core.publisher.Signal;

/// A subscriber that hands its signals to the test's thread, which may block and copy from a GPU.
/// It also checks that it gets no more than it asked for, and nothing after the end.
///
/// @param <T> the elements
final class Probe<T> implements Subscriber<T>, AutoCloseable {
  private final BlockingQueue<Signal<T>> signals = new LinkedBlockingQueue<>();
  private final CompletableFuture<Subscription> subscription = new CompletableFuture<>();
  private final List<String> violations = new CopyOnWriteArrayList<>();
  private final AtomicLong demand = new AtomicLong();
  private final Duration patience;
  private boolean ended;
  private boolean closed;

  Probe(long initialDemand, Duration patience) {
    this.patience = patience;
    if (initialDemand > 0) {
      request(initialDemand);
    }
  }

  @Override
  public void onSubscribe(Subscription granted) {
    subscription.complete(granted);
  }

  @Override
  public void onNext(T element) {
    if (demand.decrementAndGet() < 0) {
      violations.add(element + " came without demand");
    }
    record(Signal.next(element));
  }

  @Override
  public void onError(Throwable error) {
    record(Signal.error(error));
  }

  @Override
  public void onComplete() {
    record(Signal.complete());
  }

  private synchronized void record(Signal<T> signal) {
    if (ended) {
      violations.add(signal + " came after the end");
    }
    ended |= !signal.isOnNext();
    if (closed) {
      discard(signal);
    } else {
      signals.add(signal);
    }
  }

  void request(long count) {
    demand.addAndGet(count);
    var _ = subscription.thenAccept(granted -> granted.request(count));
  }

  void cancel() {
    var _ = subscription.thenAccept(Subscription::cancel);
  }

  /// Waits for the next signal, of any kind.
  Signal<T> signal() {
    try {
      Signal<T> signal = signals.poll(patience.toMillis(), TimeUnit.MILLISECONDS);
      assertThat(signal).as("the next signal, within %s", patience).isNotNull();
      return signal;
    } catch (InterruptedException e) {
      throw new AssertionError(e);
    }
  }

  T next() {
    Signal<T> signal = signal();
    if (!signal.isOnNext()) {
      throw unexpected("an element", signal);
    }
    return signal.get();
  }

  List<T> next(int count) {
    return IntStream.range(0, count).mapToObj(_ -> next()).toList();
  }

  void complete() {
    Signal<T> signal = signal();
    if (!signal.isOnComplete()) {
      throw unexpected("completion", signal);
    }
  }

  <E extends Throwable> E error(Class<E> type) {
    return errorIn(signal(), type);
  }

  /// Gives each element to `action` until this error comes.
  <E extends Throwable> E errorAfterElements(Class<E> type, Consumer<T> action) {
    Signal<T> signal = signal();
    for (; signal.isOnNext(); signal = signal()) {
      action.accept(signal.get());
    }
    return errorIn(signal, type);
  }

  void assertSilent() {
    assertThat(signals).as("signals").isEmpty();
  }

  private static <E extends Throwable> E errorIn(Signal<?> signal, Class<E> type) {
    if (!type.isInstance(signal.getThrowable())) {
      throw unexpected(type.getSimpleName(), signal);
    }
    return type.cast(signal.getThrowable());
  }

  private static AssertionError unexpected(String expected, Signal<?> signal) {
    return new AssertionError("expected " + expected + " but got " + signal, signal.getThrowable());
  }

  private static void discard(Signal<?> signal) {
    if (signal.isOnNext()) {
      Discards.closeElement(signal.get());
    }
  }

  /// Cancels, and closes the elements that the test did not take.
  @Override
  public void close() {
    cancel();
    synchronized (this) {
      closed = true;
      signals.forEach(Probe::discard);
    }
    assertThat(violations).isEmpty();
  }
}
