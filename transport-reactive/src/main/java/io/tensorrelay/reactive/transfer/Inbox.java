package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.Reason;
import io.tensorrelay.tensor.Device;
import java.util.ArrayDeque;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// The receiving half of one stream. It admits offers in order, as demand and budget allow, and
/// emits them in that order. For the loop.
public final class Inbox {
  /// The named stream that an inbox belongs to.
  public interface Owner {
    /// Its subscriber has cancelled.
    void onCancelled();
  }

  private static final Reason GAP = Reason.cancelled("an earlier element was lost");

  final String name;
  private final Host host;
  private final Receiver receiver;
  private final @Nullable Owner owner;
  private final Admission admission;
  private final Advertiser advertiser;
  private final ArrayDeque<Incoming> waiting = new ArrayDeque<>(1);
  private final ArrayDeque<Incoming> admitted = new ArrayDeque<>(1);

  private @Nullable Delivery<?> delivery;
  private boolean scheduled;
  private boolean emittedOffers;
  private boolean used;

  /// Whether a message is on its way to the callback scheduler, and may come back.
  private boolean lending;

  /// The inbox of the peer's last link, while that still holds what must be emitted first.
  private @Nullable Inbox predecessor;

  private @Nullable Inbox successor;

  private @Nullable Reason refusal;
  private boolean discarded;
  private boolean ended;
  private @Nullable Cause failure;

  /// Makes an inbox. That of a named stream advertises nothing until [#join].
  public Inbox(Receiver receiver, long number, String name, @Nullable Owner owner) {
    this.host = receiver.wiring().host();
    this.receiver = receiver;
    this.name = name;
    this.owner = owner;
    this.advertiser = new Advertiser(receiver.wiring(), number, owner == null);
    this.admission = new Admission(host, this::schedule);
  }

  /// Says that both sides hold the stream, under this number.
  public void join(long agreed) {
    advertiser.join(agreed);
    schedule();
  }

  public void landOn(Device device) {
    admission.landOn(device);
  }

  public boolean hasSubscriber() {
    return delivery != null;
  }

  /// Whether it has ever had a subscriber.
  public boolean wasUsed() {
    return used;
  }

  /// Tells the peer of a subscriber that left before the peer could hear of it. A STOP then means
  /// that the caller has hung up, and not that it never wanted an answer.
  public void mentionSubscriber() {
    if (used) {
      advertiser.mentionSubscriber();
    }
  }

  /// Passes the subscriber of a rank that had not joined to the inbox of its first link.
  public void handOver(Inbox next) {
    if (delivery != null) {
      delivery.include(next);
    }
    end(null);
  }

  /// Follows the ended inbox of the peer's last link. What landed there was acknowledged, so it
  /// stays for a subscriber, ahead of all that comes here.
  public void follow(Inbox earlier) {
    predecessor = earlier;
    earlier.successor = this;
    earlier.schedule();
  }

  private boolean holdsAdmitted() {
    return lending || !admitted.isEmpty() || (predecessor != null && predecessor.holdsAdmitted());
  }

  private void passOnIfUnwanted() {
    Inbox next = successor;
    if (next != null
        && predecessor == null
        && !lending
        && (delivery == null || admitted.isEmpty())) {
      successor = null;
      next.predecessor = null;
      while (!admitted.isEmpty()) {
        receiver.countLanded(-1);
        next.receiver.countLanded(1);
        next.keep(admitted.removeLast(), true);
      }
      if (host.settings().callbacks() != null) {
        host.handingOver().add(next);
      }
      next.schedule();
    }
  }

  void describe(Survey survey) {
    if (delivery != null) {
      delivery.describe(survey, receiver.peer(), !waiting.isEmpty() || holdsAdmitted());
    }
  }

  int peerRank() {
    return receiver.peer().rank();
  }

  /// Ends the stream behind what is still to be emitted: normally, or with `cause`.
  public void end(@Nullable Cause cause) {
    if (!ended) {
      ended = true;
      failure = cause;
      schedule();
    }
  }

