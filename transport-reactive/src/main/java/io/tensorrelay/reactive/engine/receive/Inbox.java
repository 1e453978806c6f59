package io.tensorrelay.reactive.engine.receive;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.memory.BlockSource;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.tensor.Device;
import java.util.ArrayDeque;
import java.util.List;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// The receiving half of one stream. It admits offers in order, as demand and budget allow, and
/// emits them in that order. For the loop.
///
/// It can be bound to one link after another. What has arrived was acknowledged, so it stays for a
/// subscriber, ahead of all that the next link brings.
public final class Inbox implements Incoming.Queue {
  /// The named stream that an inbox belongs to.
  public interface Owner {
    /// Its subscriber has cancelled.
    void onCancelled();
  }

  private static final Reason GAP = Reason.cancelled("an earlier element was lost");

  private final Loop loop;
  private final Landing landing;
  private final String name;
  private final @Nullable Owner owner;
  private final Reservation reservation;
  private final ArrayDeque<Incoming> waiting = new ArrayDeque<>(1);
  private final ArrayDeque<Incoming> admitted = new ArrayDeque<>(1);
  private final Supplier<Interest> interest = this::interest;
  private Identity source;
  private @Nullable Receiver receiver;
  private @Nullable Advertiser advertiser;
  private @Nullable Delivery<?> delivery;

  /// Its latest claim, and whose that is.
  private @Nullable Claim<?> claim;

  private @Nullable Delivery<?> claimant;
  private boolean scheduled;
  private boolean emittedOffers;
  private boolean early;
  private boolean gap;
  private boolean used;
  private @Nullable Reason refusal;
  private @Nullable Cause discarded;
  private boolean ended;
  private @Nullable Cause failure;

  /// Whether it has a new link, while its subscriber has yet to hear how the last one ended.
  private boolean reopening;

  public Inbox(Loop loop, Landing landing, Identity source, String name, @Nullable Owner owner) {
    this.loop = loop;
    this.landing = landing;
    this.source = source;
    this.name = name;
    this.owner = owner;
    this.reservation = new Reservation(loop, landing, this::schedule);
  }

  /// Says that both sides of a link hold the stream, under this number. Any earlier link is down.
  public void bind(Receiver link, long number) {
    receiver = link;
    source = link.offers().peer().identity();
    advertiser = new Advertiser(link.offers().out(), number, admitted.size());
    reopening = ended && owner == null;
    if (reopening && delivery == null) {
      reopen();
    }
    schedule();
  }

  public boolean isBoundTo(Receiver link) {
    return link.equals(receiver);
  }

  /// Forgets the end of its last link, if it has a new one.
  void reopen() {
    if (reopening) {
      reopening = false;
      ended = false;
      failure = null;
      schedule();
    }
  }

  @Override
  public String name() {
    return name;
  }

  Identity source() {
    return source;
  }

  public void landOn(Device device) {
    reservation.landIn(landing.on(device));
  }

  /// Sets where tensors land from now on, by the sender's device.
  public void landIn(Function<Device, BlockSource> place) {
    reservation.landIn(place);
  }

  /// Admits its first offer without a subscriber, if that is small and for the host. Parking it
  /// would cost two more round trips.
  public void admitFirstEarly() {
    early = true;
  }

