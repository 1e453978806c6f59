package io.tensorrelay.reactive.engine.send;

import io.tensorrelay.Completion;
import io.tensorrelay.Transport;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.credit.CreditPool;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.memory.Copier;
import io.tensorrelay.reactive.engine.observe.Observers;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.LinkEvents;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.transfer.SlotTable;
import io.tensorrelay.reactive.engine.transfer.StreamNumbers;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Revocation;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// The sending side of one link. It gives its streams a credit each, round and round, and passes
/// the receiver's answers to their puts. For the loop.
public final class Sender {
  private static final Outbox.Owner NO_OWNER = new Outbox.Owner() {};

  /// Host elements that are made further ahead leave the processor's cache before they are copied.
  private static final long HOST_WINDOW_BYTES = 8 << 20;

  /// From this round trip on, a link is long.
  private static final long LONG_LINK_NS = 2_000_000;

  private final Loop loop;
  private final Identity self;
  private final Peer peer;
  private final FrameWriter out;
  private final ChannelTable channels;
  private final @Nullable Lane lane;
  private final Keys defaultKeys;
  private final Observers observers;
  private final LinkEvents link;
  private final CreditPool credits;
  private final Chunker chunker;
  private final Loans loans;
  private final Stock stock;
  private final boolean lends;
  private final boolean earlyChunks;
  private final SendWindow hostWindow;
  private final SendWindow gpuWindow;
  private final RoundTrip roundTrip = new RoundTrip();
  private final Outbox defaultOutbox;
  private final FeederQueue feederQueue = new FeederQueue();
  private final SlotTable<Put> offers = new SlotTable<>();
  private final TransferIds ids = new TransferIds();
  private final ArrayDeque<Outbox> ready = new ArrayDeque<>();

  /// Streams whose next put waits for the GPU or for another transfer. Nothing wakes those.
  private final List<Outbox> fenced = new ArrayList<>();

  private int unreleased;
  private int moving;
  private int prepared;
  private int feeders;
  private @Nullable Completion lastCompletion;
  private @Nullable Cause closing;
  private @Nullable Cause down;

  public Sender(
      Loop loop,
      Identity self,
      Connection connection,
      CreditPool credits,
      Keys defaultKeys,
      Copier copier,
      Observers observers,
      LinkEvents link) {
    this.loop = loop;
    this.self = self;
    this.peer = connection.peer();
    this.out = connection.out();
    this.channels = connection.channels();
    this.lane = connection.outLane();
    this.credits = credits;
    this.defaultKeys = defaultKeys;
    this.observers = observers;
    this.link = link;
    this.loans = new Loans(loop);
    this.stock = new Stock(loop, connection, copier);
    this.lends = connection.lends();
    this.earlyChunks = connection.earlyChunks();
    this.hostWindow = new SendWindow(HOST_WINDOW_BYTES, credits.maxBytes());
    this.gpuWindow = new SendWindow(credits.maxBytes(), credits.maxBytes());
    this.chunker = new Chunker(channels, copier);
    this.defaultOutbox = new Outbox(this, StreamNumbers.DEFAULT, "", NO_OWNER);
  }

  public Outbox defaultOutbox() {
    return defaultOutbox;
  }

  /// An outbox for one prepared put, which so waits behind no other.
  public Outbox preparedOutbox(String requestId) {
    return new Outbox(this, StreamNumbers.PREPARED, requestId, NO_OWNER);
  }

  public CreditPool credits() {
    return credits;
  }

  public Loans loans() {
    return loans;
  }

  public Stock stock() {
    return stock;
  }

  /// The puts that still hold their tensors.
  public int unreleased() {
    return unreleased;
  }

  public boolean hasFeeders() {
    return feeders > 0;
  }

  public boolean isBusy() {
    return !fenced.isEmpty();
  }

  public boolean isMoving() {
    return moving > 0;
  }

