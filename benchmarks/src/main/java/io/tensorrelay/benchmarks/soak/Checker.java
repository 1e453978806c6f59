package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.benchmarks.soak.Operation.Fate;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;

/// Checks every byte that is sent to one rank against the tensor's label.
///
/// Offers are fetched in batches into views of one arena, which one copy then reads back.
final class Checker implements AutoCloseable {
  private static final int BATCH = 512;

  /// One in so many batches is read back by a copy that queues behind its gets.
  private static final int ASYNC_SHARE = 8;

  private final Relay relay;
  private final Plan plan;
  private final Tensor arena;
  private final Arena host = Arena.ofShared();
  private final MemorySegment actual = host.allocate(Operation.ROUND_BYTES, Long.BYTES);
  private final MemorySegment expected = host.allocate(Operation.ROUND_BYTES, Long.BYTES);
  private final SplittableRandom random;

  /// Offers and tensors, and at last this checker itself.
  private final BlockingQueue<Object> inbox = new LinkedBlockingQueue<>();

  private final List<Fetch> batch = new ArrayList<>();
  private final Disposable.Swap intake = Disposables.swap();
  private final StringBuilder arrived = new StringBuilder();
  private final Thread thread = Thread.ofPlatform().name("soak-checker").unstarted(this::run);
  private long used;

  private record Fetch(Operation operation, long offset, Future<?> done) {}

  Checker(Relay relay, Plan plan) {
    this.relay = relay;
    this.plan = plan;
    this.arena = relay.allocate(DType.UINT8, Shape.of(Operation.ROUND_BYTES));
    this.random = new SplittableRandom(plan.seed() + relay.rank());
  }

  void start() {
    intake.update(Intake.start(relay, inbox::add));
    thread.start();
  }

  private void run() {
    List<Object> items = new ArrayList<>();
    try {
      for (boolean open = true; open; items.clear()) {
        items.add(inbox.take());
        inbox.drainTo(items, BATCH);
        for (Object item : items) {
          switch (item) {
            case Offer offer -> fetch(offer);
            case Tensor _ -> {}
            default -> open = false;
          }
        }
        finishBatch();
        for (Object item : items) {
          if (item instanceof Tensor tensor) {
            inspect(tensor);
          }
        }
        if (!arrived.isEmpty()) {
          Line.ARRIVED.say(arrived);
          arrived.setLength(0);
        }
      }
    } catch (InterruptedException e) {
      throw new IllegalStateException(e);
    }
  }

  /// The operation that a description claims to be, or null if it cannot be that.
  private static @Nullable Operation identify(TensorSpec spec) {
    try {
      Operation operation = Operation.ofLabel(spec.name());
      if (spec.dtype() == DType.UINT8 && spec.shape().equals(Shape.of(operation.bytes()))) {
        return operation;
      }
      Line.WRONG.say(spec + " should have " + operation.bytes() + " bytes");
    } catch (IllegalArgumentException e) {
      Line.WRONG.say(spec + " should never have come");
    }
    return null;
  }

  private void fetch(Offer offer) throws InterruptedException {
    Operation operation = identify(offer.spec());
    if (operation == null) {
      relay.reject(offer, "it is not what its label says");
      return;
    }
    if (used + operation.paddedBytes() > arena.byteSize()) {
      finishBatch();
    }
    try (Tensor destination = arena.view(DType.UINT8, offer.spec().shape(), used)) {
      batch.add(new Fetch(operation, used, relay.get(offer, destination).toFuture()));
    }
    used += operation.paddedBytes();
  }

  private void finishBatch() throws InterruptedException {
    if (batch.isEmpty()) {
      return;
    }
    long deadlineNs = System.nanoTime() + plan.patience().toNanos();
    List<Fetch> dropped =
        batch.stream().filter(fetch -> fetch.operation().fate() == Fate.DROP).toList();
    if (!dropped.isEmpty() && random.nextBoolean()) {
      LockSupport.parkNanos(Operation.spread(random, 1_000, 200_000));
    }
    dropped.forEach(fetch -> fetch.done().cancel(false));
    Activity.GET_CANCELS.count(dropped.size());
    Future<?> queuedRead = random.nextInt(ASYNC_SHARE) == 0 ? queueRead() : null;
    List<Fetch> whole = new ArrayList<>();
    for (Fetch fetch : batch) {
      if (succeeds(fetch.done(), deadlineNs, "get " + fetch.operation().id())) {
        whole.add(fetch);
      }
    }
    try (Tensor filled = arena.view(DType.UINT8, Shape.of(used), 0)) {
      long releaseNs = System.nanoTime() + plan.patience().toNanos();
      if ((queuedRead == null || succeeds(queuedRead, releaseNs, "a copy behind gets"))
          && succeeds(filled.released().toFuture(), releaseNs, "the release of a destination")
          && !whole.isEmpty()) {
        if (queuedRead == null) {
          filled.copyTo(actual.asSlice(0, used));
        }
        whole.forEach(fetch -> compare(fetch.operation(), fetch.offset()));
      }
    }
    batch.clear();
    used = 0;
  }

  private Future<?> queueRead() {
    Activity.ASYNC_COPIES.count();
    try (Tensor filled = arena.view(DType.UINT8, Shape.of(used), 0)) {
      return filled.copyToAsync(actual.asSlice(0, used)).toFuture();
    }
  }

  private static boolean succeeds(Future<?> future, long deadlineNs, String what)
      throws InterruptedException {
    try {
      if (!future.isCancelled()) {
        future.get(deadlineNs - System.nanoTime(), TimeUnit.NANOSECONDS);
        return true;
      }
    } catch (TimeoutException e) {
      Line.HUNG.say(what);
      future.cancel(false);
    } catch (ExecutionException e) {
      if (!(e.getCause() instanceof RelayException)) {
        Line.WRONG.say(what + " failed with " + e.getCause());
      }
    }
    return false;
  }

  private void inspect(Tensor tensor) {
    Operation operation = identify(tensor.spec());
    if (operation != null) {
      tensor.copyTo(actual.asSlice(0, operation.bytes()));
      compare(operation, 0);
    }
    if (operation != null && operation.fate() == Fate.LOSE) {
      Drops.drop(tensor);
    } else {
      tensor.close();
    }
  }

  private void compare(Operation operation, long offset) {
    operation.fill(expected, 0);
    long at =
        MemorySegment.mismatch(
            expected, 0, operation.bytes(), actual, offset, offset + operation.bytes());
    if (at >= 0) {
      Line.WRONG.say("tensor " + operation.label() + " differs at byte " + at);
    }
    arrived.append(operation.id()).append(' ');
  }

  /// Checks what is left, and stops.
  @Override
  public void close() {
    intake.dispose();
    inbox.add(this);
    try {
      thread.join();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
    arena.close();
    host.close();
  }
}
