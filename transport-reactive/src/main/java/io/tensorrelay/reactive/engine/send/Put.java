package io.tensorrelay.reactive.engine.send;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.credit.CreditPool;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.observe.Transfer;
import io.tensorrelay.reactive.engine.transfer.Attachment;
import io.tensorrelay.reactive.engine.transfer.Interest;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.Revocation;
import io.tensorrelay.tensor.Span;
import java.lang.invoke.VarHandle;
import java.util.BitSet;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;

/// One message on its way out, and the only writer of its state. It is made on the subscriber's
/// thread, and belongs to the loop after that, except for [#dispose()] and [#revoke].
///
/// It has two ends. It is *settled* when it has arrived, failed or been cancelled, which its
/// listener hears at once. It is *released*, with its slot, credit and tensors, when the receiver
/// and the channel have both let go. A tensor that the receiver may have borrowed then goes to the
/// link's [Loans].
public final class Put extends PutList.Node<Put>
    implements Operation, Disposable, Chunks.Owner, CopyListener {
  /// Where puts go.
  public interface Target {
    /// For the loop.
    ///
    /// @throws RelayException if there is no link
    Outbox outbox();

    /// Is shown each put before the loop has it, and returns what to run when that has settled.
    default @Nullable Runnable watch(Put put) {
      return null;
    }
  }

  /// Hears about a put: first on the subscriber's thread, and then on the loop.
  public interface Listener {
    void onCreated(Put put);

    /// The put is in its stream's queue, or is about to fail.
    default void onQueued(Put put) {}

    default void onOffered(Offer offer) {}

    /// Whether this is a `send` that has waited in the [FeederQueue] to make its elements.
    default boolean hasQueued() {
      return false;
    }

    /// Called once. Without an error and without a completion, the put was cancelled.
    void onOutcome(Put put, @Nullable Completion completion, @Nullable RuntimeException error);
  }

  /// How a put came about.
  public enum Kind {
    SINGLE,
    /// An element of `send` whose deadline counts every wait.
    ELEMENT,
    /// An element of `send` that may wait for demand without limit.
    PATIENT_ELEMENT,
    PREPARED,
    LOAN
  }

  enum State {
    /// The loop has not run it yet, or has found no outbox.
    NEW,
    QUEUED,
    /// Offered with a credit, and not yet answered.
    OFFERED,
    /// Waiting for the receiver, without a credit.
    PARKED,
    /// Accepted after parking, and waiting for a credit.
    ACCEPTED,
    MOVING,
    RELEASED
  }

  private final Loop loop;
  private final Target target;
  private final LeasedTensors tensors;
  private final Kind kind;
  private final String key;
  private final long timeoutNs;
  private final Listener listener;
  private @Nullable Runnable unwatch;
  private @Nullable Outbox outbox;
  private State state = State.NEW;
  private CreditPool.@Nullable Credit credit;
  private long exposedKey = Channel.NO_KEY;
  private Chunks.@Nullable Terms terms;
  private @Nullable Chunks chunks;
  private @Nullable Write write;

  /// Whether the receiver has said its last word.
  private boolean answered;

  /// Whether its offer lets the receiver borrow the source, and that has not said otherwise.
  private boolean onLoan;

  private boolean settled;
  private boolean signalled;
  private boolean endingStream;
  private long startNs;
  private long creditWaitNs = -1;
  private @Nullable Completion completion;
  private @Nullable RuntimeException error;
  private volatile long id;
  private volatile boolean cancelled;
  private volatile @Nullable Revocation revocation;

  Put(
      Loop loop,
      Target target,
      LeasedTensors tensors,
      Kind kind,
      String key,
      long timeoutNs,
      Listener listener) {
    this.loop = loop;
    this.target = target;
    this.tensors = tensors;
    this.kind = kind;
    this.key = key;
    this.timeoutNs = timeoutNs;
    this.listener = listener;
  }

  /// Lets those who may cancel it know of it.
  void register() {
    unwatch = target.watch(this);
    listener.onCreated(this);
  }

  @Override
  public void run() {
    try {
      outbox = target.outbox();
    } catch (RelayException unlinked) {
      abort(unlinked);
      return;
    }
    loop.scheduleFirst(this, timeoutNs);
    startNs = loop.nowNs();
    Cause refusal = outbox.add(this);
    state = State.QUEUED;
    listener.onQueued(this);
    if (isCancelled()) {
      abandon();
    } else if (refusal != null) {
      fail(refusal);
    } else if (isPrepared()) {
      announce();
    } else {
      sender().schedule(outbox);
    }
  }

  /// Cancels, from any thread. Once this returns, the source may be overwritten, unless it is lent.
  @Override
  public void dispose() {
    cancelled = true;
    takeBack();
    loop.execute(() -> {
      if (state != State.NEW) {
        abandon();
      }
    });
  }

  /// As [#dispose()], but the put fails, and the caller sends the loop the command that ends it.
  void revoke(Revocation why) {
    revocation = why;
    takeBack();
  }

  private void takeBack() {
    // The loop publishes the id and then reads the flag, so one of us sees the other.
    long offered = id;
    if (offered != 0) {
      sender().revoke(offered);
    }
    tensors.closeFence();
    if (kind != Kind.LOAN) {
      tensors.abandon();
    }
  }

  @Override
  public void abort(RelayException failure) {
    if (state != State.NEW) {
      fail(_ -> failure);
    } else if (!settled) {
      settle();
      tensors.release();
      signal(null, failure);
    }
  }

  public boolean wasOffered() {
    return id != 0;
  }

  public long bytes() {
    return tensors.bytes();
  }

  public boolean isFromHost() {
    return tensors.count() > 0 && !tensors.span(0).isOnGpu();
  }

  /// Whether its listener has heard the outcome.
  public boolean isSignalled() {
    return signalled;
  }

  public @Nullable Completion completion() {
    return completion;
  }

  public @Nullable RuntimeException error() {
    return error;
  }

  State state() {
    return state;
  }

  String key() {
    return key;
  }

  boolean isPrepared() {
    return kind == Kind.PREPARED;
  }

  boolean isElement() {
    return kind == Kind.ELEMENT || kind == Kind.PATIENT_ELEMENT;
  }

  boolean isAnswered() {
    return answered;
  }

  boolean passesFeederQueue() {
    return !listener.hasQueued();
  }

  Outbox outbox() {
    return requireNonNull(outbox);
  }

  /// What its source is waiting for, or null.
  @Nullable String localObstacle() {
    return tensors.obstacle();
  }

  /// Whether its source may be read.
  boolean isReady() {
    try {
      return tensors.isReady();
    } catch (RuntimeException e) {
      fail(arrival -> new NativeFailureException(String.valueOf(e.getMessage()), arrival, e));
      return false;
    }
  }

  /// Ends a put that need not, or must not, be offered after an earlier try, and says if it has.
  boolean endsByItsKey() {
    if (key.isEmpty() || state != State.QUEUED) {
      return false;
    }
    Cause refusal = outbox().keys().refusal(key, tensors, sender().peer());
    if (isCancelled()) {
      abandon();
    } else if (refusal != null) {
      fail(refusal);
    } else if (outbox().keys().hasArrived(key)) {
      outbox().unqueue(this);
      release();
      succeed(true);
    }
    return state != State.QUEUED;
  }

  /// Makes the offer, or sends the chunks of one that was accepted after parking.
  void onCredit(CreditPool.Credit granted) {
    credit = granted;
    outbox().countCredit(1, bytes());
    if (creditWaitNs < 0) {
      creditWaitNs = Math.min(loop.nowNs() - startNs, loop.nowNs() - outbox().demandNs());
    }
    if (state == State.ACCEPTED) {
      outbox().unaccept(this);
      state = State.MOVING;
      startChunks();
      return;
    }
    takeId(State.OFFERED);
    Write found = findGrant();
    FrameWriter offer =
        found != null
            ? beginOffer(Attachment.WRITE).i64(found.grant().number())
            : beginOfferWithAttachment();
    // Read after the id is published and an inline payload copied: see takeBack.
    VarHandle.acquireFence();
    if (isCancelled()) {
      answered = true;
      onLoan = false;
      if (found != null) {
        sender().stock().waive(found.grant());
      }
      abandon();
      outbox().onDemandFreed();
    } else {
      offer.end();
      outbox().countOffer();
      sender().onOffered(id);
      if (!key.isEmpty()) {
        outbox().keys().onOffered(key, id, tensors);
      }
      write = found;
      if (found != null) {
        found.start(this);
      } else if (terms != null) {
        startChunks();
      }
    }
  }

  /// A write is the quicker way from a GPU that this process keeps busy, and from memory that the
  /// receiver cannot read.
  private @Nullable Write findGrant() {
    Interest interest = outbox().interest();
    if (!interest.grants() || tensors.count() != 1 || !key.isEmpty() || kind == Kind.LOAN) {
      return null;
    }
    Span source = tensors.span(0);
    return source.isOnGpu() && (tensors.isOrdered() || !usualChannel().reaches(source))
        ? sender().stock().take(source, interest == Interest.GRANTS_GPU)
        : null;
  }

  /// Its write has ended. COMMIT says only that, so a put that is not to arrive is withdrawn first.
  @Override
  public void onCopied(@Nullable Cause failure) {
    if (failure != null) {
      fail(failure);
    } else if (isCancelled()) {
      abandon();
    }
    if (!answered && !sender().isDown()) {
      sender().out().begin(FrameType.COMMIT, id).end();
    }
    releaseIfLetGo();
  }

  private boolean isWriting() {
    return write != null && write.isRunning();
  }

  /// Offers a prepared put, which starts out parked.
  private void announce() {
    Cause refusal = sender().refusalOfPrepared();
    if (refusal != null) {
      fail(refusal);
      return;
    }
    takeId(State.PARKED);
    beginOffer(Attachment.NONE).end();
    Identity self = sender().self();
    Peer peer = sender().peer();
    listener.onOffered(
        new Offer(
            self.name(),
            self.id(),
            peer.id(),
            peer.epoch(),
            id,
            outbox().name(),
            List.of(tensors.specs()),
            tensors.device(0),
            Map.of()));
  }

  private void takeId(State next) {
    outbox().onOffering(this);
    state = next;
    id = sender().enlist(this);
  }

  private FrameWriter beginOffer(Attachment attachment) {
    FrameWriter out = sender().out().begin(FrameType.OFFER, id).i64(outbox().number());
    return OfferFrame.write(
        out, isElement(), key, isPrepared() ? outbox().name() : "", tensors, attachment);
  }

  /// With the source's location or its bytes, if the channel allows.
  private FrameWriter beginOfferWithAttachment() {
    if (tensors.count() != 1 || bytes() == 0 || tensors.span(0).isScattered()) {
      return beginOfferOfChunks();
    }
    Span source = tensors.span(0);
    Channel channel = usualChannel();
    try {
      exposedKey = sender().canRevoke(id) ? channel.expose(source) : Channel.NO_KEY;
      if (exposedKey != Channel.NO_KEY) {
        onLoan = kind == Kind.LOAN && sender().lends();
        return beginOffer(onLoan ? Attachment.LOAN : Attachment.LOCATION)
            .i64(exposedKey)
            .i64(source.offset());
      }
      if (bytes() <= Limits.INLINE_BYTES && !source.isOnGpu() && channel.inlines(source)) {
        return beginOffer(Attachment.INLINE)
            .payload(source.region().segment(), source.offset(), (int) bytes());
      }
    } catch (NativeFailureException | IllegalStateException e) {
      // The first chunk meets the same failure, and fails the put in the usual way.
    }
    return beginOfferOfChunks();
  }

  private FrameWriter beginOfferOfChunks() {
    boolean early = key.isEmpty() && outbox().headStart().suits(tensors, sender());
    terms = early ? HeadStart.TERMS : null;
    return beginOffer(early ? Attachment.EARLY : Attachment.NONE);
  }

  void onPark(ParkReason reason, String words) {
    ProtocolException.check(state == State.OFFERED || state == State.PARKED, "PARK follows ACCEPT");
    if (chunks != null) {
      chunks.giveUp();
    }
    state = State.PARKED;
    outbox().onParked(reason, words);
    stopMoving();
  }

  void onAccept(FrameReader frame) {
    ProtocolException.check(
        state == State.OFFERED || state == State.PARKED, "an offer is accepted twice");
    ProtocolException.check(write == null, "an offer of a write is accepted");
    long limit = frame.i64();
    ProtocolException.check(limit > 0, "ACCEPT allows no bytes");
    BitSet toGpu = sender().channels().dependsOnDestination() ? new BitSet() : null;
    for (int part = 0; toGpu != null && part < tensors.count(); part++) {
      toGpu.set(part, frame.flag());
    }
    terms = new Chunks.Terms(limit, toGpu);
    outbox().onMoved();
    onLoan = false;
    conceal();
    if (isAbandoned()) {
      return;
    }
    if (credit != null) {
      outbox().headStart().onAcceptedAtOnce();
      state = State.MOVING;
      if (chunks == null) {
        startChunks();
      }
    } else {
      state = State.ACCEPTED;
      outbox().accept(this);
    }
  }

  private void startChunks() {
    chunks = new Chunks(id, tensors, requireNonNull(terms), sender().out(), this, chunks);
    sender().chunker().start(outbox(), chunks);
  }

  void onRefuse(Reason reason) {
    fail(reason.from(sender().peer().label(), subject()));
  }

  void onDone(boolean duplicate) {
    ProtocolException.check(
        state != State.ACCEPTED && !isWriting() && (chunks == null || chunks.isCommitted()),
        "DONE comes before COMMIT");
    onLoan = false;
    onAnswered(true);
    succeed(duplicate);
  }

  void onBorrowed() {
    ProtocolException.check(onLoan, "BORROWED names no offer of a loan");
    onAnswered(true);
    succeed(false);
  }

  void onDropped() {
    onLoan = false;
    onAnswered(false);
    fail(arrival ->
        new PeerCancelledException(
            sender().peer().label() + " dropped " + subject(), "dropped", false, arrival));
    releaseIfLetGo();
  }

  /// Ends the wait for an answer that will not come.
  void onPeerLetGo() {
    answered = true;
    releaseIfLetGo();
  }

  private void onAnswered(boolean arrived) {
    answered = true;
    if (!key.isEmpty()) {
      outbox().keys().onAnswered(key, id, arrived);
    }
  }

  @Override
  public boolean isAbandoned() {
    return settled || isCancelled();
  }

  @Override
  public void onChunkFailed(Cause failure) {
    fail(failure);
  }

  @Override
  public void onChunkDone() {
    releaseIfLetGo();
  }

  @Override
  public void onThrown(Throwable thrown) {
    sender().onThrown(thrown);
  }

  @Override
  protected void onDeadline() {
    if (kind == Kind.PATIENT_ELEMENT) {
      long leftNs =
          outbox().isStarved(this) ? timeoutNs : outbox().demandNs() + timeoutNs - loop.nowNs();
      if (leftNs > 0) {
        loop.schedule(this, leftNs);
        return;
      }
    }
    String message =
        "put of %s to %s %s after %s: %s"
            .formatted(
                subject(),
                sender().peer().label(),
                isPrepared() ? "expired" : "timed out",
                Timer.describe(timeoutNs),
                outbox().obstacle(this));
    fail(arrival -> new RelayTimeoutException(message, arrival));
  }

  /// Ends a put that was cancelled or revoked.
  private void abandon() {
    Revocation why = revocation;
    if (!cancelled && why != null) {
      fail(why.cause());
    } else if (!settled) {
      var _ = noteFailure();
      withdraw(null, withdrawal("the sender cancelled it"));
    }
  }

  /// Fails the put now, and withdraws it. It does nothing to one that has settled.
  void fail(Cause cause) {
    fail(cause, null);
  }

  /// As [#fail(Cause)], giving the receiver this reason in place of the error's words.
  void fail(Cause cause, @Nullable Reason reason) {
    Revocation why = revocation;
    if (why != null && !settled && !endingStream) {
      // The command that goes with it may be behind, and the stream must end as that says.
      endingStream = true;
      outbox().owner().onRevoked(why);
    }
    if (!settled) {
      RelayException failure = (why != null ? why.cause() : cause).toError(noteFailure());
      Reason told = why != null ? why.reason() : reason;
      withdraw(failure, told != null ? told : withdrawal(String.valueOf(failure.getMessage())));
    }
  }

  /// Returns what a put that ends without a completion knows of its tensor.
  private Arrival noteFailure() {
    if (key.isEmpty()) {
      return wasOffered() ? Arrival.MAYBE : Arrival.NO;
    }
    return outbox().keys().onFailed(key, wasOffered(), loop.nowNs());
  }

  /// A parked offer has simply expired for the receiver, whether or not a get has just claimed it.
  private Reason withdrawal(String text) {
    return new Reason(state == State.PARKED ? Reason.Kind.WITHDRAWN : Reason.Kind.CANCELLED, text);
  }

  private void withdraw(@Nullable RuntimeException failure, Reason reason) {
    settle();
    try {
      if (state == State.QUEUED) {
        outbox().unqueue(this);
        release();
      } else {
        // Before anyone hears, since they may then overwrite the source.
        takeBack();
        outbox().unaccept(this);
        if (!answered && !sender().isDown()) {
          sender().out().begin(FrameType.WITHDRAW, id).reason(reason).end();
        }
        releaseIfLetGo();
      }
      sender().schedule(outbox());
      outbox().onSettled();
    } finally {
      signal(null, failure);
    }
  }

  private void succeed(boolean duplicate) {
    boolean first = !settled;
    if (first && cancelled) {
      // Its subscriber will not hear this, and may retry.
      var _ = noteFailure();
    } else if (first && !key.isEmpty()) {
      outbox().keys().onSucceeded(key);
    }
    settle();
    try {
      // Released first, so that the subscriber finds its tensor and its credit free.
      releaseIfLetGo();
    } finally {
      if (first) {
        signal(sender().completion(bytes(), transport(), duplicate), null);
        outbox().onSettled();
      }
    }
  }

  private void settle() {
    settled = true;
    loop.cancel(this);
  }

  private void releaseIfLetGo() {
    if (answered
        && !isWriting()
        && (chunks == null || chunks.hasLetGo())
        && state != State.RELEASED) {
      outbox().onReleased(this);
      sender().delist(this, id);
      stopMoving();
      release();
    }
  }

  private void release() {
    state = State.RELEASED;
    sender().countUnreleased(-1);
    if (onLoan) {
      sender().loans().add(id, tensors, outbox().name());
    } else {
      tensors.release();
    }
  }

  /// Gives back the credit, and takes back what the offer exposed.
  private void stopMoving() {
    conceal();
    if (credit != null) {
      sender().giveBack(credit);
      credit = null;
      outbox().countCredit(-1, -bytes());
    }
    sender().schedule(outbox());
  }

  private void conceal() {
    if (exposedKey != Channel.NO_KEY && (answered || !onLoan)) {
      usualChannel().conceal(exposedKey);
      exposedKey = Channel.NO_KEY;
    }
  }

  private void signal(@Nullable Completion result, @Nullable RuntimeException failure) {
    signalled = true;
    completion = result;
    error = failure;
    if (unwatch != null) {
      unwatch.run();
    }
    if (outbox != null && sender().observers().isOn()) {
      Loop.guarded(() -> sender().observers().report(toReport()));
    }
    try {
      listener.onOutcome(this, result, failure);
    } catch (Throwable e) {
      Loop.report(e);
    }
  }

  void describe(SnapshotBuilder snapshot) {
    snapshot.add(
        RelaySnapshot.Kind.PUT,
        sender().peer().id(),
        outbox().name(),
        LeasedTensors.describe(tensors.specs()),
        settled
            ? "it has ended, and the receiver or the device has not let go"
            : outbox().obstacle(this),
        startNs);
  }

  private Transfer toReport() {
    String outcome =
        completion != null
            ? Transfer.COMPLETED
            : error == null ? Transfer.CANCELLED : Transfer.outcomeOf(error);
    return new Transfer(
        true,
        sender().peer().id(),
        transport().name(),
        outbox().name(),
        bytes(),
        outcome,
        loop.nowNs() - startNs,
        creditWaitNs);
  }

  private String subject() {
    String name = outbox().name();
    String where = isPrepared() ? " for request '" : " on stream '";
    return LeasedTensors.describe(tensors.specs())
        + (name.isEmpty() ? "" : where + Limits.printable(name) + "'");
  }

  private Transport transport() {
    int part = LeasedTensors.largest(tensors.specs());
    Direction direction =
        part < 0
            ? Direction.HOST_TO_HOST
            : terms != null
                ? terms.directionOf(tensors, part)
                : Direction.usualFrom(tensors.device(part));
    return sender().channels().transportOf(direction);
  }

  private Channel usualChannel() {
    return sender().channels().of(Direction.usualFrom(tensors.device(0)));
  }

  private boolean isCancelled() {
    return cancelled || revocation != null;
  }

  private Sender sender() {
    return outbox().sender();
  }
}
