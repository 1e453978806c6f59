package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Function;

/// What a subscriber wants arriving messages as.
public final class Form<T> {
  public static final Form<Tensor> TENSORS =
      new Form<>(true, false, incoming -> incoming.toTensor(0));
  public static final Form<Message> MESSAGES = new Form<>(false, false, Incoming::toMessage);

  /// For an inbox that lands in collected memory.
  public static final Form<Message> PLAIN_MESSAGES =
      new Form<>(false, false, Incoming::toPlainMessage);

  public static final Form<Offer> OFFERS = new Form<>(false, true, Incoming::toOffer);

  private final boolean singleTensors;
  private final boolean offers;
  private final Function<Incoming, T> maker;

  private Form(boolean singleTensors, boolean offers, Function<Incoming, T> maker) {
    this.singleTensors = singleTensors;
    this.offers = offers;
    this.maker = maker;
  }

  /// The same elements, each of which stays its stream's until it is taken.
  public Form<Claim<T>> claims() {
    return new Form<>(singleTensors, offers, incoming -> new Claim<>(incoming, maker));
  }

  boolean isOffers() {
    return offers;
  }

  /// Whether a message that has been admitted, or is about to be, can take this form.
  boolean suits(Incoming incoming) {
    return !offers && (!singleTensors || incoming.offer().specs().length == 1);
  }

  T make(Incoming incoming) {
    return maker.apply(incoming);
  }
}
