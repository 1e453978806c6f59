package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.benchmarks.soak.Volley.Shot;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import org.jspecify.annotations.Nullable;

/// Interrupts puts, and tries them again whenever that is said to be safe. The ledger then finds
/// any that arrived twice.
///
/// A retry comes only when all other tries have ended, which pushes its key out of the receiver's
/// window.
final class Retries {
  private static final int TRIES = 3;

  /// How many keyed puts are repeated after their success, and then have their key misused.
  private static final int REPEATED = 2;

  private final Volley volley;
  private final TensorSink sink;
  private final boolean keyed;

  /// The ids of which an earlier try may have arrived.
  private final Set<Integer> inDoubt = new HashSet<>();

  private Retries(Volley volley, TensorSink sink, boolean keyed) {
    this.volley = volley;
    this.sink = sink;
    this.keyed = keyed;
  }

  static void run(Volley volley, boolean keyed) throws InterruptedException {
    volley.load();
    Activity.PUTS.count(volley.shots.size());
    List<Shot> shots = volley.shots;
    if (!keyed && volley.peer != Plan.PYTHON) {
      // Only a put that was never offered is safe, and a quick peer may leave none.
      try (TensorStream unwanted = volley.open(StreamName.UNWANTED)) {
        if (!new Retries(volley, unwanted, false).tryOnce(shots.subList(0, 1), false)) {
          return;
        }
      }
    }
    if (volley.random.nextBoolean()) {
      new Retries(volley, volley.sender.relay().to(volley.peer), keyed).retry(shots);
      return;
    }
    TensorStream stream = volley.open(StreamName.ANY);
    Retries retries = new Retries(volley, stream, keyed);
    // Only here: the default stream would carry a repeat to a peer that has restarted.
    int repeated = keyed ? Math.min(REPEATED, shots.size()) : 0;
    retries.retry(shots.subList(repeated, shots.size()));
    for (Shot shot : shots.subList(0, repeated)) {
      retries.repeat(shot);
    }
    Volley.end(stream);
  }

  private void retry(List<Shot> shots) throws InterruptedException {
    for (int turn = 1; !unsettled(shots).isEmpty(); turn++) {
      if (!tryOnce(unsettled(shots), turn == TRIES)) {
        return;
      }
    }
  }

  private static List<Shot> unsettled(List<Shot> shots) {
    return shots.stream().filter(shot -> !shot.outcome().isDone()).toList();
  }

  /// Returns false if a put has hung.
  private boolean tryOnce(List<Shot> open, boolean last) throws InterruptedException {
    List<CompletableFuture<@Nullable Completion>> tries = new ArrayList<>();
    List<CompletableFuture<@Nullable Completion>> doomed = new ArrayList<>();
    for (Shot shot : open) {
      // A cancel says nothing about arrival, so only a key makes a retry of it safe.
      boolean cancels = keyed && !last && volley.random.nextInt(4) == 0;
      TransferOptions options =
          last || cancels
              ? TransferOptions.DEFAULT
              : TransferOptions.within(Operation.tightTimeout(volley.random));
      tries.add(put(shot, shot.operation().label(), options));
      if (cancels) {
        doomed.add(tries.getLast());
      }
    }
    Operation.dawdle(volley.random);
    doomed.forEach(each -> each.cancel(false));
    if (!volley.await(tries)) {
      return false;
    }
    for (int i = 0; i < open.size(); i++) {
      settle(open.get(i), tries.get(i), last);
    }
    int again = unsettled(open).size();
    (keyed ? Activity.KEYED_RETRIES : Activity.SAFE_RETRIES).count(again);
    Activity.KEYED_RETRIES_TO_PYTHON.count(keyed && volley.peer == Plan.PYTHON ? again : 0);
    return true;
  }

  /// Gives a shot its outcome, unless it is to be tried again.
  private void settle(Shot shot, CompletableFuture<@Nullable Completion> put, boolean last) {
    int id = shot.operation().id();
    if (put.isCancelled()) {
      inDoubt.add(id);
    } else if (!put.isCompletedExceptionally()) {
      Activity.KEYED_DUPLICATES.count(requireNonNull(put.resultNow()).duplicate() ? 1 : 0);
    } else {
      Outcome outcome = Outcome.ofError(shot.operation(), put.exceptionNow(), false);
      if (!outcome.isUnsent()) {
        inDoubt.add(id);
      }
      if (last || !(put.exceptionNow() instanceof RelayException e && e.isSafeToRetry())) {
        shot.outcome()
            .complete(outcome.isUnsent() && inDoubt.contains(id) ? Outcome.FAILED : outcome);
      }
    }
  }

  private void repeat(Shot shot) throws InterruptedException {
    String label = shot.operation().label();
    CompletableFuture<@Nullable Completion> first = put(shot, label, TransferOptions.DEFAULT);
    if (!volley.await(List.of(first))) {
      return;
    }
    settle(shot, first, true);
    if (first.isCompletedExceptionally()) {
      return;
    }
    CompletableFuture<@Nullable Completion> again = put(shot, label, TransferOptions.DEFAULT);
    CompletableFuture<@Nullable Completion> other =
        put(shot, "another tensor", TransferOptions.DEFAULT);
    if (!volley.await(List.of(again, other))) {
      return;
    }
    settle(shot, again, true);
    if (!other.isCompletedExceptionally()) {
      Line.WRONG.say("another tensor completed under the key of put " + shot.operation().id());
    } else if (other.exceptionNow() instanceof MismatchException) {
      Activity.KEY_MISMATCHES.count();
    }
  }

  private CompletableFuture<@Nullable Completion> put(
      Shot shot, String name, TransferOptions options) {
    String key = keyed ? Integer.toString(shot.operation().id()) : "";
    try (Tensor source = volley.source(shot)) {
      return sink.put(source.named(name), options.withKey(key))
          // A future drops a success that crosses its cancel, and only a failed put's key is kept.
          .doOnNext(_ -> shot.outcome().complete(Outcome.CONFIRMED))
          .toFuture();
    }
  }
}
