package io.tensorrelay.reactive.symmetric;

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
  private final List<Track> tracks = new ArrayList<>();

  /// By address, with the reason.
  private final Map<Long, String> poisoned = new HashMap<>();

  /// By the address that it waits on.
  private final Map<Long, Errand> lastBarriers = new HashMap<>();

  /// By address, the stream of a wait that failed after it had completed as queued. The application
  /// does not know of that, so the stream takes nothing more until it has asked.
  private final Map<Long, Long> untold = new HashMap<>();

  /// Failed waits that are on their streams.
  private final Set<Errand> stuck = new LinkedHashSet<>();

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
  void admitBarrier(Errand barrier) {
    admit(barrier);
    for (Word word : barrier.step.waits()) {
      long address = word.at().address();
      if (barrier.ended) {
        poisoned.putIfAbsent(address, "a barrier was refused");
        continue;
      }
      Errand earlier = lastBarriers.put(address, barrier);
      if (earlier != null && !earlier.ended && streamOf(earlier) != streamOf(barrier)) {
        barrier.follow(earlier);
      }
    }
  }

  void admit(Errand errand) {
    Cause cause = objection(errand);
    if (cause == null) {
      try {
        trackOf(errand).hold(errand);
      } catch (RuntimeException e) {
        cause = failure(e);
      }
    }
    if (cause != null) {
      errand.release();
      tell(errand, cause);
      return;
    }
    pending++;
    loop.schedule(errand, errand.terms.timeoutNs());
  }

  /// A wait that fails in the application's hearing frees the streams that its signals had stopped.
  private void tell(Errand errand, Cause cause) {
    if (!errand.terms.earlyReply() && !errand.isCancelled()) {
      for (Word word : errand.step.waits()) {
        Long stream = untold.get(word.at().address());
        if (stream != null) {
          untold.values().removeIf(stream::equals);
        }
      }
    }
    errand.fail(cause);
  }

  private @Nullable Cause objection(Errand errand) {
    if (refusal != null) {
      return refusal;
    }
    if (errand.remote && peersLost != null) {
      return peersLost;
    }
    if (pending >= MAX_PENDING) {

      return _ ->
          new RejectedException(
              "the symmetric memory has " + MAX_PENDING + " operations pending", true);
    }
    String poison = poisonIn(errand.step.waits());
    if (poison != null) {
      return poisonedBy(poison);
    }
    return !untold.isEmpty() && untold.containsValue(streamOf(errand))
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

  private long streamOf(Errand errand) {
    return requireNonNullElse(errand.terms.stream(), signaller.stream());
  }

  private Track trackOf(Errand errand) {
    long stream = streamOf(errand);
    for (Track track : tracks) {
      if (track.stream == stream) {
        return track;
      }
    }
    if (tracks.size() >= MAX_IDLE_TRACKS) {
      closeIdleTracks();
    }
    tracks.add(new Track(stream, signaller.on(stream)));
    return tracks.getLast();
  }

  private void closeIdleTracks() {
    tracks.stream().filter(Track::isIdle).forEach(Track::close);
    tracks.removeIf(Track::isIdle);
  }

  @Override
  public int poll() {
    if (pending == 0) {
      return 0;
    }
    int work = 0;
    try {
      for (int i = 0; i < tracks.size(); i++) {
        work += post(tracks.get(i)) + reap(tracks.get(i));
      }
      attend();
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
  void submit(Errand errand, Consumer<Errand> admit) {
    later(
        Operation.of(
            () -> admit.accept(errand),
            error -> {
              if (errand.ticket == 0) {
                errand.releaseTensors();
              }
              errand.fail(_ -> error);
              onFault(error);
            }));
  }

  private int post(Track track) {
    int count = 0;
    for (Errand errand; (errand = track.due()) != null; count++) {
      try {
        track.postDue();
      } catch (RuntimeException e) {
        // Such as a stream that is no stream. Part of a long wait may be on it all the same.
        giveUp(errand, failure(e));
        errand.step.waits().forEach(force);
        return 1;
      }
      if (errand.terms.earlyReply()) {
        errand.succeed();
      }
    }
    return count;
  }

  private int reap(Track track) {
    int count = 0;
    for (Errand errand; (errand = track.takeFinished()) != null; count++) {
      stuck.remove(errand);
      end(errand);
      errand.succeed();
    }
    return count;
  }

  private void attend() {
    long nowNs = loop.nowNs();
    // Again and again, since a peer's late write may lower a word before the device has seen it.
    if (!stuck.isEmpty() && nowNs - forcedNs > FORCE_NS) {
      forcedNs = nowNs;
      Map<Long, Word> highest = new HashMap<>();
      stuck.stream()
          .filter(errand -> errand.needsForce)
          .flatMap(errand -> errand.step.waits().stream())
          .forEach(word ->
              highest.merge(
                  word.at().address(), word, (a, b) -> a.value() - b.value() >= 0 ? a : b));
      highest.values().forEach(force);
    }
    if (Math.abs(nowNs - checkedNs) > HEALTH_NS) {
      checkedNs = nowNs;
      tracks.forEach(Track::checkHealth);
    }
  }

  private void end(Errand errand) {
    pending--;
    loop.cancel(errand);
    errand.release();
  }

  /// Fails an operation. With a wait go those behind it, and every other wait on its signals. Those
  /// behind also go with any other that failed unposted, since they may signal that it has run.
  void giveUp(Errand first, Cause cause) {
    if (first.ended || stuck.contains(first)) {
      return;
    }
    String why = String.valueOf(cause.toError(Arrival.NO).getMessage());
    int known = poisoned.size();
    failFrom(first, cause, why);
    for (Errand next; poisoned.size() > known && (next = waitOnPoison()) != null; ) {
      failFrom(next, poisonedBy(why), why);
    }
    checkDrained();
  }

  private void failFrom(Errand first, Cause cause, String why) {
    Track track = trackOf(first);
    Cause behind =
        Cause.closed(
            "an earlier "
                + (first.waits() ? "wait" : "operation")
                + " on its stream has failed: "
                + why);
    boolean breaksOrder = first.waits() || (first.ticket == 0 && !first.isCancelled());
    List<Errand> errands = breaksOrder ? track.errands() : List.of(first);
    for (Errand errand : errands.subList(errands.indexOf(first), errands.size())) {
      errand.step.waits().forEach(word -> poisoned.putIfAbsent(word.at().address(), why));
      loop.cancel(errand);
      if (errand.ticket == 0) {
        track.dropHeld(errand);
        end(errand);
      } else if (errand.waits() && stuck.add(errand)) {
        errand.needsForce = !track.skipWaits(errand);
        forcedNs = loop.nowNs() - 2 * FORCE_NS;
        if (errand.hasSucceeded()) {
          errand.step.waits().forEach(word -> untold.put(word.at().address(), track.stream));
        }
      }
      tell(errand, errand.equals(first) ? cause : behind);
    }
  }

  private @Nullable Errand waitOnPoison() {
    return tracks.stream()
        .flatMap(track -> track.errands().stream())
        .filter(errand -> !stuck.contains(errand) && poisonIn(errand.step.waits()) != null)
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
    for (Track track : tracks) {
      for (Errand errand : track.errands()) {
        end(errand);
        errand.fail(refusal);
      }
    }
    tracks.clear();
    stuck.clear();
  }

  private static Cause failure(RuntimeException error) {
    return arrival ->
        new NativeFailureException(String.valueOf(error.getMessage()), arrival, error);
  }

  /// Fails what involves other ranks, from now on too, since their deaths would go unnoticed.
  void onGroupEnded(Cause cause) {
    peersLost = cause;
    failAll(errand -> errand.remote, cause);
  }

  private void failAll(Predicate<Errand> which, Cause cause) {
    List<Errand> errands =
        tracks.stream().flatMap(track -> track.errands().stream()).filter(which).toList();
    // Those that never ran let go of their tensors before anybody hears.
    errands.stream().filter(errand -> errand.ticket == 0).forEach(Errand::releaseTensors);
    errands.forEach(errand -> errand.fail(cause));
    errands.forEach(errand -> giveUp(errand, cause));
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
