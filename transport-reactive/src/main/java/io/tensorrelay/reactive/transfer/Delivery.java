package io.tensorrelay.reactive.transfer;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.OneWithin;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.observe.Survey;
import io.tensorrelay.reactive.wire.Cause;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Operators;
import reactor.core.scheduler.Scheduler;

/// One subscriber's demand, shared by the inboxes that feed it.
///
/// Every inbox advertises all of the demand. The first offers to come reserve it, and the rest are
/// parked. [#request] and [#cancel] may be called from any thread; the rest is for the loop.
public final class Delivery<T> implements Subscription {
  private final Host host;
  private final Form<T> form;
  private final CoreSubscriber<? super T> subscriber;

  /// No worker is kept, since it would count as load on its thread for as long as this waits.
  private final @Nullable Scheduler callbacks;

  private final List<Inbox> inboxes = new ArrayList<>(1);
  private final AtomicLong requested = new AtomicLong();
  private final Runnable takeRequests = this::takeRequests;

  /// Set for a subscriber that wants one message before a deadline, and leaves the stream open.
  private final @Nullable OneWithin one;

  private final Timer deadline = Timer.of(this::onDeadline);
  private volatile boolean cancelled;

  private long startNs;
  private long demand;
  private long reserved;
  private int nextInbox;
  private boolean lending;
  private boolean terminated;
  private @Nullable Runnable lastSignal;

  /// Why each peer's latest link ended, if it did not end normally.
  private final Map<Integer, Cause> failures = new LinkedHashMap<>();

  public Delivery(Host host, Form<T> form, CoreSubscriber<? super T> subscriber) {
    this.host = host;
    this.form = form;
    this.subscriber = subscriber;
    this.callbacks = host.settings().callbacks();
    this.one = subscriber.currentContext().getOrDefault(OneWithin.class, null);
  }

  /// Subscribes to all of these inboxes or fails, and says which.
  public boolean attach(List<Inbox> sources) {
    for (Inbox inbox : sources) {
      String objection = inbox.objectionTo(this);
      if (objection != null) {
        terminate(new IllegalStateException(objection));
        return false;
      }
    }
    startNs = host.loop().nowNs();
    if (one != null) {
      host.loop().schedule(deadline, Timer.nanos(one.timeout()));
    }
    inboxes.addAll(sources);
    inboxes.forEach(inbox -> inbox.attach(this));
    detachIfCancelled();
    if (sources.isEmpty()) {
      terminate(null);
    }
    return true;
  }

  /// Takes in a new link's inbox, unless this subscription has ended or that has a subscriber.
  public void include(Inbox inbox) {
    if (!terminated && !inbox.hasSubscriber()) {
      inboxes.add(inbox);
      inbox.attach(this);
    }
  }

  @Override
  public void request(long n) {
    if (Operators.validate(n) && requested.getAndAccumulate(n, Operators::addCap) == 0) {
      host.loop().execute(takeRequests);
    }
  }

  @Override
  public void cancel() {
    if (!cancelled) {
      cancelled = true;
      host.loop().execute(this::detachIfCancelled);
    }
  }

  void detachIfCancelled() {
    if (cancelled && !inboxes.isEmpty()) {
      detachAll(true);
      terminate(null);
    }
  }

  void describe(Survey survey, Peer peer, boolean offered) {
    String waitingFor;
    if (lending) {
      waitingFor = "its callback has not returned";
    } else if (demand == 0) {
      waitingFor = "its subscriber has not requested more";
    } else if (offered) {
      waitingFor = "an offer has come, and cannot be emitted yet";
    } else {
      waitingFor = "nothing more has come from " + peer.label();
    }
    survey.add(RelaySnapshot.Kind.RECEIVE, peer.rank(), "", "", waitingFor, startNs);
  }

  boolean wantsOffers() {
    return form.offers;
  }

  /// Whether a message that has been admitted, or is about to be, suits this subscriber.
  boolean canTake(Incoming incoming) {
    return !form.offers && (!form.singleTensors || incoming.offer.specs().length == 1);
  }

  long demand() {
    return demand;
  }

  boolean hasFreeDemand() {
    return reserved < demand && !cancelled;
  }

  boolean canEmit() {
    return demand > 0 && !lending && !cancelled;
  }

  void reserve(int messages) {
    reserved += messages;
  }

  void unreserveEmitted() {
    reserved--;
  }

  /// Frees demand that dropped messages had reserved.
  void unreserve(int messages) {
    reserved -= messages;
    wakeInboxes();
  }

