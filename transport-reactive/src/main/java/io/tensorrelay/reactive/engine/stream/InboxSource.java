package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorSource;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.receive.Claim;
import io.tensorrelay.reactive.engine.receive.Delivery;
import io.tensorrelay.reactive.engine.receive.Form;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Consumer;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;

/// The publishers of the receiving side of one stream, or of several merged.
record InboxSource(Loop loop, Hop hop, Consumer<Delivery<?>> attach) implements TensorSource {
  @Override
  public Flux<Tensor> receive() {
    return signalled(Form.TENSORS);
  }

  @Override
  public Flux<Tensor> borrow() {
    return signalled(Form.BORROWED);
  }

  @Override
  public Flux<Message> messages() {
    return signalled(Form.MESSAGES);
  }

  @Override
  public Flux<Offer> offers() {
    return signalled(Form.OFFERS);
  }

  /// A hop carries claims, so that a cancel loses nothing there. The receive budget bounds them.
  <T> Flux<T> signalled(Form<T> form) {
    if (hop.equals(Hop.NONE)) {
      return as(form);
    }
    Flux<Claim<T>> claims = hop.apply(as(form.claims()), Integer.MAX_VALUE);
    return new Flux<>() {
      @Override
      public void subscribe(CoreSubscriber<? super T> subscriber) {
        claims.subscribe(new ClaimTaker<T>(subscriber));
      }
    };
  }

  private <T> Flux<T> as(Form<T> form) {
    return new Flux<>() {
      @Override
      public void subscribe(CoreSubscriber<? super T> subscriber) {
        Delivery<T> delivery = new Delivery<>(loop, form, subscriber);
        // In this order, so that no signal can overtake onSubscribe.
        subscriber.onSubscribe(delivery);
        loop.execute(Operation.of(() -> start(delivery), delivery::abort));
      }
    };
  }

  private void start(Delivery<?> delivery) {
    try {
      attach.accept(delivery);
    } catch (RelayException e) {
      delivery.abort(e);
    }
  }
}
