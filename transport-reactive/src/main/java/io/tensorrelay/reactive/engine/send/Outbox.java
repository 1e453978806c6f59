package io.tensorrelay.reactive.engine.send;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.credit.CreditPool;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.transfer.StreamNumbers;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.Revocation;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// The sending half of one stream: its puts in order, and the receiver's demand. For the loop.
public final class Outbox {
  /// The stream that an outbox belongs to.
  public interface Owner {
    /// No put is unfinished any more.
    default void onDrained() {}

    /// A `send` has completed, failed with `error`, or been cancelled.
    default void onSendEnded(@Nullable Throwable error, boolean cancelled, boolean keepOpen) {}

    /// A put has turned out to be revoked, because the stream is about to be cancelled.
    default void onRevoked(Revocation why) {}

    /// Whether the peer's application may have acted on the stream, even without a put.
    default boolean mayBeSeen() {
      return false;
    }
  }

  private final Sender sender;
  private final String name;
  private final Owner owner;
  private final PutList<Put> queued = new PutList<>();
  private final PutList<Put> offered = new PutList<>();
  private final ArrayDeque<Put> accepted = new ArrayDeque<>(1);
  private final List<Feeder> feeders = new ArrayList<>(0);
  private final HeadStart headStart = new HeadStart();
  private long number;
  private long offers;
  private int credits;
  private long creditBytes;
  private boolean scheduled;
  private long limit;
  private long demandNs;
  private boolean joined;
  private Interest interest = Interest.NONE;
  private ParkReason parked = ParkReason.BEHIND;
  private String parkedWords = parked.words();
  private int unsettled;
  private boolean used;
  private @Nullable Cause closed;
  private @Nullable Keys keys;

  /// Makes an outbox. That of a named stream offers nothing until [#join].
  public Outbox(Sender sender, long number, String name, Owner owner) {
    this.sender = sender;
    this.number = number;
    this.name = name;
    this.owner = owner;
    this.joined = number < StreamNumbers.FIRST_NAMED;
    this.demandNs = sender.loop().nowNs();
  }

  public Owner owner() {
    return owner;
  }

  /// Whether it has ever had a put or a `send`.
  public boolean wasUsed() {
    return used;
  }

  public boolean hasOffered() {
    return offers > 0;
  }

  Keys keys() {
    if (keys == null) {
      keys =
          number == StreamNumbers.DEFAULT
              ? sender.defaultKeys()
              : sender.defaultKeys().newSibling();
    }
    return keys;
  }

  Sender sender() {
    return sender;
  }

  String name() {
    return name;
  }

  long number() {
    return number;
  }

  Interest interest() {
    return interest;
  }

  HeadStart headStart() {
    return headStart;
  }

  int queuedCount() {
    return queued.size();
  }

  /// Returns true if it has a put for a credit, and was not among its sender's ready ones yet.
  boolean markScheduled() {
    if (scheduled || (queued.size() == 0 && accepted.isEmpty())) {
      return false;
    }
    scheduled = true;
    return true;
  }

  void markUnscheduled() {
    scheduled = false;
  }

  void onOffering(Put put) {
    queued.remove(put);
    offered.add(put);
  }

  void countOffer() {
    offers++;
  }

  void countCredit(int change, long bytes) {
    credits += change;
    creditBytes += bytes;
  }

  /// Has a put that was accepted after parking wait for a credit, ahead of those that are queued.
  void accept(Put put) {
    accepted.add(put);
    sender.schedule(this);
  }

  void unaccept(Put put) {
    accepted.remove(put);
  }

  void onReleased(Put put) {
    offered.remove(put);
  }

  /// Says that both sides hold the stream, under this number.
  public void join(long agreed) {
    number = agreed;
    joined = true;
    demandNs = sender.loop().nowNs();
    sender.schedule(this);
  }

  /// Takes the receiver's cumulative limit.
  public void onLimit(long newLimit, Interest newInterest) {
    limit = newLimit;
    interest = newInterest;
    demandNs = sender.loop().nowNs();
    sender.schedule(this);
    tellFeeders();
  }

  /// Takes out a put that was never offered, which frees the demand that it stood for.
  void unqueue(Put put) {
    queued.remove(put);
    onDemandFreed();
  }

  void onDemandFreed() {
    if (!feeders.isEmpty()) {
      sender.loop().execute(this::tellFeeders);
    }
  }

  private void tellFeeders() {
    for (int i = 0; i < feeders.size(); i++) {
      feeders.get(i).onDemand();
    }
  }

  /// How many streams are waiting for a credit to this peer.
  public int contenders() {
    return sender.contenders();
  }

  public SendWindow window(boolean onHost) {
    return sender.window(onHost);
  }

  /// Whether so many streams want credits that a feeder must wait in the [FeederQueue].
  public boolean isCrowded() {
    return sender.isCrowded();
  }

  public void awaitGrant(Feeder feeder) {
    sender.enqueue(feeder);
  }

  /// How many more puts the receiver has asked for than are here. Negative if some wait for demand.
  public long spareDemand() {
    return Math.max(0, limit - offers) - queued.size();
  }

