package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.observe.Observers;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.route.Location;
import io.tensorrelay.reactive.route.PullRoute;
import io.tensorrelay.reactive.route.Route;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.FrameReader;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.reactive.wire.Reason;
import io.tensorrelay.tensor.Span;
import java.util.ArrayDeque;
import java.util.function.Consumer;
import java.util.function.LongFunction;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// The receiving side of one link. It answers each offer exactly once, with DONE or DROPPED, and
/// only when it has let go of the sender's memory. For the loop.
public final class Receiver {
  private static final Reason STREAM_ENDED = Reason.cancelled("the stream has ended");

  private final Wiring wiring;
  private final SlotTable<Incoming> offers = new SlotTable<>();
  private final Fetches fetches = new Fetches(this);
  private final OfferFrame.Reader descriptions = new OfferFrame.Reader();
  private final RetryWindow window;
  private final long maxBytes;
  private final Consumer<Throwable> onThrown;
  private final Inbox defaultInbox;
  private final ArrayDeque<Inbox> dirty = new ArrayDeque<>();
  private int moving;
  private int landed;

  private boolean refusing;
  private @Nullable Cause closing;
  private @Nullable Cause down;

  /// Makes one that gives `onThrown` what its own code throws outside its link's turn.
  public Receiver(Wiring wiring, Consumer<Throwable> onThrown) {
    this.onThrown = onThrown;
    this.wiring = wiring;
    this.maxBytes = wiring.host().settings().flow().maxMessageBytes();
    this.window = new RetryWindow(wiring.host().settings().flow().retryWindow());
    this.defaultInbox = new Inbox(this, Outbox.DEFAULT_STREAM, "", null);
  }

  public Inbox defaultInbox() {
    return defaultInbox;
  }

  public Fetches fetches() {
    return fetches;
  }

  /// The offers that have no answer yet, and the messages that have landed and not been emitted.
  public int unfinished() {
    return offers.size() + landed;
  }

  /// Whether nothing is being copied, and no get is waiting.
  public boolean isDrained() {
    return moving == 0 && fetches.isIdle();
  }

  public boolean isBusy() {
    return moving > 0 || fetches.isBusy();
  }

  /// Emits what has landed, admits what may come, and advertises demand.
  public int deliver() {
    int work = fetches.poll();
    for (int n = dirty.size(); n > 0; n--, work++) {
      dirty.remove().drain();
    }
    return work;
  }

  public boolean hasWork() {
    return !dirty.isEmpty();
  }

  /// Handles an OFFER. `inboxes` finds a named stream's, or null if that has ended.
  public void onOffer(FrameReader frame, LongFunction<@Nullable Inbox> inboxes) {
    long id = frame.i64();
    fetches.checkOrder(id);
    long stream = frame.i64();
    OfferFrame offer = descriptions.read(frame);
    boolean prepared = stream == Outbox.PREPARED;
    Inbox inbox =
        prepared ? null : stream == Outbox.DEFAULT_STREAM ? defaultInbox : inboxes.apply(stream);
    Incoming incoming = new Incoming(this, id, stream, offer, inbox);
    offers.put(id, incoming);
    if (refusing) {
      refuse(incoming, new Reason(Reason.Kind.CLOSED, ""), null);
    } else if (offer.bytes() > maxBytes) {
      refuse(
          incoming,
          new Reason(
              Reason.Kind.REJECTED,
              "its " + offer.bytes() + " bytes are over maxMessageBytes, which is " + maxBytes),
          null);
    } else if (prepared) {
      incoming.state = Incoming.State.ANNOUNCED;
    } else if (inbox == null) {
      refuse(incoming, STREAM_ENDED, null);
    } else if (window.hasArrived(incoming)) {
      onRepeated(incoming, inbox);
    } else if (inbox.offer(incoming)) {
      start(incoming, frame);
    }
    if (prepared) {
      fetches.onPrepared(incoming);
    }
  }

  private void onRepeated(Incoming incoming, Inbox inbox) {
    String mismatch = window.mismatch(incoming);
    if (mismatch != null) {
      refuse(incoming, new Reason(Reason.Kind.MISMATCH, mismatch), null);
    } else {
      inbox.onDropped(incoming, false);
      incoming.state = Incoming.State.DROPPED;
      answer(incoming, FrameType.DONE).flag(true).end();
    }
  }

