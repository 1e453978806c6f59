package io.tensorrelay.reactive.engine.receive;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.observe.Observers;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.LinkEvents;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.SlotTable;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.Reason;
import java.util.List;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// The offers of one link that have no answer yet, and what it takes to answer them. For the loop.
final class OpenOffers {
  private final SlotTable<Incoming> offers = new SlotTable<>();
  private final Loop loop;
  private final Identity self;
  private final Peer peer;
  private final FrameWriter out;
  private final ChannelTable channels;
  private final @Nullable Lane lane;
  private final RetryWindow window;
  private final Observers observers;
  private final LinkEvents link;
  private final boolean lends;
  private final boolean earlyChunks;
  private final Grants grants;
  private int moving;
  private int loans;

  OpenOffers(
      Loop loop,
      Identity self,
      Connection connection,
      Grants grants,
      RetryWindow window,
      Observers observers,
      LinkEvents link) {
    this.loop = loop;
    this.self = self;
    this.peer = connection.peer();
    this.out = connection.out();
    this.channels = connection.channels();
    this.lane = connection.inLane();
    this.lends = connection.lends() && lane != null;
    this.earlyChunks = connection.earlyChunks();
    this.grants = grants;
    this.window = window;
    this.observers = observers;
    this.link = link;
  }

  Incoming add(long id, long stream, OfferFrame offer, Incoming.@Nullable Queue queue) {
    Incoming incoming = new Incoming(this, id, stream, offer, queue);
    offers.put(id, incoming);
    return incoming;
  }

  @Nullable Incoming find(long id) {
    return offers.get(id);
  }

  void remove(long id) {
    offers.remove(id);
  }

  int size() {
    return offers.size();
  }

  List<Incoming> all() {
    return offers.snapshot();
  }

  void refuseAll(Predicate<Incoming> which, Reason reason, Cause cause) {
    all().stream().filter(which).forEach(incoming -> incoming.refuse(reason, cause));
  }

  boolean areMoving() {
    return moving > 0;
  }

  void countMoving(int change) {
    moving += change;
  }

  boolean takesLoans() {
    return lends;
  }

  boolean takesEarlyChunks() {
    return earlyChunks;
  }

  boolean hasLoans() {
    return loans > 0;
  }

  /// Begins a loan, and runs `onEnded` on the loop when that has been given back.
  Loan newLoan(Budget.Account account, long bytes, Runnable onEnded) {
    loans++;
    return new Loan(
        loop,
        account,
        bytes,
        () -> {
          loans--;
          onEnded.run();
        });
  }

  boolean canBeRevoked(long id) {
    return lane != null && lane.canRevoke(id);
  }

  /// Whether bytes that were read from an offer's source before this call may be wrong.
  boolean isRevoked(long id) {
    return requireNonNull(lane).isRevoked(id);
  }

  long nowNs() {
    return loop.nowNs();
  }

  void onThrown(Throwable thrown) {
    link.onThrown(thrown);
  }

  Identity self() {
    return self;
  }

  Peer peer() {
    return peer;
  }

  FrameWriter out() {
    return out;
  }

  ChannelTable channels() {
    return channels;
  }

  Grants grants() {
    return grants;
  }

  RetryWindow window() {
    return window;
  }

  Observers observers() {
    return observers;
  }
}
