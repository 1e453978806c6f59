package io.tensorrelay.reactive.transfer;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.tensor.Tensor;

/// What a subscriber wants arriving messages as.
public final class Form<T> {
  public static final Form<Tensor> TENSORS =
      new Form<>(true, false, (incoming, _, _) -> incoming.toTensor(0));
  public static final Form<Message> MESSAGES =
      new Form<>(false, false, (incoming, peer, _) -> incoming.toMessage(peer.rank()));
  public static final Form<Offer> OFFERS = new Form<>(false, true, Incoming::toOffer);

  interface Maker<T> {
    T make(Incoming incoming, Peer peer, int rank);
  }

  final boolean singleTensors;
  final boolean offers;
  final Maker<T> maker;

  private Form(boolean singleTensors, boolean offers, Maker<T> maker) {
    this.singleTensors = singleTensors;
    this.offers = offers;
    this.maker = maker;
  }
}