  /// Adds a feeder, or returns why it cannot send.
  public @Nullable Cause attach(Feeder feeder) {
    Cause refusal = closed != null ? closed : sender.refusal(false);
    used = true;
    if (refusal == null) {
      feeders.add(feeder);
      sender.countFeeders(1);
    }
    return refusal;
  }

  public void detach(Feeder feeder) {
    if (feeders.remove(feeder)) {
      sender.countFeeders(-1);
    }
  }

  /// Whether every put and every `send` has its outcome.
  public boolean isDrained() {
    return unsettled == 0 && feeders.isEmpty();
  }

  /// Takes no more puts, and lets those that are here go on.
  public void seal(Cause cause) {
    if (closed == null) {
      closed = cause;
      List.copyOf(feeders).forEach(feeder -> feeder.onClosed(cause));
    }
  }

  /// Also fails the puts that have not been offered.
  public void stop(Cause cause) {
    seal(cause);
    queued.snapshot().forEach(put -> put.fail(cause));
  }

  /// Also fails and withdraws those that have.
  public void abort(Reason reason, Cause cause) {
    seal(cause);
    offered.snapshot().forEach(put -> put.fail(cause, reason));
    stop(cause);
  }

  /// Queues a put, and returns why that has to fail, if it has.
  @Nullable Cause add(Put put) {
    Cause refusal = closed != null ? closed : sender.refusal(put.isElement());
    if (refusal == null && queued.size() >= Limits.QUEUED_PUTS) {
      String message =
          Limits.QUEUED_PUTS
              + " puts to "
              + sender.peer().label()
              + " are already waiting on this stream";
      refusal = _ -> new RejectedException(message, true);
    }
    used = true;
    queued.add(put);
    unsettled++;
    sender.countUnreleased(1);
    return refusal;
  }

  /// Counts a put whose outcome is known, and which will send no more chunks.
  void onSettled() {
    if (--unsettled == 0) {
      owner.onDrained();
    }
  }

  /// The put that should get the next credit, if the stream may have one.
  @Nullable Put candidate() {
    Put put = accepted.peek();
    if (put == null) {
      put = queued.first();
      // A retry goes without demand, since its first try may have used up the last.
      if (put == null
          || !joined
          || (put.key().isEmpty() ? offers >= limit : keys().holdsBack(put.key()))
          || !sender.hasSlotFor(offered.size())) {
        return null;
      }
    }
    return sender.credits().isFairShare(credits, creditBytes, put.bytes()) ? put : null;
  }

  void onParked(ParkReason why, String words) {
    headStart.onParked(why);
    if (why != ParkReason.BEHIND) {
      onMoved();
      parked = why;
      parkedWords = words.isEmpty() ? why.words() : words;
    }
  }

  /// Notes that the receiver has acted on a parked put.
  void onMoved() {
    if (parked == ParkReason.NO_DEMAND) {
      demandNs = sender.loop().nowNs();
      parked = ParkReason.BEHIND;
    }
  }

  /// Whether `put` waits only for a receiver that holds the stream open to ask for more.
  boolean isStarved(Put put) {
    boolean held = number == StreamNumbers.DEFAULT ? interest.isSubscribed() : joined;
    boolean parkedForDemand =
        parked == ParkReason.NO_DEMAND
            && (put.state() == Put.State.PARKED || put.state() == Put.State.QUEUED);
    return held && (parkedForDemand || (put.state() == Put.State.QUEUED && offers >= limit));
  }

  /// Lists the puts that have not been offered.
  public void describe(SnapshotBuilder snapshot) {
    queued.snapshot().forEach(put -> put.describe(snapshot));
  }

  /// When the receiver last asked for more.
  long demandNs() {
    return demandNs;
  }

  /// What a put is waiting for, in words.
  String obstacle(Put put) {
    String peer = sender.peer().label();
    return switch (put.state()) {
      case QUEUED -> {
        if (!joined) {
          yield peer + " has not taken up the stream";
        }
        if (offers >= limit && put.key().isEmpty()) {
          yield peer
              + " "
              + (interest.isSubscribed() ? ParkReason.NO_DEMAND : ParkReason.NO_SUBSCRIBER).words();
        }
        if (!put.key().isEmpty() && keys().holdsBack(put.key())) {
          yield peer + " has not answered an earlier put with its key";
        }
        yield sender.hasSlotFor(offered.size())
            ? localObstacle(requireNonNull(queued.first()))
            : peer + " " + parkedWords;
      }
      case PARKED -> peer + " " + (put.isPrepared() ? ParkReason.UNANSWERED.words() : parkedWords);
      case ACCEPTED -> localObstacle(accepted.element());
      case NEW, OFFERED, MOVING, RELEASED -> peer + " has not finished receiving it";
    };
  }

  private String localObstacle(Put head) {
    String obstacle = head.localObstacle();
    CreditPool pool = sender.credits();
    return obstacle != null
        ? obstacle
        : "no credit is free ("
            + pool.inUse()
            + " of "
            + pool.capacity()
            + " in use, "
            + pool.bytesInFlight()
            + " of "
            + pool.maxBytes()
            + " bytes in flight)";
  }
}
