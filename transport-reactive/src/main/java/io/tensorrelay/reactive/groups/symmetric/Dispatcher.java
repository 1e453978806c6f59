package io.tensorrelay.reactive.groups.symmetric;

import static java.util.Objects.requireNonNull;
import static java.util.Objects.requireNonNullElse;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.loop.Poller;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.spi.Signaller;
import io.tensorrelay.spi.Signaller.Word;
import io.tensorrelay.tensor.Span;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// Posts a symmetric memory's operations to their streams, and ends waits by force. For the loop.
final class Dispatcher implements Poller {
  private static final int MAX_PENDING = 65_536;
  private static final int MAX_IDLE_TRACKS = 16;
  private static final long FORCE_NS = 5_000_000;
  private static final long HEALTH_NS = 100_000_000;

  private final Loop loop;
  private final Signaller signaller;
  private final Consumer<Word> force;
  private final List<StreamBacklog> backlogs = new ArrayList<>();

  /// By address, with the reason.
  private final Map<Long, String> poisoned = new HashMap<>();

  /// By the address that it waits on.
  private final Map<Long, Request> lastBarriers = new HashMap<>();

  /// By address, the stream of a wait that failed after it had completed as queued. The application
  /// does not know of that, so the stream takes nothing more until it has asked.
  private final Map<Long, Long> untold = new HashMap<>();

  /// Failed waits that are on their streams.
  private final Set<Request> stuck = new LinkedHashSet<>();

  private final Timer closeTimer = Timer.of(this::onCloseDeadline);
  private final CompletableFuture<Void> drained = new CompletableFuture<>();
  private @Nullable Cause refusal;
  private @Nullable Cause peersLost;
  private @Nullable CompletableFuture<Void> idle;
  private boolean closing;
  private int pending;
  private long forcedNs;
  private long checkedNs;

  Dispatcher(Loop loop, Signaller signaller, Consumer<Word> force) {
    this.force = force;
    this.loop = loop;
    this.signaller = signaller;
  }

  /// Any thread may call it.
  void later(Runnable command) {
    loop.execute(command);
  }

  /// A barrier's count stands for all before it. So it follows those with the same peers on other
  /// streams, and none may follow one that was refused.
  void admitBarrier(Request barrier) {
    admit(barrier);
    for (Word word : barrier.step.waits()) {
      long address = word.at().address();
      if (barrier.ended) {
        poisoned.putIfAbsent(address, "a barrier was refused");
        continue;
      }
      Request earlier = lastBarriers.put(address, barrier);
      if (earlier != null && !earlier.ended && streamOf(earlier) != streamOf(barrier)) {
        barrier.follow(earlier);
      }
    }
  }

  void admit(Request request) {
    Cause cause = objection(request);
    if (cause == null) {
      try {
        trackOf(request).hold(request);
      } catch (RuntimeException e) {
        cause = failure(e);
      }
    }
    if (cause != null) {
      request.release();
      tell(request, cause);
      return;
    }
    pending++;
    loop.schedule(request, request.terms.timeoutNs());
  }

  /// A wait that fails in the application's hearing frees the streams that its signals had stopped.
  private void tell(Request request, Cause cause) {
    if (!request.terms.earlyReply() && !request.isCancelled()) {
      for (Word word : request.step.waits()) {
        Long stream = untold.get(word.at().address());
        if (stream != null) {
          untold.values().removeIf(stream::equals);
        }
      }
    }
    request.fail(cause);
  }

  private @Nullable Cause objection(Request request) {
    if (refusal != null) {
      return refusal;
    }
    if (request.remote && peersLost != null) {
      return peersLost;
    }
    if (pending >= MAX_PENDING) {

      return _ ->
          new RejectedException(
              "the symmetric memory has " + MAX_PENDING + " operations pending", true);
    }
    String poison = poisonIn(request.step.waits());
    if (poison != null) {
      return poisonedBy(poison);
    }
    return !untold.isEmpty() && untold.containsValue(streamOf(request))
        ? Cause.closed(
            "an earlier wait on its stream has failed after it was queued: to learn why and go on, wait for the same signal without whenQueued()")
        : null;
  }

