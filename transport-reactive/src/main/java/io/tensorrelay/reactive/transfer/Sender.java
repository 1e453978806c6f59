package io.tensorrelay.reactive.transfer;

import io.tensorrelay.Completion;
import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.credit.CreditPool;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.route.PullRoute;
import io.tensorrelay.reactive.shm.Lane;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.reactive.wire.Reason;
import java.lang.invoke.VarHandle;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// The sending side of one link. It gives credits to streams in turn, and follows each offer to its
/// end. For the loop.
public final class Sender {
  private static final Outbox.Owner NO_OWNER = new Outbox.Owner() {};

  final Turns turns = new Turns();
  private final Wiring wiring;
  private final CreditPool credits;
  private final Chunker chunker;
  private final Outbox defaultOutbox;
  private final SlotTable<Put> offers = new SlotTable<>();
  private final Revocations revocations = new Revocations();
  private final Consumer<Throwable> onThrown;
  private final TransferIds ids = new TransferIds();
  private final ArrayDeque<Outbox> ready = new ArrayDeque<>();

  /// Streams whose next put waits for the GPU or for another transfer. Nothing wakes those.
  private final List<Outbox> fenced = new ArrayList<>();

  private Keys.Traffic keyed = new Keys.Traffic();
  private int unfinished;
  private int moving;
  private int prepared;
  private int feeders;
  private @Nullable Completion lastCompletion;
  private @Nullable Cause closing;
  private @Nullable Cause down;

  /// Makes one that gives `onThrown` what its own code throws outside its link's turn.
  public Sender(Wiring wiring, Consumer<Throwable> onThrown) {
    this.onThrown = onThrown;
    RelaySettings.Flow flow = wiring.host().settings().flow();
    this.wiring = wiring;
    this.credits = new CreditPool(flow.credits(), flow.bytesInFlight());
    this.chunker = new Chunker(wiring);
    this.defaultOutbox = new Outbox(this, Outbox.DEFAULT_STREAM, "", NO_OWNER);
  }

  public Outbox defaultOutbox() {
    return defaultOutbox;
  }

  /// An outbox for one prepared put, which so waits behind no other.
  public Outbox preparedOutbox(String requestId) {
    return new Outbox(this, Outbox.PREPARED, requestId, NO_OWNER);
  }

  /// Callable from any thread.
  public Revocations revocations() {
    return revocations;
  }

  /// Remembers the keys of the last link's default stream. It is `resumed` if that led to the same
  /// process.
  public void inheritKeys(Sender earlier, boolean resumed) {
    keyed = earlier.keyed;
    defaultOutbox.inheritKeys(earlier.defaultOutbox);
    if (!resumed) {
      defaultOutbox.keys().onPeerRestarted();
    }
  }

  public CreditPool credits() {
    return credits;
  }

  /// The puts that still hold their tensors.
  public int unfinished() {
    return unfinished;
  }

  public boolean hasFeeders() {
    return feeders > 0;
  }

  public boolean isBusy() {
    return moving > 0 || !fenced.isEmpty();
  }

  /// Offers what demand and credits allow, and moves chunks.
  public int issue() {
    if (!fenced.isEmpty()) {
      ready.addAll(fenced);
      fenced.clear();
    }
    int work = 0;
    for (Outbox box; (box = ready.peek()) != null; ) {
      Put put = box.candidate();
      if (put == null) {
        ready.remove().scheduled = false;
      } else if (!isReady(put)) {
        fenced.add(ready.remove());
      } else if (!put.key.isEmpty() && endsByItsKey(put)) {
        work++;
      } else if (takeCredit(put)) {
        ready.add(ready.remove());
        start(put);
        work++;
        if (!put.listener.takesTurns()) {
          turns.onPassed();
        }
      } else {
        break;
      }
    }
    return work + chunker.pump() + (turns.isEmpty() ? 0 : turns.give(roomInQueue()));
  }

  /// Ends a put that need not, or must not, be offered after an earlier try.
  private boolean endsByItsKey(Put put) {
    if (put.state != Put.State.QUEUED) {
      return false;
    }
    Keys keys = put.outbox().keys();
    Cause refusal = keys.refusal(put, keyed, peer());
    if (put.isCancelled()) {
      put.abandon();
    } else if (refusal != null) {
      put.fail(refusal);
    } else if (keys.hasArrived(put)) {
      put.outbox().unqueue(put);
      finish(put);
      put.succeed(completion(put.bytes(), put.transport(), true));
    }
    return put.state != Put.State.QUEUED;
  }

