package io.tensorrelay.benchmarks.groups;

import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.function.Supplier;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// Times a batch of operations, one at a time, each started as the last completes.
final class Chain implements CoreSubscriber<Object> {
  private final Supplier<Mono<?>> operations;
  private final Recorder recorder;
  private final MonoSink<Void> done;
  private int left;
  private long start;

  private Chain(Supplier<Mono<?>> operations, Recorder recorder, int count, MonoSink<Void> done) {
    this.operations = operations;
    this.recorder = recorder;
    this.left = count;
    this.done = done;
  }

  /// Blocks.
  static void run(int count, Recorder recorder, Supplier<Mono<?>> operations) {
    Mono.<Void>create(done -> new Chain(operations, recorder, count, done).next()).block();
  }

  /// Tells every rank whether rank 0 wants another batch. Blocks.
  static boolean goesOn(Group group, Recorder recorder) {
    try (Tensor more = group.allocate(DType.INT32, Shape.of(1))) {
      group.broadcast(more.copyFrom(new int[] {recorder.isDone() ? 0 : 1}), 0).block();
      return more.toIntArray()[0] == 1;
    }
  }

  private void next() {
    start = System.nanoTime();
    operations.get().subscribe(this);
  }

  @Override
  public void onSubscribe(Subscription subscription) {
    subscription.request(Long.MAX_VALUE);
  }

  @Override
  public void onNext(Object result) {}

  @Override
  public void onComplete() {
    recorder.completed(start, System.nanoTime());
    if (--left == 0) {
      done.success();
    } else {
      next();
    }
  }

  @Override
  public void onError(Throwable error) {
    done.error(error);
  }
}
