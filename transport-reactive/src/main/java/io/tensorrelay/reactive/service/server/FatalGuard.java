package io.tensorrelay.reactive.service.server;

import io.tensorrelay.Message;
import java.util.function.Consumer;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.util.context.Context;

/// Catches what a handler's operators throw back at the source of its requests. Reactor does that
/// with errors that it takes for fatal, after which the handler's publisher may never end.
record FatalGuard(CoreSubscriber<? super Message> subscriber, Consumer<Throwable> onFatal)
    implements CoreSubscriber<Message> {
  static Flux<Message> around(Flux<Message> requests, Consumer<Throwable> onFatal) {
    return new Flux<>() {
      @Override
      public void subscribe(CoreSubscriber<? super Message> subscriber) {
        requests.subscribe(new FatalGuard(subscriber, onFatal));
      }
    };
  }

  @Override
  public Context currentContext() {
    return subscriber.currentContext();
  }

  @Override
  public void onSubscribe(Subscription subscription) {
    subscriber.onSubscribe(subscription);
  }

  @Override
  public void onNext(Message request) {
    guarded(() -> subscriber.onNext(request));
  }

  @Override
  public void onError(Throwable error) {
    guarded(() -> subscriber.onError(error));
  }

  @Override
  public void onComplete() {
    guarded(subscriber::onComplete);
  }

  private void guarded(Runnable signal) {
    try {
      signal.run();
    } catch (Throwable fatal) {
      onFatal.accept(fatal);
    }
  }
}