  /// Why one of these words is poisoned, if one is.
  private @Nullable String poisonIn(List<Word> words) {
    for (int i = 0; !poisoned.isEmpty() && i < words.size(); i++) {
      String why = poisoned.get(words.get(i).at().address());
      if (why != null) {
        return why;
      }
    }
    return null;
  }

  private static Cause poisonedBy(String why) {
    return _ -> new RejectedException("a signal is poisoned, since " + why, false);
  }

  private long streamOf(Request request) {
    return requireNonNullElse(request.terms.stream(), signaller.stream());
  }

  private StreamBacklog trackOf(Request request) {
    long stream = streamOf(request);
    for (StreamBacklog backlog : backlogs) {
      if (backlog.stream == stream) {
        return backlog;
      }
    }
    if (backlogs.size() >= MAX_IDLE_TRACKS) {
      closeIdleTracks();
    }
    backlogs.add(new StreamBacklog(stream, signaller.on(stream)));
    return backlogs.getLast();
  }

  private void closeIdleTracks() {
    backlogs.stream().filter(StreamBacklog::isIdle).forEach(StreamBacklog::close);
    backlogs.removeIf(StreamBacklog::isIdle);
  }

  @Override
  public int poll() {
    if (pending == 0) {
      return 0;
    }
    int work = 0;
    try {
      for (int i = 0; i < backlogs.size(); i++) {
        work += post(backlogs.get(i)) + reap(backlogs.get(i));
      }
      enterSplit();
    } catch (RuntimeException e) {
      onDeviceFailure(e);
    }
    checkDrained();
    return work;
  }

  @Override
  public void onFault(Throwable fault) {
    Cause cause =
        arrival -> new NativeFailureException("the group's thread met " + fault, arrival, fault);
    refusal = cause;
    failAll(_ -> true, cause);
  }

  /// Queues an operation's first command. Any thread may call it.
  void submit(Request request, Consumer<Request> admit) {
    later(
        Operation.of(
            () -> admit.accept(request),
            error -> {
              if (request.ticket == 0) {
                request.releaseTensors();
              }
              request.fail(_ -> error);
              onFault(error);
            }));
  }

  private int post(StreamBacklog backlog) {
    int count = 0;
    for (Request request; (request = backlog.due()) != null; count++) {
      try {
        backlog.postDue();
      } catch (RuntimeException e) {
        // Such as a stream that is no stream. Part of a long wait may be on it all the same.
        giveUp(request, failure(e));
        request.step.waits().forEach(force);
        return 1;
      }
      if (request.terms.earlyReply()) {
        request.succeed();
      }
    }
    return count;
  }

  private int reap(StreamBacklog backlog) {
    int count = 0;
    for (Request request; (request = backlog.takeFinished()) != null; count++) {
      stuck.remove(request);
      end(request);
      request.succeed();
    }
    return count;
  }

  private void enterSplit() {
    long nowNs = loop.nowNs();
    // Again and again, since a peer's late write may lower a word before the device has seen it.
    if (!stuck.isEmpty() && nowNs - forcedNs > FORCE_NS) {
      forcedNs = nowNs;
      Map<Long, Word> highest = new HashMap<>();
      stuck.stream()
          .filter(request -> request.needsForce)
          .flatMap(request -> request.step.waits().stream())
          .forEach(word ->
              highest.merge(
                  word.at().address(), word, (a, b) -> a.value() - b.value() >= 0 ? a : b));
      highest.values().forEach(force);
    }
    if (Math.abs(nowNs - checkedNs) > HEALTH_NS) {
      checkedNs = nowNs;
      backlogs.forEach(StreamBacklog::checkHealth);
    }
  }

  private void end(Request request) {
    pending--;
    loop.cancel(request);
    request.release();
  }

  /// Fails an operation. With a wait go those behind it, and every other wait on its signals. Those
  /// behind also go with any other that failed unposted, since they may signal that it has run.
  void giveUp(Request first, Cause cause) {
    if (first.ended || stuck.contains(first)) {
      return;
    }
    String why = String.valueOf(cause.toError(Arrival.NO).getMessage());
    int known = poisoned.size();
    failFrom(first, cause, why);
    for (Request next; poisoned.size() > known && (next = waitOnPoison()) != null; ) {
      failFrom(next, poisonedBy(why), why);
    }
    checkDrained();
  }