  public boolean hasWork() {
    return !ready.isEmpty() || !feederQueue.isEmpty();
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
        ready.remove().markUnscheduled();
      } else if (!put.isReady()) {
        fenced.add(ready.remove());
      } else if (put.endsByItsKey() || tryGiveCredit(put)) {
        work++;
      } else {
        break;
      }
    }
    return work + chunker.pump() + (feederQueue.isEmpty() ? 0 : feederQueue.give(roomInQueue()));
  }

  private boolean tryGiveCredit(Put put) {
    boolean hasSlot = put.wasOffered() || offers.size() < Limits.SLOTS;
    CreditPool.Credit credit = hasSlot ? credits.tryAcquire(put.bytes()) : null;
    if (credit == null) {
      return false;
    }
    moving++;
    ready.add(ready.remove());
    put.onCredit(credit);
    if (put.passesFeederQueue()) {
      feederQueue.onPassed();
    }
    return true;
  }

  /// How many more puts it takes to have one waiting for each credit.
  private long roomInQueue() {
    long room = credits.capacity();
    for (Iterator<Outbox> boxes = ready.iterator(); room > 0 && boxes.hasNext(); ) {
      room -= boxes.next().queuedCount();
    }
    return room;
  }

  /// Handles the receiver's answer to an offer.
  public void onFrame(FrameType type, FrameReader frame) {
    long id = frame.i64();
    Put put = offers.get(id);
    if (put == null || put.isAnswered()) {
      throw new ProtocolException(type + " names no open offer");
    }
    // Peers that share lanes are on one host.
    if (lane == null) {
      roundTrip.onAnswered(id, loop.nowNs());
      if (type == FrameType.DONE) {
        window(put.isFromHost()).onArrived(put.bytes(), loop.nowNs(), roundTrip.shortestNs());
      }
    }
    switch (type) {
      case PARK -> put.onPark(ParkReason.read(frame), frame.text());
      case ACCEPT -> put.onAccept(frame);
      case REFUSE -> put.onRefuse(frame.reason());
      case BORROWED -> put.onBorrowed();
      case DONE -> put.onDone(frame.flag());
      default -> put.onDropped();
    }
  }

  /// Fails the prepared puts of a request.
  public void cleanup(String requestId, Revocation why) {
    if (prepared > 0) {
      for (Put put : offers.snapshot()) {
        if (put.isPrepared() && put.outbox().name().equals(requestId)) {
          put.fail(why.cause(), why.reason());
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
    defaultKeys.onLinkDown();
    ready.clear();
    fenced.clear();
    feederQueue.clear();
    stock.stop();
    if (!channels.needsPeerToLetGo()) {
      onPeerLetGo();
    }
  }

  /// After [#stop], ends the wait for answers that will not come.
  public void onPeerLetGo() {
    offers.snapshot().forEach(Put::onPeerLetGo);
  }

  /// Lists the offers, and the puts that wait on the default stream.
  public void describe(SnapshotBuilder snapshot) {
    offers.snapshot().forEach(put -> put.describe(snapshot));
    defaultOutbox.describe(snapshot);
    loans.describe(snapshot, peer.id());
  }

  Loop loop() {
    return loop;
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

  Chunker chunker() {
    return chunker;
  }

  Keys defaultKeys() {
    return defaultKeys;
  }

  Observers observers() {
    return observers;
  }

  void onThrown(Throwable thrown) {
    link.onThrown(thrown);
  }

  boolean isDown() {
    return down != null;
  }

  @Nullable Cause refusal(boolean begun) {
    return down != null || begun ? down : closing;
  }

  @Nullable Cause refusalOfPrepared() {
    if (prepared < Limits.PREPARED_PUTS && offers.size() < Limits.SLOTS) {
      return null;
    }
    return _ ->
        new RejectedException(
            prepared + " prepared puts to " + peer.label() + " are already open", true);
  }

  void onOffered(long id) {
    roundTrip.onOffered(id, loop.nowNs());
  }

  SendWindow window(boolean onHost) {
    return onHost ? hostWindow : gpuWindow;
  }

  int contenders() {
    return ready.size();
  }

  boolean isCrowded() {
    return ready.size() > credits.capacity() || !feederQueue.isEmpty();
  }

  void enqueue(Feeder feeder) {
    feederQueue.await(feeder);
    link.onWork();
  }

  void countFeeders(int change) {
    feeders += change;
  }

  void countUnreleased(int change) {
    unreleased += change;
  }

  void schedule(Outbox box) {
    if (box.markScheduled()) {
      ready.add(box);
      link.onWork();
    }
  }

  boolean hasSlotFor(int streamOffers) {
    return streamOffers == 0
        || (streamOffers < Limits.OFFERS_PER_STREAM
            && offers.size() - prepared < Limits.SHARED_SLOTS);
  }

  /// Gives a put a slot, and returns its id.
  long enlist(Put put) {
    long id = ids.take();
    offers.put(id, put);
    prepared += put.isPrepared() ? 1 : 0;
    return id;
  }

  void delist(Put put, long id) {
    offers.remove(id);
    ids.give(id);
    prepared -= put.isPrepared() ? 1 : 0;
  }

  void giveBack(CreditPool.Credit credit) {
    credit.release();
    moving--;
  }

  /// Whether an offer can be taken back from a receiver that is already reading its source.
  boolean canRevoke(long id) {
    return lane != null && lane.canRevoke(id);
  }

  /// Whether waiting for ACCEPT costs enough to send chunks that may be wasted.
  boolean sendsEarly() {
    return earlyChunks && roundTrip.shortestNs() >= LONG_LINK_NS;
  }

  boolean lends() {
    return lends;
  }

  /// Callable from any thread.
  void revoke(long id) {
    if (lane != null) {
      lane.revoke(id);
    }
  }

  /// A stream repeats one completion, which is then made once.
  Completion completion(long bytes, Transport transport, boolean duplicate) {
    Completion last = lastCompletion;
    if (last == null
        || last.bytes() != bytes
        || !last.transport().equals(transport)
        || last.duplicate() != duplicate) {
      last = new Completion(peer.id(), bytes, transport, duplicate);
      lastCompletion = last;
    }
    return last;
  }
}
