package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Offer;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.reactive.wire.Reason;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// Matches the application's gets and rejections with one link's offers. For the loop.
///
/// An offer that the application carried may get here before its OFFER frame does. Ids rise, so an
/// id above the last one seen is early, and any other unknown id is stale.
public final class Fetches {
  private final Receiver receiver;
  private final Set<Get> pending = new LinkedHashSet<>();
  private final Set<Get> early = new LinkedHashSet<>();
  private final Map<Long, Reason> earlyRejections = new HashMap<>();
  private final List<Get> fenced = new ArrayList<>();
  private long lastId;

  Fetches(Receiver receiver) {
    this.receiver = receiver;
  }

  public void reject(Offer offer, String text) {
    Reason reason = new Reason(Reason.Kind.REJECTED, text);
    Incoming incoming = announced(offer);
    if (incoming != null) {
      receiver.refuse(incoming, reason, null);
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
    Cause refusal = receiver.refusal();
    if (refusal != null) {
      abort(get, Reason.cancelled("the receiver is closing"), refusal);
    } else if (isEarly(get.offer)) {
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
    Reason rejection = earlyRejections.isEmpty() ? null : earlyRejections.remove(incoming.id);
    if (rejection != null) {
      receiver.refuse(incoming, rejection, null);
    }
    for (Get get : early.isEmpty() ? List.<Get>of() : List.copyOf(early)) {
      if (!isEarly(get.offer) && early.remove(get)) {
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

  /// Ends a get from this side. `cause` is null if its subscriber has cancelled.
  void abort(Get get, Reason reason, @Nullable Cause cause) {
    if (get.ended) {
      return;
    }
    if (get.claimed != null) {
      receiver.refuse(get.claimed, reason, cause);
    } else {
      if (early.contains(get)) {
        // Its put must end as it would have if the OFFER had been a moment quicker.
        refuseWhenItComes(get.offer, reason);
      }
      get.parcel.release();
      get.fail(cause);
    }
  }

  void abortAll(Predicate<Get> which, Reason reason, Cause cause) {
    List.copyOf(pending).stream().filter(which).forEach(get -> abort(get, reason, cause));
  }

  void forget(Get get) {
    pending.remove(get);
    early.remove(get);
  }

  void describe(Survey survey) {
    pending.forEach(get -> get.describe(survey));
  }

  boolean isIdle() {
    return pending.isEmpty();
  }

  boolean isBusy() {
    return !fenced.isEmpty();
  }

  private boolean isEarly(Offer offer) {
    return offer.epoch() == receiver.peer().epoch() && offer.id() > lastId;
  }

  private @Nullable Incoming announced(Offer offer) {
    Incoming incoming = offer.epoch() == receiver.peer().epoch() ? receiver.find(offer.id()) : null;
    return incoming != null && incoming.state == Incoming.State.ANNOUNCED ? incoming : null;
  }

  private void claim(Get get) {
    Incoming incoming = announced(get.offer);
    if (incoming == null) {
      String message =
          "this offer from "
              + receiver.peer().label()
              + " has expired: it was withdrawn, rejected or already fetched, or belongs to another link";
      abort(get, Reason.cancelled(message), _ -> new RejectedException(message, false));
      return;
    }
    incoming.state = Incoming.State.CLAIMED;
    incoming.get = get;
    get.claimed = incoming;
    String mismatch = mismatch(incoming.offer.specs(), get.parcel.specs);
    if (mismatch != null) {
      abort(
          get,
          new Reason(Reason.Kind.MISMATCH, mismatch),
          _ -> new MismatchException("get from " + receiver.peer().label() + ": " + mismatch));
    } else {
      acceptWhenReady(get);
    }
  }

  private void acceptWhenReady(Get get) {
    try {
      if (!get.ended && get.parcel.isReady()) {
        receiver.accept(requireNonNull(get.claimed));
      } else if (!get.ended) {
        fenced.add(get);
      }
    } catch (RuntimeException e) {
      abort(
          get,
          Reason.failed(e),
          arrival -> new NativeFailureException(String.valueOf(e.getMessage()), arrival, e));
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
