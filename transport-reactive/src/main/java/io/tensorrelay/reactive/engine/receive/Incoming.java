package io.tensorrelay.reactive.engine.receive;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.credit.Budget;
import io.tensorrelay.reactive.engine.memory.Block;
import io.tensorrelay.reactive.engine.memory.CopyListener;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.observe.Transfer;
import io.tensorrelay.reactive.engine.transfer.Attachment;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.ParkReason;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// One message on its way in, from its OFFER until it is emitted or dropped, and the only writer of
/// its state. For the loop.
///
/// Its bytes have *arrived*, or it is dropped, apart from whether the channel has *let go* of the
/// sender's memory. The offer's one answer, DONE or DROPPED, waits for the second. A loan is
/// answered with BORROWED as it arrives, and let go of with RETURN.
final class Incoming implements CopyListener, Channel.Borrower {
  enum State {
    /// In its inbox, not yet admitted.
    WAITING,
    /// Shown to the application, or prepared by the sender, and not yet fetched.
    ANNOUNCED,
    /// A get has claimed it, and waits for its destination.
    CLAIMED,
    MOVING,
    ARRIVED,
    DROPPED
  }

  /// Its stream's inbox.
  interface Queue {
    String name();

    void onArrived();

    /// It will not be emitted. It is `lost` unless it is a duplicate.
    void onDropped(Incoming incoming, boolean lost);
  }

  /// The get that has claimed it.
  interface Fetch {
    LeasedTensors destination();

    void succeed(Completion completion);

    /// `cause` is null if its subscriber has cancelled.
    void fail(@Nullable Cause cause);
  }

  private final OpenOffers link;
  private final long id;
  private final long stream;
  private final OfferFrame offer;
  private final @Nullable Queue queue;
  private final long startNs;
  private State state = State.WAITING;
  private @Nullable ParkReason parked;
  private @Nullable Fetch fetch;

  /// Its pool memory, if it was admitted for a subscriber.
  private Block @Nullable [] blocks;

  /// In place of blocks, if the subscriber borrows it.
  private @Nullable Loan loan;

  /// What its sender writes it into, until its tensor has taken that over.
  private @Nullable Block grant;

  /// Whether that write may still be under way: until COMMIT, even if it is dropped.
  private boolean writing;

  /// The location in its offer, if there is one.
  private long key;

  private long keyOffset;

  /// Whether it is being taken on the word of its OFFER alone, which may be revoked.
  private boolean eager;

  /// What its chunks have named, for as long as more may come: from ACCEPT until COMMIT or
  /// WITHDRAW.
  private @Nullable Coverage coverage;

  /// Set while chunks may come that it has not accepted: until COMMIT or WITHDRAW.
  private @Nullable EarlyChunks early;

  private int chunksMoving;
  private boolean hasMoved;
  private boolean answered;

  /// Why it was dropped, unless it was merely cancelled.
  private @Nullable Cause failure;

  Incoming(OpenOffers link, long id, long stream, OfferFrame offer, @Nullable Queue queue) {
    this.link = link;
    this.id = id;
    this.stream = stream;
    this.offer = offer;
    this.queue = queue;
    this.startNs = link.nowNs();
  }

  long id() {
    return id;
  }

  OfferFrame offer() {
    return offer;
  }

  State state() {
    return state;
  }

  boolean isIn(Queue inbox) {
    return inbox.equals(queue);
  }

  /// Whether its bytes lie in pool memory, ready to be emitted.
  boolean isEmittable() {
    return state == State.ARRIVED && fetch == null;
  }

  boolean isParkedFor(ParkReason reason) {
    return parked == reason;
  }

  String requestId() {
    return queue != null ? queue.name() : offer.requestId();
  }

  /// Answers an offer whose key has arrived before, and returns whether it was one.
  boolean answerIfRepeated() {
    if (!link.window().hasArrived(stream, offer)) {
      return false;
    }
    String mismatch = link.window().mismatch(stream, offer);
    if (mismatch != null) {
      refuse(new Reason(Reason.Kind.MISMATCH, mismatch), null);
    } else {
      requireNonNull(queue).onDropped(this, false);
      state = State.DROPPED;
      answer(FrameType.DONE).flag(true).end();
    }
    return true;
  }

  void park(ParkReason reason, String words) {
    park(reason, words, reason == ParkReason.MEMORY);
  }

  void parkBehind(Incoming head) {
    park(ParkReason.BEHIND, "", head.parked == null || !head.parked.isStall());
  }