  private void failFrom(Request first, Cause cause, String why) {
    StreamBacklog backlog = trackOf(first);
    Cause behind =
        Cause.closed(
            "an earlier "
                + (first.waits() ? "wait" : "operation")
                + " on its stream has failed: "
                + why);
    boolean breaksOrder = first.waits() || (first.ticket == 0 && !first.isCancelled());
    List<Request> requests = breaksOrder ? backlog.requests() : List.of(first);
    for (Request request : requests.subList(requests.indexOf(first), requests.size())) {
      request.step.waits().forEach(word -> poisoned.putIfAbsent(word.at().address(), why));
      loop.cancel(request);
      if (request.ticket == 0) {
        backlog.dropHeld(request);
        end(request);
      } else if (request.waits() && stuck.add(request)) {
        request.needsForce = !backlog.skipWaits(request);
        forcedNs = loop.nowNs() - 2 * FORCE_NS;
        if (request.hasSucceeded()) {
          request.step.waits().forEach(word -> untold.put(word.at().address(), backlog.stream));
        }
      }
      tell(request, request.equals(first) ? cause : behind);
    }
  }

  private @Nullable Request waitOnPoison() {
    return backlogs.stream()
        .flatMap(backlog -> backlog.requests().stream())
        .filter(request -> !stuck.contains(request) && poisonIn(request.step.waits()) != null)
        .findFirst()
        .orElse(null);
  }

  /// Why a word's value cannot be trusted, or will not change any more.
  @Nullable Cause doubt(Span word) {
    String why = poisoned.get(word.address());
    return why != null ? poisonedBy(why) : peersLost;
  }

  private void onDeviceFailure(RuntimeException error) {
    refusal = failure(error);
    // A failed device touches no memory again.
    for (StreamBacklog backlog : backlogs) {
      for (Request request : backlog.requests()) {
        end(request);
        request.fail(refusal);
      }
    }
    backlogs.clear();
    stuck.clear();
  }

  private static Cause failure(RuntimeException error) {
    return arrival ->
        new NativeFailureException(String.valueOf(error.getMessage()), arrival, error);
  }

  /// Fails what involves other ranks, from now on too, since their deaths would go unnoticed.
  void onGroupEnded(Cause cause) {
    peersLost = cause;
    failAll(request -> request.remote, cause);
  }

  private void failAll(Predicate<Request> which, Cause cause) {
    List<Request> requests =
        backlogs.stream().flatMap(backlog -> backlog.requests().stream()).filter(which).toList();
    // Those that never ran let go of their tensors before anybody hears.
    requests.stream().filter(request -> request.ticket == 0).forEach(Request::releaseTensors);
    requests.forEach(request -> request.fail(cause));
    requests.forEach(request -> giveUp(request, cause));
  }

  /// Refuses new operations, and fails the rest after the delay.
  void close(long delayNs) {
    if (!drained.isDone() && (!closing || delayNs == 0)) {
      closing = true;
      refusal = Cause.closed("the symmetric memory is closed");
      loop.schedule(closeTimer, delayNs);
      checkDrained();
    }
  }

  private void onCloseDeadline() {
    failAll(_ -> true, requireNonNull(refusal));
  }

  /// Completes when nothing is pending. Any thread may ask, once.
  CompletableFuture<Void> idle() {
    CompletableFuture<Void> result = new CompletableFuture<>();
    later(() -> {
      idle = result;
      checkDrained();
    });
    return result;
  }

  private void checkDrained() {
    if (idle != null && pending == 0) {
      idle.complete(null);
    }
    if (closing && pending == 0 && !drained.isDone()) {
      loop.cancel(closeTimer);
      loop.remove(this);
      closeIdleTracks();
      drained.complete(null);
    }
  }

  /// Completes when it is closed and the device has let go. Any thread may ask.
  CompletableFuture<Void> drained() {
    return drained;
  }

  @Override
  public boolean isBusy() {
    return pending > 0;
  }
}
