package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.transfer.LeasedTensors;
import io.tensorrelay.reactive.engine.transfer.LinkEvents;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.publisher.MonoSink;

/// Matches the application's gets and rejections with one link's offers. For the loop.
///
/// An offer that the application carried may get here before its OFFER frame does. Ids rise, so an
/// id above the last one seen is early, and any other unknown id is stale.
public final class Fetches {
  private final Loop loop;
  private final OpenOffers offers;
  private final LinkEvents link;
  private final Set<Get> pending = new LinkedHashSet<>();
  private final Set<Get> early = new LinkedHashSet<>();
  private final Map<Long, Reason> earlyRejections = new HashMap<>();
  private final List<Get> fenced = new ArrayList<>();
  private @Nullable Cause refusal;
  private long lastId;

  Fetches(Loop loop, OpenOffers offers, LinkEvents link) {
    this.loop = loop;
    this.offers = offers;
    this.link = link;
  }

  /// Starts a get, from any thread. The result cancels it.
  public Disposable get(
      Offer offer, LeasedTensors destination, long timeoutNs, MonoSink<Completion> sink) {
    Get get = new Get(loop, this, offer, destination, timeoutNs, sink);
    loop.execute(get);
    return get;
  }

  void refuseNew(Cause cause) {
    refusal = cause;
  }

  Peer peer() {
    return offers.peer();
  }

  public void reject(Offer offer, String text) {
    Reason reason = new Reason(Reason.Kind.REJECTED, text);
    Incoming incoming = announced(offer);
    if (incoming != null) {
      incoming.refuse(reason, null);
    } else {
      refuseWhenItComes(offer, reason);
    }
  }

  private void refuseWhenItComes(Offer offer, Reason reason) {
    if (isEarly(offer) && earlyRejections.size() < Limits.PREPARED_PUTS) {
      earlyRejections.put(offer.id(), reason);
    }
  }

  void start(Get get) {
    pending.add(get);
    if (refusal != null) {
      get.abort(Reason.cancelled("the receiver is closing"), refusal);
    } else if (isEarly(get.offer())) {
      early.add(get);
    } else {
      claim(get);
    }
  }

  /// Notes an OFFER. Call it before anything else is done with that.
  void checkOrder(long id) {
    ProtocolException.check(id > lastId, "an offer's id does not rise");
    lastId = id;
  }

  /// Runs what was waiting for a prepared offer.
  void onPrepared(Incoming incoming) {
    Reason rejection = earlyRejections.isEmpty() ? null : earlyRejections.remove(incoming.id());
    if (rejection != null) {
      incoming.refuse(rejection, null);
    }
    for (Get get : early.isEmpty() ? List.<Get>of() : List.copyOf(early)) {
      if (!isEarly(get.offer()) && early.remove(get)) {
        claim(get);
      }
    }
  }

  /// Accepts the offers whose destinations have become free.
  int poll() {
    if (fenced.isEmpty()) {
      return 0;
    }
    List<Get> waiting = List.copyOf(fenced);
    fenced.clear();
    waiting.forEach(this::acceptWhenReady);
    return waiting.size() - fenced.size();
  }

  /// Has the put of a get that ends before its OFFER has come end as if that had been quicker.
  void onAborted(Get get, Reason reason) {
    if (early.contains(get)) {
      refuseWhenItComes(get.offer(), reason);
    }
  }

  void abortAll(Predicate<Get> which, Reason reason, Cause cause) {
    List.copyOf(pending).stream().filter(which).forEach(get -> get.abort(reason, cause));
  }

  void forget(Get get) {
    pending.remove(get);
    early.remove(get);
  }

  void describe(SnapshotBuilder snapshot) {
    pending.forEach(get -> get.describe(snapshot));
  }

  boolean isIdle() {
    return pending.isEmpty();
  }

  boolean isBusy() {
    return !fenced.isEmpty();
  }

  private boolean isEarly(Offer offer) {
    return offer.epoch() == peer().epoch() && offer.id() > lastId;
  }

  private @Nullable Incoming announced(Offer offer) {
    Incoming incoming = offer.epoch() == peer().epoch() ? offers.find(offer.id()) : null;
    return incoming != null && incoming.state() == Incoming.State.ANNOUNCED ? incoming : null;
  }

  private void claim(Get get) {
    Incoming incoming = announced(get.offer());
    if (incoming == null) {
      String message =
          "this offer from "
              + peer().label()
              + " has expired: it was withdrawn, rejected or already fetched, or belongs to another link";
      get.abort(Reason.cancelled(message), _ -> new RejectedException(message, false));
      return;
    }
    get.claim(incoming);
    String mismatch = mismatch(incoming.offer().specs(), get.destination().specs());
    if (mismatch != null) {
      get.abort(
          new Reason(Reason.Kind.MISMATCH, mismatch),
          _ -> new MismatchException("get from " + peer().label() + ": " + mismatch));
    } else {
      acceptWhenReady(get);
    }
  }

  private void acceptWhenReady(Get get) {
    if (!get.tryAccept()) {
      fenced.add(get);
      link.onWork();
    }
  }

  private static @Nullable String mismatch(TensorSpec[] offered, TensorSpec[] destinations) {
    if (offered.length != destinations.length) {
      return "the offer holds "
          + offered.length
          + " tensors, but there are "
          + destinations.length
          + " destinations";
    }
    for (int i = 0; i < offered.length; i++) {
      if (offered[i].dtype() != destinations[i].dtype()
          || !offered[i].shape().equals(destinations[i].shape())) {
        return Limits.printable(
            "the offer holds " + offered[i] + ", but the destination is " + destinations[i]);
      }
    }
    return null;
  }
}
