package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.reactive.memory.Block;
import io.tensorrelay.reactive.memory.CopyListener;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.observe.Transfer;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Reason;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// One message on its way in, from its OFFER until it is emitted or dropped. For the loop.
final class Incoming implements CopyListener {
  enum State {
    /// In its inbox, not yet admitted.
    WAITING,
    /// Shown to the application, or prepared by the sender, and not yet fetched.
    ANNOUNCED,
    /// A get has claimed it, and waits for its destination.
    CLAIMED,
    MOVING,
    LANDED,
    DROPPED
  }

  final long id;
  final long stream;
  final OfferFrame offer;
  final @Nullable Inbox inbox;
  private final Receiver receiver;
  private final long startNs;

  State state = State.WAITING;
  @Nullable Stall stall;
  @Nullable Get get;

  /// Its pool memory, if it was admitted for a subscriber.
  Block @Nullable [] blocks;

  /// Whether it is being copied on the word of its OFFER alone, which may be revoked.
  boolean eager;

  /// Whether chunks may still come: from ACCEPT until COMMIT or WITHDRAW.
  boolean open;

  /// Whether it was dropped while moving, and so counts as moving until it is answered.
  boolean draining;

  boolean answered;
  int chunks;

  /// What its chunks have named, once it is accepted.
  @Nullable Coverage coverage;

  /// Why it was dropped, unless it was merely cancelled.
  @Nullable Cause failure;

  Incoming(Receiver receiver, long id, long stream, OfferFrame offer, @Nullable Inbox inbox) {
    this.receiver = receiver;
    this.startNs = receiver.loop().nowNs();
    this.id = id;
    this.stream = stream;
    this.offer = offer;
    this.inbox = inbox;
  }

  String requestId() {
    return inbox != null ? inbox.name : offer.requestId();
  }

  Span destination(int part) {
    return get != null ? get.parcel.span(part) : requireNonNull(blocks)[part].span();
  }

  /// Makes the tensor of a landed message, which takes over its memory.
  Tensor toTensor(int part) {
    return requireNonNull(blocks)[part].toTensor(offer.specs()[part]);
  }

  Message toMessage(int source) {
    return new Message(
        IntStream.range(0, offer.specs().length).mapToObj(this::toTensor).toList(),
        offer.attributes(),
        source);
  }

  Offer toOffer(Peer peer, int destination) {
    Device device = offer.devices().length == 0 ? Device.cpu() : offer.devices()[0];
    return new Offer(
        peer.engineId(),
        peer.rank(),
        destination,
        peer.epoch(),
        id,
        requestId(),
        List.of(offer.specs()),
        device,
        offer.attributes());
  }

  Transport transport() {
    return receiver.wiring().routes().transportOf(offer.mainDevice());
  }

  Transfer toReport() {
    String outcome =
        state != State.DROPPED
            ? Transfer.COMPLETED
            : failure == null
                ? Transfer.CANCELLED
                : Transfer.outcomeOf(failure.toError(Arrival.NO));
    return new Transfer(
        false,
        receiver.peer().rank(),
        transport().name(),
        requestId(),
        offer.bytes(),
        outcome,
        receiver.loop().nowNs() - startNs,
        -1);
  }

  void describe(Survey survey) {
    String waitingFor =
        switch (state) {
          case WAITING -> "this rank " + requireNonNullElse(stall, Stall.BEHIND).words;
          case ANNOUNCED -> "this rank " + Stall.UNANSWERED.words;
          case CLAIMED -> "its get waits for the destination";
          case MOVING, LANDED -> "its bytes have not all come";
          case DROPPED -> "it was dropped, and the sender or the device has not let go";
        };
    survey.add(
        RelaySnapshot.Kind.OFFER,
        receiver.peer().rank(),
        requestId(),
        Parcel.describe(offer.specs()),
        waitingFor,
        startNs);
  }

  /// Frees the memory of a message that will not be emitted.
  void freeBlocks() {
    if (blocks != null) {
      Stream.of(blocks).forEach(Block::run);
      blocks = null;
    }
  }

  @Override
  public boolean isAbandoned() {
    return state == State.DROPPED;
  }

  @Override
  public void onCopied(@Nullable Cause problem) {
    chunks--;
    if (problem != null) {
      receiver.refuse(this, Reason.failed(problem.toError(Arrival.NO)), problem);
    }
    receiver.settle(this);
  }

  @Override
  public void onThrown(Throwable thrown) {
    receiver.onThrown(thrown);
  }
}
