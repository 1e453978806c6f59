package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.reactive.engine.receive.Claim;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.util.context.Context;

/// Turns claims into their elements, on the thread that a hop has brought them to.
record ClaimTaker<T>(CoreSubscriber<? super T> subscriber) implements CoreSubscriber<Claim<T>> {
  @Override
  public Context currentContext() {
    return subscriber.currentContext();
  }

  @Override
  public void onSubscribe(Subscription subscription) {
    subscriber.onSubscribe(subscription);
  }

  @Override
  public void onNext(Claim<T> claim) {
    claim.handTo(subscriber::onNext);
  }

  @Override
  public void onError(Throwable error) {
    subscriber.onError(error);
  }

  @Override
  public void onComplete() {
    subscriber.onComplete();
  }
}