  /// Refuses what has not been emitted and whatever comes later, and frees what has landed.
  public void discard(Reason reason, Cause cause) {
    if (holdsAdmitted()) {
      // A stream that loses something must not end normally.
      ended = true;
      failure = cause;
    }
    if (predecessor != null) {
      predecessor.discard(reason, cause);
    }
    refusal = reason;
    discarded = true;
    dropFrom(0, reason);
  }

  /// Ends the transfers of offers that were emitted, which the inbox itself no longer holds.
  public void refuseEmitted(Reason reason, Cause cause) {
    if (emittedOffers) {
      receiver.refuseAll(incoming -> this.equals(incoming.inbox), reason, cause);
    }
  }

  /// Takes an offer as it arrives, and returns whether it was admitted at once.
  boolean offer(Incoming incoming) {
    if (refusal != null || ended) {
      receiver.refuse(
          incoming, refusal != null ? refusal : Reason.cancelled("the stream has ended"), null);
      return false;
    }
    waiting.add(incoming);
    if (waiting.size() > 1) {
      receiver.park(incoming, Stall.BEHIND, "");
      return false;
    }
    return tryAdmitHead();
  }

  void onLanded() {
    receiver.countLanded(1);
    schedule();
  }

  /// Takes out an offer that will not be emitted. It is `lost` unless it is a duplicate.
  void onDropped(Incoming incoming, boolean lost) {
    // A failed element ends its stream, so nothing behind it may be emitted before that error.
    boolean breaks = lost && owner != null && incoming.offer.element() && refusal == null;
    int position = breaks ? positionOf(incoming) : 0;
    if (incoming.equals(waiting.peek())) {
      admission.reset();
    }
    if (!waiting.remove(incoming) && admitted.remove(incoming) && delivery != null) {
      delivery.unreserve(1);
    }
    advertiser.onRetired();
    schedule();
    if (breaks) {
      refusal = GAP;
      dropFrom(position, GAP);
    }
  }

  /// How many are ahead of an offer. One that was refused as it came is behind all.
  private int positionOf(Incoming incoming) {
    return (int)
        Stream.concat(admitted.stream(), waiting.stream())
            .takeWhile(ahead -> !ahead.equals(incoming))
            .count();
  }

  private void dropFrom(int position, Reason reason) {
    List<Incoming> all = Stream.concat(admitted.stream(), waiting.stream()).toList();
    for (Incoming incoming : all.subList(Math.min(position, all.size()), all.size())) {
      if (incoming.state == Incoming.State.LANDED) {
        onDropped(incoming, false);
        free(incoming);
      } else {
        receiver.refuse(incoming, reason, null);
      }
    }
  }

  private void free(Incoming landed) {
    landed.freeBlocks();
    receiver.countLanded(-1);
  }

  /// Says why `next` cannot be this inbox's subscriber, or null if it can.
  @Nullable String objectionTo(Delivery<?> next) {
    if (delivery != null) {
      // Its cancellation may be queued behind the new subscription.
      delivery.detachIfCancelled();
    }
    String stream =
        (name.isEmpty() ? "the default stream" : "stream '" + Limits.printable(name) + "'")
            + " from "
            + receiver.peer().label();
    if (delivery != null) {
      return stream + " already has a subscriber";
    }
    return admitted.stream().allMatch(next::canTake)
        ? null
        : stream + " holds what arrived for an earlier subscriber: take that with messages()";
  }

  void attach(Delivery<?> subscriber) {
    delivery = subscriber;
    used = true;
    subscriber.reserve(admitted.size());
    schedule();
  }

  void detach(boolean cancelled) {
    delivery = null;
    schedule();
    if (cancelled && owner != null) {
      owner.onCancelled();
    }
  }

  void schedule() {
    if (!scheduled) {
      scheduled = true;
      receiver.schedule(this);
    }
  }

  void drain() {
    scheduled = false;
    while (emitHead()) {
      // Emitting frees no demand, so one pass of each is enough.
    }
    while (!waiting.isEmpty()) {
      Incoming head = waiting.element();
      if (tryAdmitHead()) {
        receiver.accept(head);
      } else if (head.equals(waiting.peek())) {
        break;
      }
    }
    if (!ended && !receiver.isDown()) {
      advertiser.advertise(delivery);
    }
    passOnIfUnwanted();
    if (!lending && !host.handingOver().isEmpty()) {
      host.handingOver().remove(this);
    }
    if (ended
        && predecessor == null
        && !lending
        && waiting.isEmpty()
        && admitted.isEmpty()
        && delivery != null) {
      delivery.onEnded(this, failure);
    }
  }

