package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.credit.CreditPool;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.transfer.Revocations.Revocation;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.Reason;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// The sending half of one stream: its puts in order, and the receiver's demand. For the loop.
public final class Outbox {
  /// The stream numbers that named streams do not use.
  public static final long DEFAULT_STREAM = 0;

  static final long PREPARED = 1;
  public static final long FIRST_NAMED = 2;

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

  /// A `send` that fills an outbox.
  public interface Feeder {
    void onDemand();

    /// Ends the wait that [Outbox#awaitTurn] began. Returns how many elements it asked for, up to
    /// `most`.
    long onTurn(long most);

    /// No more puts are taken.
    void onClosed(Cause cause);
  }

  final Sender sender;
  final String name;
  final PutList queued = new PutList();
  final PutList offered = new PutList();
  final ArrayDeque<Put> accepted = new ArrayDeque<>(1);
  private final List<Feeder> feeders = new ArrayList<>(0);
  private final Owner owner;

  long number;
  long offers;
  int credits;
  long creditBytes;
  boolean scheduled;

  private long limit;
  private long demandNs;
  private boolean joined;
  private boolean subscribed;
  private Stall stall = Stall.BEHIND;
  private String stallWords = stall.words;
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
    this.joined = number < FIRST_NAMED;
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
      keys = new Keys(sender.wiring().host().settings().flow().retryWindow());
    }
    return keys;
  }

  void inheritKeys(Outbox earlier) {
    keys = earlier.keys;
  }

  /// Says that both sides hold the stream, under this number.
  public void join(long agreed) {
    number = agreed;
    joined = true;
    demandNs = sender.loop().nowNs();
    sender.schedule(this);
  }

  /// Takes the receiver's cumulative limit.
  public void onLimit(long newLimit, boolean hasSubscriber) {
    limit = newLimit;
    subscribed = hasSubscriber;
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

  /// Whether so many streams want credits that a feeder must wait for its turn.
  public boolean isCrowded() {
    return sender.isCrowded();
  }

  public void awaitTurn(Feeder feeder) {
    sender.turns.await(feeder);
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

  void add(Put put) {
    Cause refusal = closed != null ? closed : sender.refusal(put.kind.isElement());
    if (refusal == null && queued.size() >= Limits.QUEUED_PUTS) {
      refusal =
          _ ->
              new RejectedException(
                  Limits.QUEUED_PUTS
                      + " puts to "
                      + sender.peer().label()
                      + " are already waiting on this stream",
                  true);
    }
    used = true;
    queued.add(put);
    unsettled++;
    sender.onQueued();
    put.listener.onQueued(put);
    if (put.isCancelled()) {
      put.abandon();
    } else if (refusal != null) {
      put.fail(refusal);
    } else if (put.kind == Put.Kind.PREPARED) {
      sender.announce(put);
    } else {
      sender.schedule(this);
    }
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
          || (put.key.isEmpty() ? offers >= limit : keys().holdsBack(put))
          || !sender.hasSlotFor(offered.size())) {
        return null;
      }
    }
    return sender.credits().isFairShare(credits, creditBytes, put.bytes()) ? put : null;
  }

  void onParked(Stall why, String words) {
    if (why != Stall.BEHIND) {
      onMoved();
      stall = why;
      stallWords = words.isEmpty() ? why.words : words;
    }
  }

  /// Notes that the receiver has acted on a parked put.
  void onMoved() {
    if (stall == Stall.NO_DEMAND) {
      demandNs = sender.loop().nowNs();
      stall = Stall.BEHIND;
    }
  }

  /// Whether `put` waits only for a receiver that holds the stream open to ask for more.
  boolean isStarved(Put put) {
    boolean held = number == DEFAULT_STREAM ? subscribed : joined;
    boolean parkedForDemand =
        stall == Stall.NO_DEMAND
            && (put.state == Put.State.PARKED || put.state == Put.State.QUEUED);
    return held && (parkedForDemand || (put.state == Put.State.QUEUED && offers >= limit));
  }

  /// Lists the puts that have not been offered.
  public void describe(Survey survey) {
    queued.snapshot().forEach(put -> put.describe(survey));
  }

  /// When the receiver last asked for more.
  long demandNs() {
    return demandNs;
  }

  /// What a put is waiting for, in words.
  String obstacle(Put put) {
    String peer = sender.peer().label();
    return switch (put.state) {
      case QUEUED -> {
        if (!joined) {
          yield peer + " has not taken up the stream";
        }
        if (offers >= limit && put.key.isEmpty()) {
          yield peer + " " + (subscribed ? Stall.NO_DEMAND : Stall.NO_SUBSCRIBER).words;
        }
        if (!put.key.isEmpty() && keys().holdsBack(put)) {
          yield peer + " has not answered an earlier put with its key";
        }
        yield sender.hasSlotFor(offered.size())
            ? localObstacle(requireNonNull(queued.first()))
            : peer + " " + stallWords;
      }
      case PARKED ->
          peer + " " + (put.kind == Put.Kind.PREPARED ? Stall.UNANSWERED.words : stallWords);
      case ACCEPTED -> localObstacle(accepted.element());
      case OFFERED, MOVING, COMMITTED, FINISHED -> peer + " has not finished receiving it";
    };
  }

  private String localObstacle(Put head) {
    String obstacle = head.parcel.obstacle();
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