  private void park(ParkReason reason, String words, boolean isBrief) {
    if (parked != reason && (early == null || !early.putsOff(reason, isBrief))) {
      parked = reason;
      link.out().begin(FrameType.PARK, id).code(reason).string(words).end();
    }
  }

  void announce() {
    state = State.ANNOUNCED;
  }

  /// Undoes [#announce()], for an offer that the application has not seen after all.
  void unannounce() {
    state = State.WAITING;
  }

  void claim(Fetch get) {
    state = State.CLAIMED;
    fetch = get;
  }

  void landIn(Block[] memory) {
    blocks = memory;
  }

  /// Has it stay in its grant, and returns that. Null unless it is written into a GPU's memory.
  @Nullable Block takeOverGrant() {
    if (grant == null || !grant.span().isOnGpu()) {
      return null;
    }
    Block block = link.grants().handOver(grant, offer.bytes());
    grant = null;
    return block;
  }

  /// Takes the location or the grant from its OFFER, if that has one.
  void readAttachment(FrameReader frame) {
    ProtocolException.check(
        !isLent() || (link.takesLoans() && link.canBeRevoked(id)), "this link cannot take a loan");
    if (hasLocation()) {
      key = frame.i64();
      keyOffset = frame.i64();
    } else if (isWritten()) {
      // A repeated key is answered at once, which a write does not allow.
      ProtocolException.check(offer.key().isEmpty(), "an offer with a key names a grant");
      grant = link.grants().use(frame.i64(), offer.bytes());
      writing = true;
    } else if (offer.attachment() == Attachment.EARLY) {
      early = new EarlyChunks(link, offer);
    }
  }

  private boolean isWritten() {
    return offer.attachment() == Attachment.WRITE;
  }

  private boolean hasLocation() {
    return offer.attachment() == Attachment.LOCATION || isLent();
  }

  boolean isLent() {
    return offer.attachment() == Attachment.LOAN;
  }

  boolean isBorrowed() {
    return loan != null;
  }

  /// Has it stay where it lies. Its bytes are charged to `account`.
  void borrowOn(Budget.Account account) {
    loan = link.newLoan(account, offer.bytes(), this::onLoanEnded);
  }

  private void borrow() {
    startMoving();
    eager = true;
    chunksMoving++;
    try {
      link.channels()
          .of(Direction.usualFrom(offer.devices()[0]))
          .borrow(key, keyOffset, offer.bytes(), this);
    } catch (ProtocolException e) {
      // A parked offer may be admitted outside its link's turn.
      chunksMoving--;
      link.onThrown(e);
    }
  }

  @Override
  public void onBorrowed(Span memory, Runnable letGo) {
    requireNonNull(loan).hold(memory, letGo);
    onCopied(null);
  }

  @Override
  public void onFailed(Cause problem) {
    onCopied(problem);
  }

  private void onLoanEnded() {
    if (state == State.ARRIVED) {
      link.out().begin(FrameType.RETURN, id).end();
    }
  }

  /// Moves an offer that was admitted as it came, while its frame is still there to read.
  void start(FrameReader frame) {
    if (isBorrowed() || isWritten() || early != null) {
      accept();
      return;
    }
    boolean attached =
        offer.attachment() != Attachment.NONE
            && channel(0).equals(link.channels().of(direction(0).usual()));
    if (attached && hasLocation()) {
      ProtocolException.check(link.canBeRevoked(id), "this link cannot take a location");
      channel(0).read(key, keyOffset, destination(0), this);
      eager = true;
      chunksMoving++;
    } else if (attached && !destination(0).isOnGpu()) {
      frame.payload(
          destination(0).region().segment(), destination(0).offset(), (int) offer.bytes());
    } else if (offer.bytes() > 0) {
      accept();
      return;
    }
    startMoving();
    answerIfLetGo();
  }

  /// Asks for the bytes of an offer that has somewhere to go.
  void accept() {
    if (isBorrowed()) {
      borrow();
      return;
    }
    if (isWritten()) {
      startMoving();
      landIfWritten();
      return;
    }
    long chunkLimit = Long.MAX_VALUE;
    for (int part = 0; part < offer.specs().length; part++) {
      chunkLimit = Math.min(chunkLimit, channel(part).maxChunkBytesInto(destination(part)));
    }
    startMoving();
    early = early != null && early.areSkipped() ? early : null;
    coverage = new Coverage(offer.specs());
    FrameWriter out = link.out().begin(FrameType.ACCEPT, id).i64(chunkLimit);
    for (int part = 0;
        link.channels().dependsOnDestination() && part < offer.specs().length;
        part++) {
      out.flag(destination(part).isOnGpu());
    }
    out.end();
  }

