package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import java.time.Duration;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.SequencedSet;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import reactor.core.CoreSubscriber;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Operators;
import reactor.core.scheduler.Schedulers;

/// Gathers the requests of a route into batches, and runs one batch at a time. Thread-safe.
final class Batcher {
  private final int maxSize;
  private final Duration maxDelay;
  private final Route.Blocking<List<Message>> function;
  private final SequencedSet<Entry> waiting = new LinkedHashSet<>();

  /// Those of the running batch that are still waited for.
  private final Set<Entry> running = new HashSet<>();

  private @Nullable Thread runner;

  Batcher(int maxSize, Duration maxDelay, Route.Blocking<List<Message>> function) {
    this.maxSize = maxSize;
    this.maxDelay = maxDelay;
    this.function = function;
  }

  Mono<Message> submit(Message request) {
    return new Mono<>() {
      @Override
      public void subscribe(CoreSubscriber<? super Message> subscriber) {
        Entry entry = new Entry(request, subscriber);
        subscriber.onSubscribe(entry);
        add(entry);
        entry.timer.update(
            Schedulers.parallel()
                .schedule(() -> onDue(entry), maxDelay.toNanos(), TimeUnit.NANOSECONDS));
      }
    };
  }

  private synchronized void add(Entry entry) {
    if (!entry.isCancelled()) {
      waiting.add(entry);
      startIfDue();
    }
  }

  private synchronized void onDue(Entry entry) {
    entry.due = true;
    startIfDue();
  }

  private synchronized void remove(Entry entry) {
    if (waiting.remove(entry)) {
      startIfDue();
    } else if (running.remove(entry) && running.isEmpty()) {
      requireNonNull(runner).interrupt();
    }
  }

  private void startIfDue() {
    if (runner != null
        || waiting.isEmpty()
        || (waiting.size() < maxSize && !waiting.getFirst().due)) {
      return;
    }
    List<Entry> batch = waiting.stream().limit(maxSize).toList();
    batch.forEach(waiting::remove);
    running.addAll(batch);
    runner =
        Thread.ofVirtual()
            .name("tensor-relay-batch")
            .start(() -> {
              try {
                batch.forEach(entry -> entry.timer.dispose());
                run(batch);
              } finally {
                onBatchEnded();
              }
            });
  }

  private synchronized void onBatchEnded() {
    runner = null;
    running.clear();
    startIfDue();
  }

  private void run(List<Entry> all) {
    List<Entry> batch = all.stream().filter(entry -> !entry.isCancelled()).toList();
    if (batch.isEmpty()) {
      return;
    }
    List<Message> replies;
    try {
      replies = List.copyOf(function.apply(batch.stream().map(entry -> entry.request).toList()));
      if (replies.size() != batch.size()) {
        replies.forEach(Message::close);
        throw new IllegalStateException(
            "a batch of " + batch.size() + " requests got " + replies.size() + " replies");
      }
    } catch (Throwable e) {
      if (batch.size() > 1) {
        batch.forEach(entry -> run(List.of(entry)));
      } else if (!batch.getFirst().isCancelled()) {
        batch.getFirst().onError(BlockingRun.signallable(e));
      }
      return;
    }
    for (int i = 0; i < replies.size(); i++) {
      batch.get(i).complete(replies.get(i));
    }
  }

  /// One call. It discards a reply that comes after its cancel.
  private final class Entry extends Operators.MonoSubscriber<Message, Message> {
    final Message request;
    final Disposable.Swap timer = Disposables.swap();
    boolean due;

    Entry(Message request, CoreSubscriber<? super Message> subscriber) {
      super(subscriber);
      this.request = request;
    }

    @Override
    public void cancel() {
      super.cancel();
      timer.dispose();
      Batcher.this.remove(this);
    }
  }
}