  /// Handles CHUNK, COMMIT or WITHDRAW.
  public void onFrame(FrameType type, FrameReader frame) {
    Incoming incoming = offers.get(frame.i64());
    if (type == FrameType.WITHDRAW) {
      // An unknown id means that the answer crossed it.
      if (incoming != null) {
        incoming.open = false;
        Reason reason = frame.reason();
        drop(incoming, causeOf(incoming, reason), !reason.isCancellation());
      }
    } else if (incoming == null || !incoming.open) {
      throw new ProtocolException(type + " names no accepted offer");
    } else if (type == FrameType.CHUNK) {
      onChunk(
          incoming,
          frame.count(incoming.offer.specs().length - 1),
          frame.i64(),
          frame.i64(),
          frame);
    } else {
      ProtocolException.check(
          requireNonNull(incoming.coverage).isExact(),
          "COMMIT follows chunks that leave a gap or overlap");
      incoming.open = false;
      settle(incoming);
    }
  }

  /// Refuses the prepared offers, and ends the gets, of a request.
  public void cleanup(String requestId, Reason reason, Cause cause) {
    fetches.abortAll(get -> get.offer.requestId().equals(requestId), reason, cause);
    refuseAll(incoming -> incoming.requestId().equals(requestId), reason, cause);
  }

  /// Refuses new gets, and new offers too if `refuseOffers`.
  public void beginClose(Cause cause, boolean refuseOffers) {
    closing = cause;
    refusing = refuseOffers;
  }

  /// Notes why the open offers are about to end, before their streams and gets call them off.
  public void onLinkDown(Cause cause) {
    for (Incoming incoming : offers.snapshot()) {
      if (incoming.state != Incoming.State.DROPPED) {
        incoming.failure = cause;
      }
    }
  }

  /// Drops everything that has not landed. Memory is freed as routes let go of it.
  public void stop(Cause cause) {
    down = cause;
    fetches.abortAll(_ -> true, STREAM_ENDED, cause);
    for (Incoming incoming : offers.snapshot()) {
      incoming.open = false;
      drop(incoming, cause, true);
    }
  }

  /// Remembers the keys that arrived over the last link to the same process.
  public void inheritKeys(Receiver earlier) {
    window.inherit(earlier.window);
  }