  private void landIfWritten() {
    if (state == State.MOVING && !writing && grant != null) {
      chunksMoving++;
      link.grants().copyOut(grant, destination(0), this);
    } else if (state == State.MOVING || state == State.DROPPED) {
      answerIfLetGo();
    }
  }

  private void startMoving() {
    state = State.MOVING;
    hasMoved = true;
    link.countMoving(1);
  }

  void onChunk(FrameReader frame) {
    if (early != null) {
      if (state == State.WAITING && parked == null) {
        park(early.reasonPutOff(), "", false);
      }
      early.skip(frame);
      return;
    }
    Coverage named = accepted(FrameType.CHUNK);
    int part = frame.count(offer.specs().length - 1);
    long offset = frame.i64();
    long bytes = frame.i64();
    ProtocolException.check(part < offer.specs().length, "a chunk names no tensor");
    Span whole = destination(part);
    Channel channel = channel(part);
    ProtocolException.check(
        offset >= 0
            && bytes > 0
            && bytes <= whole.bytes() - offset
            && bytes <= channel.maxChunkBytesInto(whole),
        "a chunk lies outside its tensor");
    channel.receive(whole.slice(offset, bytes), frame, this);
    named.add(part, offset, bytes);
    chunksMoving++;
  }

  void onCommit() {
    if (early != null && early.areSkipped()) {
      early = null;
      if (state == State.DROPPED) {
        answerIfLetGo();
      }
      return;
    }
    if (writing) {
      writing = false;
      landIfWritten();
      return;
    }
    ProtocolException.check(
        accepted(FrameType.COMMIT).isExact(), "COMMIT follows chunks that leave a gap or overlap");
    coverage = null;
    answerIfLetGo();
  }

  private Coverage accepted(FrameType type) {
    if (coverage == null) {
      throw new ProtocolException(type + " names no accepted offer");
    }
    return coverage;
  }

  void onWithdraw(Reason reason) {
    coverage = null;
    early = null;
    drop(causeOf(reason), !reason.isCancellation());
  }

  /// Notes why it is about to end, before its stream or its get calls it off.
  void onLinkDown(Cause cause) {
    if (state != State.DROPPED) {
      failure = cause;
    }
  }

  /// Drops it, since nothing more will come.
  void stop(Cause cause) {
    coverage = null;
    early = null;
    writing = false;
    drop(cause, true);
  }

  /// Ends it from this side: the sender hears `reason`, and a get hears `cause`.
  void refuse(Reason reason, @Nullable Cause cause) {
    if (state != State.DROPPED && !answered) {
      link.out().begin(FrameType.REFUSE, id).reason(reason).end();
      boolean failed = !reason.isCancellation();
      drop(cause == null && failed ? causeOf(reason) : cause, failed);
    }
  }

  /// A get hears `cause`, and observers do if it has `failed`.
  private void drop(@Nullable Cause cause, boolean failed) {
    if (state == State.DROPPED || answered) {
      answerIfLetGo();
      return;
    }
    boolean queued = fetch == null && state != State.ANNOUNCED;
    // Marked first, since the inbox may go on to refuse all that it holds.
    state = State.DROPPED;
    failure = failed ? cause : failure;
    if (queued && queue != null) {
      queue.onDropped(this, true);
    }
    answerIfLetGo();
    if (fetch != null) {
      fetch.fail(cause);
    }
  }

  private void answerIfLetGo() {
    if (chunksMoving > 0 || coverage != null || early != null || writing || answered) {
      return;
    }
    if (state == State.DROPPED) {
      link.countMoving(hasMoved ? -1 : 0);
      freeBlocks();
      if (fetch != null) {
        fetch.destination().release();
      }
      answer(FrameType.DROPPED).end();
    } else if (eager && link.isRevoked(id)) {
      drop(null, false);
    } else {
      arrive();
    }
  }

