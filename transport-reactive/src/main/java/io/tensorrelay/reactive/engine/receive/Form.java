package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Function;

/// What a subscriber wants arriving messages as.
public final class Form<T> {
  private enum Kind {
    TENSORS,
    BORROWED,
    MESSAGES,
    OFFERS
  }

  public static final Form<Tensor> TENSORS =
      new Form<>(Kind.TENSORS, incoming -> incoming.toTensor(0));
  public static final Form<Tensor> BORROWED =
      new Form<>(Kind.BORROWED, incoming -> incoming.toTensor(0));
  public static final Form<Message> MESSAGES = new Form<>(Kind.MESSAGES, Incoming::toMessage);

  /// For an inbox that lands in collected memory.
  public static final Form<Message> PLAIN_MESSAGES =
      new Form<>(Kind.MESSAGES, Incoming::toPlainMessage);

  public static final Form<Offer> OFFERS = new Form<>(Kind.OFFERS, Incoming::toOffer);

  private final Kind kind;
  private final Function<Incoming, T> maker;

  private Form(Kind kind, Function<Incoming, T> maker) {
    this.kind = kind;
    this.maker = maker;
  }

  /// The same elements, each of which stays its stream's until it is taken.
  public Form<Claim<T>> claims() {
    return new Form<>(kind, incoming -> new Claim<>(incoming, maker));
  }

  boolean isOffers() {
    return kind == Kind.OFFERS;
  }

  boolean borrows() {
    return kind == Kind.BORROWED;
  }

  /// Whether a message that has been admitted, or is about to be, can take this form.
  boolean suits(Incoming incoming) {
    return !isOffers()
        && (kind == Kind.MESSAGES || incoming.offer().specs().length == 1)
        && (borrows() || !incoming.isBorrowed());
  }

  T make(Incoming incoming) {
    return maker.apply(incoming);
  }
}