  private boolean emitHead() {
    Delivery<?> subscriber = delivery;
    if (subscriber == null || lending || predecessor != null || !subscriber.canEmit()) {
      return false;
    }
    Incoming head = subscriber.wantsOffers() ? waiting.peek() : admitted.peek();
    if (head == null || (!subscriber.wantsOffers() && head.state != Incoming.State.LANDED)) {
      return false;
    }
    if (subscriber.wantsOffers()) {
      admission.reset();
      emittedOffers = true;
      waiting.remove().state = Incoming.State.ANNOUNCED;
      receiver.park(head, Stall.UNANSWERED, "");
    } else {
      admitted.remove();
      subscriber.unreserveEmitted();
    }
    advertiser.onRetired();
    lending = true;
    if (host.settings().callbacks() != null) {
      host.handingOver().add(this);
    }
    subscriber.emit(this, head, receiver.peer());
    return true;
  }

  /// Says whether the subscriber took what was emitted. If it had cancelled, the inbox keeps it.
  void onEmitted(Incoming incoming, boolean taken) {
    lending = false;
    boolean landed = incoming.state == Incoming.State.LANDED && incoming.get == null;
    if (taken) {
      receiver.countLanded(landed ? -1 : 0);
    } else if (landed && discarded) {
      free(incoming);
    } else if (discarded) {
      receiver.refuse(incoming, requireNonNull(refusal), null);
    } else if (landed || incoming.state == Incoming.State.ANNOUNCED) {
      keep(incoming, landed);
    }
  }

  private void keep(Incoming incoming, boolean landed) {
    advertiser.onKept();
    if (!landed) {
      admission.reset();
      incoming.state = Incoming.State.WAITING;
      waiting.addFirst(incoming);
      return;
    }
    admitted.addFirst(incoming);
    Delivery<?> next = delivery;
    if (next != null) {
      next.reserve(1);
      if (!next.canTake(incoming)) {
        next.refuse(this);
      }
    }
  }

  /// Admits the first waiting offer, or parks or refuses it.
  private boolean tryAdmitHead() {
    Incoming head = waiting.element();
    Delivery<?> subscriber = delivery;
    if (predecessor != null) {
      receiver.park(head, Stall.BEHIND, "");
      return false;
    }
    if (subscriber != null && subscriber.wantsOffers()) {
      boolean wanted = subscriber.hasFreeDemand();
      receiver.park(head, wanted ? Stall.UNANSWERED : Stall.NO_DEMAND, "");
      if (subscriber.canEmit() && !lending) {
        schedule();
      }
      return false;
    }
    if (subscriber == null || !subscriber.hasFreeDemand()) {
      receiver.park(head, subscriber == null ? Stall.NO_SUBSCRIBER : Stall.NO_DEMAND, "");
      return false;
    }
    if (!subscriber.canTake(head)) {
      receiver.refuse(
          head,
          new Reason(
              Reason.Kind.MISMATCH,
              "it subscribed with receive(), which takes single tensors, and not with messages()"),
          null);
      return false;
    }
    return tryFindMemory(head, subscriber);
  }

  private boolean tryFindMemory(Incoming head, Delivery<?> subscriber) {
    Stall stall;
    try {
      stall = admission.tryAdmit(head);
    } catch (RelayException e) {
      receiver.refuse(
          head,
          new Reason(
              e.isRetryable() ? Reason.Kind.BUSY : Reason.Kind.FAILED,
              String.valueOf(e.getMessage())),
          _ -> e);
      return false;
    }
    if (stall != null) {
      receiver.park(
          head,
          stall,
          stall == Stall.BUDGET && head.stall != stall ? admission.describeBudget() : "");
      return false;
    }
    admitted.add(waiting.remove());
    subscriber.reserve(1);
    return true;
  }
}
