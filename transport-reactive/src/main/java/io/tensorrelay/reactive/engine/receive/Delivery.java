package io.tensorrelay.reactive.engine.receive;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelaySnapshot;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.OneWithin;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Identity;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Operators;

/// One subscriber's demand, shared by the inboxes that feed it.
///
/// Every inbox advertises all of the demand. The first offers to come reserve it, and the rest are
/// parked. [#request] and [#cancel] may be called from any thread; the rest is for the loop.
public final class Delivery<T> implements Subscription {
  private record Emitted(Inbox from, Claim<?> claim) {}

  private final Loop loop;
  private final Form<T> form;
  private final CoreSubscriber<? super T> subscriber;
  private final List<Inbox> inboxes = new ArrayList<>(1);
  private final AtomicLong requested = new AtomicLong();
  private final Runnable takeRequests = this::takeRequests;

  /// The claims that may not have been taken yet, oldest first.
  private final ArrayDeque<Emitted> claims = new ArrayDeque<>(0);

  /// Why each source has ended, if it did not end normally.
  private final Map<Inbox, Cause> failures = new LinkedHashMap<>();

  /// Set for a subscriber that wants one message before a deadline, and leaves the stream open.
  private final @Nullable OneWithin one;

  private final Timer deadline = Timer.of(this::onDeadline);
  private volatile boolean cancelled;
  private long startNs;
  private long demand;
  private long reserved;
  private int nextInbox;
  private boolean terminated;

  public Delivery(Loop loop, Form<T> form, CoreSubscriber<? super T> subscriber) {
    this.loop = loop;
    this.form = form;
    this.subscriber = subscriber;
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
    if (one != null) {
      loop.schedule(deadline, Timer.nanos(one.timeout()));
    }
    startNs = loop.nowNs();
    inboxes.addAll(sources);
    inboxes.forEach(inbox -> inbox.attach(this));
    detachIfCancelled();
    if (sources.isEmpty()) {
      terminate(null);
    }
    return true;
  }

  /// Carries on with an inbox that has a new link, unless this subscription has ended or that has
  /// another subscriber.
  public void include(Inbox inbox) {
    if (inboxes.contains(inbox)) {
      inbox.reopen();
    } else if (!terminated && !inboxes.isEmpty() && !inbox.hasSubscriber()) {
      inboxes.add(inbox);
      inbox.attach(this);
    }
  }

  @Override
  public void request(long n) {
    if (Operators.validate(n) && requested.getAndAccumulate(n, Operators::addCap) == 0) {
      loop.execute(takeRequests);
    }
  }

  @Override
  public void cancel() {
    if (!cancelled) {
      cancelled = true;
      loop.execute(this::detachIfCancelled);
    }
  }

  void detachIfCancelled() {
    if (!cancelled) {
      return;
    }
    if (!inboxes.isEmpty()) {
      detachAll(true);
      terminate(null);
    }
    for (Emitted emitted; (emitted = claims.pollLast()) != null; ) {
      Incoming untaken = emitted.claim.recall();
      if (untaken != null) {
        emitted.from.takeBack(untaken);
      }
    }
  }

  void describe(SnapshotBuilder snapshot, Identity source, boolean offered) {
    String waitingFor;
    if (!claims.isEmpty() && !claims.getLast().claim.isSettled()) {
      waitingFor = "its subscriber has not taken what was emitted";
    } else if (demand == 0) {
      waitingFor = "its subscriber has not requested more";
    } else if (offered) {
      waitingFor = "an offer has come, and cannot be emitted yet";
    } else {
      waitingFor = "nothing more has come from " + source.label();
    }
    snapshot.add(RelaySnapshot.Kind.RECEIVE, source.id(), "", "", waitingFor, startNs);
  }

  boolean wantsOffers() {
    return form.isOffers();
  }

  boolean borrows() {
    return form.borrows();
  }

  boolean canTake(Incoming incoming) {
    return form.suits(incoming);
  }

  long demand() {
    return demand;
  }

  boolean hasFreeDemand() {
    return reserved < demand && !cancelled;
  }

  boolean canEmit() {
    return demand > 0 && !cancelled;
  }

  void reserve(int messages) {
    reserved += messages;
  }

  /// Frees demand that a dropped message had reserved.
  void unreserve() {
    reserved--;
    wakeInboxes();
  }

  void emit(Inbox from, Incoming incoming) {
    demand -= demand == Long.MAX_VALUE ? 0 : 1;
    reserved -= wantsOffers() ? 0 : 1;
    nextInbox = inboxes.size() == 1 ? 0 : inboxes.indexOf(from) + 1;
    if (one != null) {
      detachAll(false);
    }
    try {
      T element = form.make(incoming);
      if (element instanceof Claim<?> claim) {
        remember(new Emitted(from, claim));
        from.onClaimed(this, claim);
      }
      subscriber.onNext(element);
    } catch (Throwable e) {
      Loop.report(e);
      cancel();
      // Reactor lets only fatal errors through. Whoever waits for the pipeline must still hear.
      Loop.guarded(() -> subscriber.onError(new IllegalStateException("onNext threw " + e, e)));
    }
    if (one != null && !terminated) {
      terminate(null);
    }
  }

  private void remember(Emitted emitted) {
    while (!claims.isEmpty() && claims.getFirst().claim.isSettled()) {
      claims.removeFirst();
    }
    claims.add(emitted);
  }

  /// Notes that an inbox has nothing more. The subscriber hears when the last one has ended.
  void onEnded(Inbox inbox, @Nullable Cause failure) {
    inboxes.remove(inbox);
    inbox.detach(false);
    failures.compute(inbox, (_, _) -> failure);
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
    String from = inboxes.size() == 1 ? inboxes.getFirst().source().label() : "any source";
    String waited = Timer.describe(Timer.nanos(requireNonNull(one).timeout()));
    var error =
        new RelayTimeoutException("nothing came from " + from + " within " + waited, Arrival.NO);
    // Retrying a call would run its handler again.
    abort(
        inboxes.stream().allMatch(inbox -> inbox.name().isEmpty()) ? error : error.afterProgress());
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
        // As a command, since links are polled in an order of their own.
        loop.execute(inbox::drain);
      }
    }
  }

  private void detachAll(boolean asCancel) {
    List<Inbox> attached = List.copyOf(inboxes);
    inboxes.clear();
    attached.forEach(inbox -> inbox.detach(asCancel));
  }

  private void terminate(@Nullable Throwable error) {
    terminated = true;
    loop.cancel(deadline);
    if (!cancelled) {
      Loop.guarded(error != null ? () -> subscriber.onError(error) : subscriber::onComplete);
    }
  }
}