  void emit(Inbox from, Incoming incoming, Peer peer) {
    demand -= demand == Long.MAX_VALUE ? 0 : 1;
    nextInbox = inboxes.size() == 1 ? 0 : inboxes.indexOf(from) + 1;
    if (one != null) {
      detachAll(false);
    }
    if (callbacks == null) {
      signal(incoming, peer);
      from.onEmitted(incoming, true);
    } else {
      signalOn(callbacks, from, incoming, peer);
    }
    if (one != null && !terminated) {
      terminate(null);
    }
  }

  private void signalOn(Scheduler callbacks, Inbox from, Incoming incoming, Peer peer) {
    // One at a time, so that a message can go back to its inbox if the subscriber has cancelled.
    lending = true;
    Disposable.Swap held = Disposables.swap();
    try {
      Scheduler.Worker worker = callbacks.createWorker();
      held.replace(worker);
      worker.schedule(() -> {
        boolean taken = !cancelled;
        if (taken) {
          signal(incoming, peer);
        }
        // First, or the next signal could find this thread busy and queue behind a blocked one.
        worker.dispose();
        host.loop().execute(() -> onLent(from, incoming, taken));
      });
    } catch (RejectedExecutionException e) {
      held.dispose();
      detachAll(true);
      onLent(from, incoming, false);
      terminate(e);
    }
  }

  /// Notes that an inbox has nothing more. The subscriber hears when the last one has ended.
  void onEnded(Inbox inbox, @Nullable Cause failure) {
    inboxes.remove(inbox);
    inbox.detach(false);
    failures.compute(inbox.peerRank(), (_, _) -> failure);
    if (inboxes.isEmpty()) {
      terminate(
          failures.isEmpty() ? null : failures.values().iterator().next().toError(Arrival.NO));
    }
  }

  /// Fails this subscriber, because `inbox` got back a message that does not suit it.
  void refuse(Inbox inbox) {
    detachAll(false);
    terminate(new IllegalStateException(inbox.objectionTo(this)));
  }

  /// Fails this subscriber, unless it has ended.
  public void abort(Throwable error) {
    if (!terminated) {
      detachAll(false);
      terminate(error);
    }
  }

  private void onDeadline() {
    String from = inboxes.size() == 1 ? "rank " + inboxes.getFirst().peerRank() : "any source";
    String waited = Timer.describe(Timer.nanos(requireNonNull(one).timeout()));
    var error =
        new RelayTimeoutException("nothing came from " + from + " within " + waited, Arrival.NO);
    // Retrying a call would run its handler again.
    abort(inboxes.stream().allMatch(inbox -> inbox.name.isEmpty()) ? error : error.afterProgress());
  }

  private void takeRequests() {
    long more = requested.getAndSet(0);
    demand = one != null ? 1 : Operators.addCap(demand, more);
    wakeInboxes();
  }

  /// Starts behind the inbox that was served last, so that scarce demand goes round.
  private void wakeInboxes() {
    for (int i = 0; i < inboxes.size(); i++) {
      Inbox inbox = inboxes.get((nextInbox + i) % inboxes.size());
      if (inboxes.size() == 1) {
        inbox.schedule();
      } else {
        // As a command, since links are polled in a fixed order.
        host.loop().execute(inbox::drain);
      }
    }
  }

  private void signal(Incoming incoming, Peer peer) {
    try {
      subscriber.onNext(form.maker.make(incoming, peer, host.rank()));
    } catch (Throwable e) {
      Loop.report(e);
      cancel();
      // Reactor lets only fatal errors through. Whoever waits for the pipeline must still hear.
      Loop.guarded(() -> subscriber.onError(new IllegalStateException("onNext threw " + e, e)));
    }
  }

  private void onLent(Inbox from, Incoming incoming, boolean taken) {
    lending = false;
    detachIfCancelled();
    from.onEmitted(incoming, taken);
    from.schedule();
    wakeInboxes();
    signalEndIfIdle();
  }

  private void detachAll(boolean asCancel) {
    List<Inbox> attached = List.copyOf(inboxes);
    inboxes.clear();
    attached.forEach(inbox -> inbox.detach(asCancel));
  }

  private void terminate(@Nullable Throwable error) {
    terminated = true;
    host.loop().cancel(deadline);
    if (cancelled) {
      return;
    }
    lastSignal =
        () -> {
          if (error != null && !cancelled) {
            subscriber.onError(error);
          } else if (!cancelled) {
            subscriber.onComplete();
          }
        };
    signalEndIfIdle();
  }

  /// The scheduler keeps no order, so the end waits for the callback before it.
  private void signalEndIfIdle() {
    Runnable signal = lastSignal;
    if (signal == null || lending) {
      return;
    }
    lastSignal = null;
    try {
      if (callbacks != null) {
        callbacks.schedule(signal);
        return;
      }
    } catch (RejectedExecutionException e) {
      // With its scheduler gone, the subscriber still hears how it ended.
    }
    Loop.guarded(signal);
  }
}
