package io.tensorrelay.reactive.stream;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorSource;
import io.tensorrelay.reactive.loop.Operation;
import io.tensorrelay.reactive.transfer.Delivery;
import io.tensorrelay.reactive.transfer.Form;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;

/// The publishers of the receiving side of one stream, or of several merged.
public final class InboxSource implements TensorSource {
  private final Host host;
  private final Consumer<Delivery<?>> attach;
  private final @Nullable String problem;

  /// A source whose subscribers `attach` joins to their inboxes, on the loop.
  public InboxSource(Host host, Consumer<Delivery<?>> attach) {
    this(host, attach, null);
  }

  private InboxSource(Host host, Consumer<Delivery<?>> attach, @Nullable String problem) {
    this.host = host;
    this.attach = attach;
    this.problem = problem;
  }

  /// A source whose publishers all fail with an [IllegalArgumentException].
  public static InboxSource invalid(Host host, String problem) {
    return new InboxSource(host, _ -> {}, problem);
  }

  @Override
  public Flux<Tensor> receive() {
    return as(Form.TENSORS);
  }

  @Override
  public Flux<Message> messages() {
    return as(Form.MESSAGES);
  }

  @Override
  public Flux<Offer> offers() {
    return as(Form.OFFERS);
  }

  private <T> Flux<T> as(Form<T> form) {
    if (problem != null) {
      return Flux.error(new IllegalArgumentException(problem));
    }
    return new Flux<>() {
      @Override
      public void subscribe(CoreSubscriber<? super T> subscriber) {
        Delivery<T> delivery = new Delivery<>(host, form, subscriber);
        // In this order, so that no signal can overtake onSubscribe.
        subscriber.onSubscribe(delivery);
        host.loop().execute(Operation.of(() -> attach.accept(delivery), delivery::abort));
      }
    };
  }
}
