package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.function.BooleanSupplier;
import java.util.stream.IntStream;
import org.reactivestreams.Subscription;
import reactor.core.publisher.BaseSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.publisher.SynchronousSink;

/// Pipelined transfers through `send`. A tensor's latency runs from its emission to its
/// `Completion`, so it includes the wait behind the others.
final class StreamCase extends BaseSubscriber<Completion> {
  /// More than a stream can have under way.
  private static final int SLOTS = 2 * (Plan.MAX_WINDOW + 1);

  private final int index;
  private final int window;
  private final Sources sources;
  private final Recorder recorder;
  private final Sinks.Empty<Void> ended = Sinks.empty();
  private final long[] starts = new long[SLOTS];
  private long emitted;
  private long completed;

  StreamCase(Plan plan, int index, Sources sources, Recorder recorder) {
    this.index = index;
    this.window = plan.window();
    this.sources = sources;
    this.recorder = recorder;
  }

  static String run(Plan plan, List<? extends TensorSink> sinks, Sources sources) {
    Recorder recorder = new Recorder(plan);
    List<StreamCase> streams =
        IntStream.range(0, plan.streams())
            .mapToObj(i -> new StreamCase(plan, i, sources, recorder))
            .toList();
    Trial.forAll(streams, each -> each.start(sinks.get(each.index), each.tensors(recorder::isDone)))
        .block();
    return recorder.report();
  }

  /// Tensors made on demand, until `done`.
  Flux<Tensor> tensors(BooleanSupplier done) {
    return Flux.generate((SynchronousSink<Tensor> sink) -> {
      if (done.getAsBoolean()) {
        sink.complete();
        return;
      }
      Tensor tensor = sources.take(index, emitted);
      starts[(int) (emitted++ % SLOTS)] = System.nanoTime();
      sink.next(tensor);
    });
  }

  /// Starts sending now, and returns the end of it.
  Mono<Void> start(TensorSink sink, Flux<Tensor> tensors) {
    sink.send(tensors, TransferOptions.DEFAULT.keepingOpen()).subscribe(this);
    return ended.asMono();
  }

  /// The credits bound small tensors. Large ones are held to the floors' window by demand.
  @Override
  protected void hookOnSubscribe(Subscription subscription) {
    request(window < Plan.MAX_WINDOW ? window : Long.MAX_VALUE);
  }

  @Override
  protected void hookOnNext(Completion completion) {
    recorder.completed(starts[(int) (completed++ % SLOTS)], System.nanoTime());
    if (window < Plan.MAX_WINDOW) {
      request(1);
    }
  }

  @Override
  protected void hookOnComplete() {
    var _ = ended.tryEmitEmpty();
  }

  @Override
  protected void hookOnError(Throwable error) {
    var _ = ended.tryEmitError(error);
  }
}
