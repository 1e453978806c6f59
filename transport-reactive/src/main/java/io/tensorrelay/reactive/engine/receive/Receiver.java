package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.observe.Observers;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.transfer.LinkEvents;
import io.tensorrelay.reactive.engine.transfer.OfferFrame;
import io.tensorrelay.reactive.engine.transfer.StreamNumbers;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.FrameReader;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.Identity;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.engine.wire.Revocation;
import java.util.ArrayDeque;
import java.util.function.LongFunction;
import org.jspecify.annotations.Nullable;

/// The receiving side of one link. It passes offers to their inboxes, and the frames that follow to
/// their [Incoming]s. For the loop.
public final class Receiver {
  private static final Reason STREAM_ENDED = Reason.cancelled("the stream has ended");

  private final Loop loop;
  private final OpenOffers offers;
  private final Fetches fetches;
  private final OfferFrame.Reader descriptions = new OfferFrame.Reader();
  private final long maxBytes;
  private final LinkEvents link;
  private final ArrayDeque<Inbox> ready = new ArrayDeque<>();
  private boolean refusing;
  private boolean down;

  public Receiver(
      Loop loop,
      Identity self,
      Connection connection,
      Grants grants,
      RetryWindow window,
      long maxBytes,
      Observers observers,
      LinkEvents link) {
    this.loop = loop;
    this.offers = new OpenOffers(loop, self, connection, grants, window, observers, link);
    this.fetches = new Fetches(loop, offers, link);
    this.maxBytes = maxBytes;
    this.link = link;
  }

  public Fetches fetches() {
    return fetches;
  }

  public Grants grants() {
    return offers.grants();
  }

  /// The offers that have no answer yet.
  public int unanswered() {
    return offers.size();
  }

  /// Whether nothing is being copied, and no get is waiting.
  public boolean isDrained() {
    return !offers.areMoving() && fetches.isIdle();
  }

  /// Whether this side holds any of the peer's memory as a view.
  public boolean hasBorrowed() {
    return offers.hasLoans();
  }

  public boolean isBusy() {
    return fetches.isBusy();
  }

  public boolean isMoving() {
    return offers.areMoving();
  }

  /// Emits what has arrived, admits what may come, and advertises demand.
  public int deliver() {
    int work = fetches.poll();
    for (int n = ready.size(); n > 0; n--, work++) {
      ready.remove().drain();
    }
    return work;
  }

  public boolean hasWork() {
    return !ready.isEmpty();
  }

  /// Handles an OFFER. `inboxes` finds a stream's, or null if that has ended.
  public void onOffer(FrameReader frame, LongFunction<@Nullable Inbox> inboxes) {
    long id = frame.i64();
    fetches.checkOrder(id);
    long stream = frame.i64();
    OfferFrame offer = descriptions.read(frame);
    boolean prepared = stream == StreamNumbers.PREPARED;
    Inbox inbox = prepared ? null : inboxes.apply(stream);
    Incoming incoming = offers.add(id, stream, offer, inbox);
    incoming.readAttachment(frame);
    if (refusing) {
      incoming.refuse(new Reason(Reason.Kind.CLOSED, ""), null);
    } else if (offer.bytes() > maxBytes) {
      String text =
          "its " + offer.bytes() + " bytes are over maxMessageBytes, which is " + maxBytes;
      incoming.refuse(new Reason(Reason.Kind.REJECTED, text), null);
    } else if (prepared) {
      incoming.announce();
    } else if (inbox == null) {
      incoming.refuse(STREAM_ENDED, null);
    } else if (!incoming.answerIfRepeated() && inbox.offer(incoming)) {
      incoming.start(frame);
    }
    if (prepared) {
      fetches.onPrepared(incoming);
    }
  }

  /// Handles CHUNK, COMMIT or WITHDRAW.
  public void onFrame(FrameType type, FrameReader frame) {
    Incoming incoming = offers.find(frame.i64());
    if (incoming == null) {
      // The answer may have crossed a withdrawal.
      if (type != FrameType.WITHDRAW) {
        throw new ProtocolException(type + " names no accepted offer");
      }
      return;
    }
    switch (type) {
      case CHUNK -> incoming.onChunk(frame);
      case COMMIT -> incoming.onCommit();
      default -> incoming.onWithdraw(frame.reason());
    }
  }

  /// Refuses the prepared offers, and ends the gets, of a request.
  public void cleanup(String requestId, Revocation why) {
    fetches.abortAll(get -> get.offer().requestId().equals(requestId), why.reason(), why.cause());
    offers.refuseAll(incoming -> incoming.requestId().equals(requestId), why.reason(), why.cause());
  }

  /// Refuses new gets, and new offers too if `refuseOffers`.
  public void beginClose(Cause cause, boolean refuseOffers) {
    if (!down) {
      fetches.refuseNew(cause);
    }
    refusing = refuseOffers;
  }

  /// Notes why the open offers are about to end, before their streams and gets call them off.
  public void onLinkDown(Cause cause) {
    offers.all().forEach(incoming -> incoming.onLinkDown(cause));
  }

  /// Drops everything that has not arrived. Memory is freed as channels let go of it.
  public void stop(Cause cause) {
    down = true;
    fetches.refuseNew(cause);
    fetches.abortAll(_ -> true, STREAM_ENDED, cause);
    offers.all().forEach(incoming -> incoming.stop(cause));
    grants().stop();
  }

  public void describe(SnapshotBuilder snapshot) {
    offers.all().forEach(incoming -> incoming.describe(snapshot));
    fetches.describe(snapshot);
  }

  OpenOffers offers() {
    return offers;
  }

  boolean isDown() {
    return down;
  }

  /// Has an inbox drained soon. A link that is down may no longer be polled.
  void schedule(Inbox inbox) {
    if (down) {
      loop.execute(inbox::drain);
    } else {
      ready.add(inbox);
      link.onWork();
    }
  }
}