  /// How many more puts it takes to have one waiting for each credit.
  private long roomInQueue() {
    long room = credits.capacity();
    for (Iterator<Outbox> boxes = ready.iterator(); room > 0 && boxes.hasNext(); ) {
      room -= boxes.next().queued.size();
    }
    return room;
  }

  /// Handles the receiver's answer to an offer.
  public void onFrame(FrameType type, FrameReader frame) {
    Put put = offers.get(frame.i64());
    if (put == null || put.answered) {
      throw new ProtocolException(type + " names no open offer");
    }
    switch (type) {
      case PARK -> onPark(put, frame.code(Stall.ALL), frame.text());
      case ACCEPT -> onAccept(put, frame.i64());
      case REFUSE -> put.fail(frame.reason().from(peer().label(), put.subject()));
      case DONE -> onDone(put, frame.flag());
      default -> onDropped(put);
    }
  }

  /// Fails the prepared puts of a request.
  public void cleanup(String requestId, Reason reason, Cause cause) {
    if (prepared > 0) {
      for (Put put : offers.snapshot()) {
        if (put.kind == Put.Kind.PREPARED && put.outbox().name.equals(requestId)) {
          put.fail(cause, reason);
        }
      }
    }
  }

  /// Refuses new puts, but not the elements of a `send` that has begun.
  public void beginClose(Cause cause) {
    closing = cause;
  }

  /// Fails every offer, and the default stream. Named streams are their table's to fail.
  public void stop(Cause cause) {
    down = cause;
    defaultOutbox.seal(cause);
    offers.snapshot().forEach(put -> put.fail(cause));
    defaultOutbox.stop(cause);
    defaultOutbox.keys().onLinkDown(keyed);
    ready.clear();
    fenced.clear();
    turns.clear();
    if (!wiring.routes().host().lendsUntilPeerLetsGo()) {
      onPeerLetGo();
    }
  }

  /// After [#stop], ends the wait for answers that will not come.
  public void onPeerLetGo() {
    for (Put put : offers.snapshot()) {
      put.answered = true;
      tryFinish(put);
    }
  }

  /// Lists the offers, and the puts that wait on the default stream.
  public void describe(Survey survey) {
    offers.snapshot().forEach(put -> put.describe(survey));
    defaultOutbox.describe(survey);
  }

  void onThrown(Throwable thrown) {
    onThrown.accept(thrown);
  }

  Wiring wiring() {
    return wiring;
  }

  Peer peer() {
    return wiring.peer();
  }

  Loop loop() {
    return wiring.loop();
  }

  @Nullable Cause refusal(boolean begun) {
    return down != null || begun ? down : closing;
  }

  int contenders() {
    return ready.size();
  }

  boolean isCrowded() {
    return ready.size() > credits.capacity() || !turns.isEmpty();
  }

  void countFeeders(int change) {
    feeders += change;
  }

  void onQueued() {
    unfinished++;
  }

  void schedule(Outbox box) {
    if (!box.scheduled && (box.queued.size() > 0 || !box.accepted.isEmpty())) {
      box.scheduled = true;
      ready.add(box);
    }
  }

  boolean hasSlotFor(int streamOffers) {
    return streamOffers == 0
        || (streamOffers < Limits.OFFERS_PER_STREAM
            && offers.size() - prepared < Limits.SHARED_SLOTS);
  }

  /// Callable from any thread.
  void revoke(long id) {
    Lane lane = wiring.outLane();
    if (lane != null) {
      lane.revoke(id);
    }
  }

  /// Offers a prepared put, which starts out parked.
  void announce(Put put) {
    if (prepared >= Limits.PREPARED_PUTS || offers.size() == Limits.SLOTS) {
      put.fail(_ ->
          new RejectedException(
              prepared + " prepared puts to " + peer().label() + " are already open", true));
      return;
    }
    prepared++;
    enlist(put, Put.State.PARKED);
    OfferFrame.write(wiring, put, Carriage.NONE).end();
    put.listener.onOffered(put.toOffer());
  }

  /// Takes back a put that has failed or was cancelled.
  void withdraw(Put put, Reason reason) {
    Outbox box = put.outbox();
    if (put.state == Put.State.QUEUED) {
      box.unqueue(put);
      finish(put);
    } else {
      revoke(put.id());
      put.parcel.abandon();
      box.accepted.remove(put);
      if (!put.answered && down == null) {
        wiring.begin(FrameType.WITHDRAW, put.id()).reason(reason).end();
      }
      tryFinish(put);
    }
    schedule(box);
    box.onSettled();
  }

  void onChunkDone(Put put) {
    chunker.commitIfRead(put);
    tryFinish(put);
  }

