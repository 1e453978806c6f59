package io.tensorrelay.benchmarks.groups;

import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.group.Group;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.nio.file.Path;
import java.util.List;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// One process of a [GroupSubject].
///
/// Rank 0 times one collective at a time, each from the last one's completion. Between batches,
/// outside the timed spans, it says whether there is another.
public final class GroupRank implements Worker.Side {
  private static final long BATCH_BYTES = 1 << 20;
  private static final int MIN_BATCH = 8;
  private static final int MAX_BATCH = 256;

  private final Group group;

  private GroupRank(Group group) {
    this.group = group;
  }

  /// Takes the rank, the session's folder, and the subject.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    GroupSubject subject = GroupSubject.parse(List.of(args).subList(2, args.length));
    Worker.serve(rank, () -> new GroupRank(subject.join(rank, Path.of(args[1]))));
  }

  @Override
  public String run(Plan plan) {
    int batch = Math.clamp(BATCH_BYTES / plan.bytes(), MIN_BATCH, MAX_BATCH);
    try (Operands operands = new Operands(group, plan);
        Tensor more = group.allocate(DType.INT32, Shape.of(1))) {
      operands.next().block();
      operands.check();
      Recorder recorder = new Recorder(plan);
      do {
        group.barrier().block();
        Mono.<Void>create(done -> new Chain(operands, recorder, batch, done).next()).block();
        group.broadcast(more.copyFrom(new int[] {recorder.isDone() ? 0 : 1}), 0).block();
      } while (more.toIntArray()[0] == 1);
      operands.check();
      return group.rank() == 0
          ? recorder.report() + " transport=" + group.backend() + " device=" + group.device()
          : "";
    }
  }

  @Override
  public void close() {
    group.close();
  }

  /// One batch.
  private static final class Chain implements CoreSubscriber<Void> {
    private final Operands operands;
    private final Recorder recorder;
    private final MonoSink<Void> done;
    private int left;
    private long start;

    Chain(Operands operands, Recorder recorder, int count, MonoSink<Void> done) {
      this.operands = operands;
      this.recorder = recorder;
      this.left = count;
      this.done = done;
    }

    void next() {
      start = System.nanoTime();
      operands.next().subscribe(this);
    }

    @Override
    public void onSubscribe(Subscription subscription) {
      subscription.request(Long.MAX_VALUE);
    }

    @Override
    public void onNext(Void nothing) {}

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
}