  /// Whether an element was lost, and with it all that followed.
  public boolean hasGap() {
    return gap;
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
      requireNonNull(advertiser).mentionSubscriber();
    }
  }

  public void describe(SnapshotBuilder snapshot) {
    if (delivery != null) {
      delivery.describe(snapshot, source, !waiting.isEmpty() || !admitted.isEmpty());
    }
  }

  /// Ends the stream behind what is still to be emitted: normally, or with `cause`.
  public void end(@Nullable Cause cause) {
    if (!ended || (reopening && cause != null)) {
      failure = cause;
    }
    ended = true;
    reopening = false;
    schedule();
  }

  /// Refuses what has not been emitted and whatever comes later, and frees what has arrived.
  public void discard(Reason reason, Cause cause) {
    if (!admitted.isEmpty()) {
      // A stream that loses something must not end normally.
      ended = true;
      failure = cause;
    }
    refusal = reason;
    discarded = cause;
    dropFrom(0, reason);
  }

  /// Ends the transfers of offers that were emitted, which the inbox itself no longer holds.
  public void refuseEmitted(Reason reason, Cause cause) {
    if (emittedOffers) {
      requireNonNull(receiver).offers().refuseAll(incoming -> incoming.isIn(this), reason, cause);
    }
  }

  /// Takes an offer as it comes, and returns whether it was admitted at once.
  boolean offer(Incoming incoming) {
    ProtocolException.check(receiver != null, "an offer comes before JOIN");
    if (refusal != null || (ended && !reopening)) {
      incoming.refuse(refusal != null ? refusal : Reason.cancelled("the stream has ended"), null);
      return false;
    }
    waiting.add(incoming);
    if (waiting.size() > 1) {
      incoming.parkBehind(waiting.element());
      return false;
    }
    return tryAdmitHead();
  }

  @Override
  public void onArrived() {
    landing.countWaiting(1);
    schedule();
  }

  @Override
  public void onDropped(Incoming incoming, boolean lost) {
    // A failed element ends its stream, so nothing behind it may be emitted before that error.
    boolean breaks = lost && owner != null && incoming.offer().element() && refusal == null;
    int position = breaks ? positionOf(incoming) : 0;
    if (incoming.equals(waiting.peek())) {
      reservation.reset();
    }
    if (!waiting.remove(incoming) && admitted.remove(incoming) && delivery != null) {
      delivery.unreserve();
    }
    if (advertiser != null) {
      advertiser.onRetired();
    }
    schedule();
    if (breaks) {
      gap = true;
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
      if (incoming.isEmittable()) {
        onDropped(incoming, false);
        incoming.freeBlocks();
        landing.countWaiting(-1);
      } else {
        incoming.refuse(reason, null);
      }
    }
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
            + source.label();
    if (delivery != null) {
      return stream + " already has a subscriber";
    }
    return admitted.stream()
        .filter(incoming -> !next.canTake(incoming))
        .findFirst()
        .map(kept ->
            stream
                + " holds what arrived for an earlier subscriber: take that with "
                + (kept.isBorrowed() ? "borrow()" : "messages()"))
        .orElse(null);
  }

  void attach(Delivery<?> subscriber) {
    delivery = subscriber;
    used = true;
    subscriber.reserve(admitted.size());
    schedule();
  }

  void detach(boolean cancelled) {
    delivery = null;
    reopen();
    schedule();
    if (cancelled && owner != null) {
      owner.onCancelled();
    }
  }

  /// Puts an emitted message back in front, since its subscriber has cancelled before taking it.
  void takeBack(Incoming incoming) {
    if (owner != null && delivery == null) {
      owner.onCancelled();
    }
    boolean announced = incoming.state() == Incoming.State.ANNOUNCED;
    if (!announced && !incoming.isEmittable()) {
      return;
    }
    requireNonNull(advertiser).onKept();
    schedule();
    if (announced) {
      reservation.reset();
      incoming.unannounce();
      waiting.addFirst(incoming);
    } else {
      admitted.addFirst(incoming);
      landing.countWaiting(1);
      if (delivery != null) {
        delivery.reserve(1);
      }
    }
    if (discarded != null) {
      discard(requireNonNull(refusal), discarded);
    } else if (!announced && delivery != null && !delivery.canTake(incoming)) {
      delivery.refuse(this);
    }
  }

  void schedule() {
    if (scheduled) {
      return;
    }
    scheduled = true;
    if (receiver != null) {
      receiver.schedule(this);
    } else {
      loop.execute(this::drain);
    }
  }

  void onClaimed(Delivery<?> subscriber, Claim<?> latest) {
    claim = latest;
    claimant = subscriber;
    landing.trackHandOver(latest);
  }

  void drain() {
    scheduled = false;
    if (claim != null && claim.isSettled()) {
      claim = null;
      claimant = null;
    } else if (claim != null && delivery != null && !delivery.equals(claimant)) {
      // It may yet come back, and belongs ahead of all that the next subscriber hears.
      claim.whenSettled(this::schedule, loop);
      return;
    }
    while (emitHead()) {
      // Emitting frees no demand, so one pass of each is enough.
    }
    while (!waiting.isEmpty()) {
      Incoming head = waiting.element();
      if (tryAdmitHead()) {
        head.accept();
      } else if (head.equals(waiting.peek())) {
        break;
      }
    }
    if (!ended && advertiser != null && !requireNonNull(receiver).isDown()) {
      advertiser.advertise(delivery == null ? 0 : delivery.demand(), delivery != null, interest);
    }
    if (ended && (waiting.isEmpty() || reopening) && admitted.isEmpty() && delivery != null) {
      delivery.onEnded(this, failure);
    }
  }

  /// A get has a destination of its own, so a grant would only add a copy.
  private Interest interest() {
    return requireNonNull(delivery).wantsOffers()
        ? Interest.SUBSCRIBED
        : requireNonNull(receiver).grants().interest(reservation.landsOnGpu());
  }

  private boolean emitHead() {
    Delivery<?> subscriber = delivery;
    if (subscriber == null || !subscriber.canEmit()) {
      return false;
    }
    boolean asOffer = subscriber.wantsOffers();
    Incoming head = asOffer ? waiting.peek() : admitted.peek();
    if (head == null || (asOffer ? reopening : !head.isEmittable())) {
      return false;
    }
    if (asOffer) {
      reservation.reset();
      emittedOffers = true;
      waiting.remove().announce();
      head.park(ParkReason.UNANSWERED, "");
    } else {
      admitted.remove();
      landing.countWaiting(-1);
    }
    requireNonNull(advertiser).onRetired();
    subscriber.emit(this, head);
    return true;
  }

  /// Admits the first waiting offer, or parks or refuses it.
  private boolean tryAdmitHead() {
    Incoming head = waiting.element();
    Delivery<?> subscriber = delivery;
    boolean first = early;
    early = false;
    if (reopening) {
      head.park(ParkReason.BEHIND, "");
    } else if (subscriber == null
        && first
        && head.offer().bytes() <= Limits.INLINE_BYTES
        && Stream.of(head.offer().devices()).allMatch(landing::isOnHost)) {
      return tryFindMemory(head, null);
    } else if (subscriber == null) {
      head.park(ParkReason.NO_SUBSCRIBER, "");
    } else if (subscriber.wantsOffers()) {
      head.park(subscriber.hasFreeDemand() ? ParkReason.UNANSWERED : ParkReason.NO_DEMAND, "");
      if (subscriber.canEmit()) {
        schedule();
      }
    } else if (!subscriber.hasFreeDemand()) {
      head.park(ParkReason.NO_DEMAND, "");
    } else if (!subscriber.canTake(head)) {
      head.refuse(
          new Reason(
              Reason.Kind.MISMATCH,
              "it subscribed with receive(), which takes single tensors, and not with messages()"),
          null);
    } else {
      return tryFindMemory(head, subscriber);
    }
    return false;
  }

  private boolean tryFindMemory(Incoming head, @Nullable Delivery<?> subscriber) {
    ParkReason wait;
    try {
      wait = reservation.tryAdmit(head, subscriber != null && subscriber.borrows());
    } catch (RelayException e) {
      head.refuse(
          new Reason(
              e.isRetryable() ? Reason.Kind.BUSY : Reason.Kind.FAILED,
              String.valueOf(e.getMessage())),
          _ -> e);
      return false;
    }
    if (wait != null) {
      boolean explain = wait == ParkReason.BUDGET && !head.isParkedFor(wait);
      head.park(wait, explain ? reservation.describeBudget() : "");
      return false;
    }
    admitted.add(waiting.remove());
    if (subscriber != null) {
      subscriber.reserve(1);
    }
    return true;
  }
}