  public void describe(Survey survey) {
    offers.snapshot().forEach(incoming -> incoming.describe(survey));
    fetches.describe(survey);
    defaultInbox.describe(survey);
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

  boolean isDown() {
    return down != null;
  }

  @Nullable Cause refusal() {
    return down != null ? down : closing;
  }

  @Nullable Incoming find(long id) {
    return offers.get(id);
  }

  void countLanded(int change) {
    landed += change;
  }

  /// Has an inbox drained soon. A link that is down may no longer be polled.
  void schedule(Inbox inbox) {
    if (down == null) {
      dirty.add(inbox);
    } else {
      loop().execute(inbox::drain);
    }
  }

  void park(Incoming incoming, Stall stall, String words) {
    if (incoming.stall != stall) {
      incoming.stall = stall;
      wiring.begin(FrameType.PARK, incoming.id).code(stall).string(words).end();
    }
  }

  /// Asks for the bytes of an offer that has somewhere to go.
  void accept(Incoming incoming) {
    long chunkLimit = Long.MAX_VALUE;
    for (int part = 0; part < incoming.offer.specs().length; part++) {
      chunkLimit =
          Math.min(chunkLimit, route(incoming, part).maxChunkBytesInto(incoming.destination(part)));
    }
    incoming.state = Incoming.State.MOVING;
    incoming.open = true;
    incoming.coverage = new Coverage(incoming.offer.specs());
    moving++;
    wiring.begin(FrameType.ACCEPT, incoming.id).i64(chunkLimit).end();
  }

  void refuseAll(Predicate<Incoming> which, Reason reason, Cause cause) {
    offers.snapshot().stream().filter(which).forEach(incoming -> refuse(incoming, reason, cause));
  }

  /// Ends a transfer from this side: the sender hears `reason`, and a get hears `cause`.
  void refuse(Incoming incoming, Reason reason, @Nullable Cause cause) {
    if (incoming.state != Incoming.State.DROPPED && !incoming.answered) {
      wiring.begin(FrameType.REFUSE, incoming.id).reason(reason).end();
      boolean failed = !reason.isCancellation();
      drop(incoming, cause == null && failed ? causeOf(incoming, reason) : cause, failed);
    }
  }

  /// Answers the offer if its bytes have all landed, or if it was dropped and has drained.
  void settle(Incoming incoming) {
    if (incoming.chunks > 0 || incoming.open || incoming.answered) {
      return;
    }
    if (incoming.state == Incoming.State.DROPPED) {
      release(incoming);
      answer(incoming, FrameType.DROPPED).end();
    } else if (incoming.eager && requireNonNull(wiring.inLane()).isRevoked(incoming.id)) {
      drop(incoming, null, false);
    } else {
      land(incoming);
    }
  }

  /// Moves an offer that was admitted as it arrived, while its frame is still there to read.
  private void start(Incoming incoming, FrameReader frame) {
    OfferFrame offer = incoming.offer;
    if (offer.carriage() == Carriage.LOCATION) {
      if (!(route(incoming, 0) instanceof PullRoute pull) || wiring.inLane() == null) {
        throw new ProtocolException("this link cannot take a location");
      }
      pull.pull(frame.i64(), new Location(frame.i64(), null, 0), incoming.destination(0), incoming);
      incoming.eager = true;
      incoming.chunks++;
    } else if (offer.carriage() == Carriage.INLINE && !incoming.destination(0).isOnGpu()) {
      Span destination = incoming.destination(0);
      frame.payload(destination.region().segment(), destination.offset(), (int) offer.bytes());
    } else if (offer.bytes() > 0) {
      accept(incoming);
      return;
    }
    incoming.state = Incoming.State.MOVING;
    moving++;
    settle(incoming);
  }

  private void onChunk(Incoming incoming, int part, long offset, long bytes, FrameReader frame) {
    ProtocolException.check(part < incoming.offer.specs().length, "a chunk names no tensor");
    Span whole = incoming.destination(part);
    Route route = route(incoming, part);
    ProtocolException.check(
        offset >= 0
            && bytes > 0
            && bytes <= whole.bytes() - offset
            && bytes <= route.maxChunkBytesInto(whole),
        "a chunk lies outside its tensor");
    route.receive(whole.slice(offset, bytes), frame, incoming);
    requireNonNull(incoming.coverage).add(part, offset, bytes);
    incoming.chunks++;
  }

  private void land(Incoming incoming) {
    boolean duplicate = window.hasArrived(incoming);
    window.record(incoming);
    answer(incoming, FrameType.DONE).flag(duplicate).end();
    if (incoming.get != null) {
      incoming.state = Incoming.State.LANDED;
      incoming.get.succeed(
          new Completion(peer().rank(), incoming.offer.bytes(), incoming.transport(), duplicate));
    } else if (duplicate) {
      requireNonNull(incoming.inbox).onDropped(incoming, false);
      incoming.state = Incoming.State.DROPPED;
      incoming.freeBlocks();
    } else {
      incoming.state = Incoming.State.LANDED;
      requireNonNull(incoming.inbox).onLanded();
    }
    moving--;
  }

  private Cause causeOf(Incoming incoming, Reason reason) {
    return reason.from(peer().label(), Parcel.describe(incoming.offer.specs()));
  }

  /// A get hears `cause`, and observers do if the transfer has `failed`.
  private void drop(Incoming incoming, @Nullable Cause cause, boolean failed) {
    Incoming.State was = incoming.state;
    if (was != Incoming.State.DROPPED && !incoming.answered) {
      // Marked first, since the inbox may go on to refuse all that it holds.
      incoming.state = Incoming.State.DROPPED;
      if (failed) {
        incoming.failure = cause;
      }
      incoming.draining = was == Incoming.State.MOVING;
      if (incoming.inbox != null && incoming.get == null && was != Incoming.State.ANNOUNCED) {
        incoming.inbox.onDropped(incoming, true);
      }
      settle(incoming);
      if (incoming.get != null) {
        incoming.get.fail(cause);
      }
    } else {
      settle(incoming);
    }
  }

  private void release(Incoming incoming) {
    moving -= incoming.draining ? 1 : 0;
    incoming.freeBlocks();
    if (incoming.get != null) {
      incoming.get.parcel.release();
    }
  }

  private FrameWriter answer(Incoming incoming, FrameType type) {
    incoming.answered = true;
    offers.remove(incoming.id);
    Observers observers = wiring.host().observers();
    if (observers.isOn()) {
      observers.report(incoming.toReport());
    }
    return wiring.begin(type, incoming.id);
  }

  private Route route(Incoming incoming, int part) {
    return wiring.routes().of(incoming.offer.devices()[part]);
  }
}