  private void arrive() {
    boolean duplicate = link.window().record(stream, offer);
    if (isBorrowed() && !duplicate) {
      answer(FrameType.BORROWED).end();
    } else {
      answer(FrameType.DONE).flag(duplicate).end();
    }
    if (fetch != null) {
      state = State.ARRIVED;
      fetch.succeed(new Completion(link.peer().id(), offer.bytes(), transport(), duplicate));
    } else if (duplicate) {
      requireNonNull(queue).onDropped(this, false);
      state = State.DROPPED;
      freeBlocks();
    } else {
      state = State.ARRIVED;
      requireNonNull(queue).onArrived();
    }
    link.countMoving(-1);
  }

  private FrameWriter answer(FrameType type) {
    answered = true;
    link.remove(id);
    if (grant != null) {
      link.grants().free(grant);
      grant = null;
    }
    if (link.observers().isOn()) {
      link.observers().report(toReport());
    }
    return link.out().begin(type, id);
  }

  @Override
  public boolean isAbandoned() {
    return state == State.DROPPED;
  }

  @Override
  public void onCopied(@Nullable Cause problem) {
    chunksMoving--;
    if (problem != null) {
      refuse(Reason.failed(problem.toError(Arrival.NO)), problem);
    }
    answerIfLetGo();
  }

  @Override
  public void onThrown(Throwable thrown) {
    link.onThrown(thrown);
  }

  /// Frees the memory of a message that will not be emitted.
  void freeBlocks() {
    if (blocks != null) {
      Stream.of(blocks).forEach(Block::run);
      blocks = null;
    }
    if (loan != null) {
      loan.run();
      loan = null;
    }
  }

  /// Makes the tensor of a message that has arrived, which takes over its memory. For any thread,
  /// as are the next three.
  Tensor toTensor(int part) {
    TensorSpec spec = offer.specs()[part];
    return loan != null ? loan.toTensor(spec) : requireNonNull(blocks)[part].toTensor(spec);
  }

  Message toMessage() {
    return toMessage(this::toTensor);
  }

  Message toPlainMessage() {
    return toMessage(part -> requireNonNull(blocks)[part].toPlainTensor(offer.specs()[part]));
  }

  Offer toOffer() {
    Peer peer = link.peer();
    Device device = offer.devices().length == 0 ? Device.cpu() : offer.devices()[0];
    return new Offer(
        peer.identity().name(),
        peer.id(),
        link.self().id(),
        peer.epoch(),
        id,
        requestId(),
        List.of(offer.specs()),
        device,
        offer.attributes());
  }

  private Message toMessage(IntFunction<Tensor> tensors) {
    return new Message(
        IntStream.range(0, offer.specs().length).mapToObj(tensors).toList(),
        offer.attributes(),
        link.peer().id());
  }

  void describe(SnapshotBuilder snapshot) {
    String waitingFor =
        switch (state) {
          case WAITING -> "this side " + requireNonNullElse(parked, ParkReason.BEHIND).words();
          case ANNOUNCED -> "this side " + ParkReason.UNANSWERED.words();
          case CLAIMED -> "its get waits for the destination";
          case MOVING, ARRIVED -> "its bytes have not all come";
          case DROPPED -> "it was dropped, and the sender or the device has not let go";
        };
    snapshot.add(
        RelaySnapshot.Kind.OFFER,
        link.peer().id(),
        requestId(),
        LeasedTensors.describe(offer.specs()),
        waitingFor,
        startNs);
  }

  private Transfer toReport() {
    String outcome =
        state != State.DROPPED
            ? Transfer.COMPLETED
            : failure == null
                ? Transfer.CANCELLED
                : Transfer.outcomeOf(failure.toError(Arrival.NO));
    return new Transfer(
        false,
        link.peer().id(),
        transport().name(),
        requestId(),
        offer.bytes(),
        outcome,
        link.nowNs() - startNs,
        -1);
  }

  private Cause causeOf(Reason reason) {
    return reason.from(link.peer().label(), LeasedTensors.describe(offer.specs()));
  }

  private Span destination(int part) {
    if (loan != null) {
      return loan.span();
    }
    return fetch != null ? fetch.destination().span(part) : requireNonNull(blocks)[part].span();
  }

  private Direction direction(int part) {
    return Direction.of(offer.devices()[part].isGpu(), destination(part).isOnGpu());
  }

  private Channel channel(int part) {
    return link.channels().of(direction(part));
  }

  private Transport transport() {
    int part = LeasedTensors.largest(offer.specs());
    Direction direction =
        part < 0
            ? Direction.HOST_TO_HOST
            : hasMoved && state != State.DROPPED
                ? direction(part)
                : Direction.usualFrom(offer.devices()[part]);
    return link.channels().transportOf(direction);
  }
}
