package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.Completion;
import io.tensorrelay.reactive.engine.send.Put;
import org.jspecify.annotations.Nullable;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Operators;

/// One subscription to `put`. It is one object, where `Mono.create` would make four.
final class SinglePut extends Operators.MonoSubscriber<Completion, Completion>
    implements Put.Listener {
  private volatile @Nullable Put unfinished;

  SinglePut(CoreSubscriber<? super Completion> subscriber) {
    super(subscriber);
  }

  @Override
  public void onCreated(Put put) {
    // A cancelling thread sets its flag and then reads the put, so one of us sees the other.
    unfinished = put;
    if (isCancelled()) {
      put.dispose();
    }
  }

  @Override
  public void cancel() {
    super.cancel();
    Put put = unfinished;
    if (put != null) {
      put.dispose();
    }
  }

  @Override
  public void onOutcome(
      Put put, @Nullable Completion completion, @Nullable RuntimeException error) {
    unfinished = null;
    if (completion != null) {
      complete(completion);
    } else if (error != null) {
      onError(error);
    }
  }

  @Override
  public void onError(Throwable error) {
    if (!isCancelled()) {
      actual.onError(error);
    }
  }
}