  void tryFinish(Put put) {
    if (put.answered && put.chunks == 0 && put.state != Put.State.FINISHED) {
      put.outbox().offered.remove(put);
      offers.remove(put.id());
      ids.give(put.id());
      prepared -= put.kind == Put.Kind.PREPARED ? 1 : 0;
      stopMoving(put);
      finish(put);
    }
  }

  private void finish(Put put) {
    put.state = Put.State.FINISHED;
    unfinished--;
    put.parcel.release();
  }

  private static boolean isReady(Put put) {
    try {
      return put.parcel.isReady();
    } catch (RuntimeException e) {
      put.fail(arrival -> new NativeFailureException(String.valueOf(e.getMessage()), arrival, e));
      return false;
    }
  }

  private boolean takeCredit(Put put) {
    boolean hasSlot = put.state != Put.State.QUEUED || offers.size() < Limits.SLOTS;
    put.credit = hasSlot ? credits.tryAcquire(put.bytes()) : null;
    if (put.credit == null) {
      return false;
    }
    put.onCredit();
    put.outbox().credits++;
    put.outbox().creditBytes += put.bytes();
    moving++;
    return true;
  }

  /// Gives back the credit, and what the OFFER lent.
  private void stopMoving(Put put) {
    recall(put);
    if (put.credit != null) {
      put.credit.release();
      put.credit = null;
      put.outbox().credits--;
      put.outbox().creditBytes -= put.bytes();
      moving--;
    }
    schedule(put.outbox());
  }

  private void recall(Put put) {
    if (put.loan >= 0) {
      ((PullRoute) wiring.routes().of(put.parcel.device(0))).recall(put.loan);
      put.loan = -1;
    }
  }

  private void start(Put put) {
    if (put.state == Put.State.ACCEPTED) {
      put.outbox().accepted.remove();
      chunker.start(put);
      return;
    }
    enlist(put, Put.State.OFFERED);
    FrameWriter offer = OfferFrame.writeCarrying(wiring, put);
    // Read after the id is published and an inline payload copied: see Put.dispose.
    VarHandle.acquireFence();
    if (put.isCancelled()) {
      put.answered = true;
      put.abandon();
      put.outbox().onDemandFreed();
    } else {
      offer.end();
      put.outbox().offers++;
      if (!put.key.isEmpty()) {
        put.outbox().keys().onOffered(put, keyed);
      }
    }
  }

  private void enlist(Put put, Put.State state) {
    put.outbox().queued.remove(put);
    put.outbox().offered.add(put);
    put.state = state;
    put.setId(ids.take());
    offers.put(put.id(), put);
  }

  private void onPark(Put put, Stall stall, String words) {
    ProtocolException.check(
        put.state == Put.State.OFFERED || put.state == Put.State.PARKED, "PARK follows ACCEPT");
    put.state = Put.State.PARKED;
    put.outbox().onParked(stall, words);
    stopMoving(put);
  }

  private void onAccept(Put put, long chunkLimit) {
    ProtocolException.check(
        put.state == Put.State.OFFERED || put.state == Put.State.PARKED,
        "an offer is accepted twice");
    ProtocolException.check(chunkLimit > 0, "ACCEPT allows no bytes");
    put.chunkLimit = chunkLimit;
    put.outbox().onMoved();
    recall(put);
    if (put.isAbandoned()) {
      return;
    }
    if (put.credit != null) {
      chunker.start(put);
    } else {
      put.state = Put.State.ACCEPTED;
      put.outbox().accepted.add(put);
      schedule(put.outbox());
    }
  }

  private void onDone(Put put, boolean duplicate) {
    ProtocolException.check(
        put.state != Put.State.MOVING && put.state != Put.State.ACCEPTED,
        "DONE comes before COMMIT");
    onAnswered(put, true);
    put.succeed(completion(put.bytes(), put.transport(), duplicate));
  }

  /// A stream repeats one completion, which is then made once.
  private Completion completion(long bytes, Transport transport, boolean duplicate) {
    Completion last = lastCompletion;
    if (last == null
        || last.bytes() != bytes
        || !last.transport().equals(transport)
        || last.duplicate() != duplicate) {
      last = new Completion(peer().rank(), bytes, transport, duplicate);
      lastCompletion = last;
    }
    return last;
  }

  private void onAnswered(Put put, boolean arrived) {
    put.answered = true;
    if (!put.key.isEmpty()) {
      put.outbox().keys().onAnswered(put, arrived, keyed);
    }
  }

  private void onDropped(Put put) {
    onAnswered(put, false);
    put.fail(arrival ->
        new PeerCancelledException(
            peer().label() + " dropped " + put.subject(), "dropped", false, arrival));
    tryFinish(put);
  }
}
