package io.tensorrelay.benchmarks;

import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.Tensor;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.SynchronousSink;

/// Pipelined transfers through `send`. A tensor's latency runs from its emission to its
/// `Completion`, so it includes the wait behind the others.
final class StreamCase {
  /// More than a stream can have under way.
  private static final int SLOTS = 2 * Plan.CREDITS;

  private final int index;
  private final Sources sources;
  private final Recorder recorder;
  private final long[] starts = new long[SLOTS];
  private long emitted;
  private long completed;

  private StreamCase(int index, Sources sources, Recorder recorder) {
    this.index = index;
    this.sources = sources;
    this.recorder = recorder;
  }

  static Mono<Void> run(TensorStream stream, int index, Sources sources, Recorder recorder) {
    StreamCase state = new StreamCase(index, sources, recorder);
    return stream.send(Flux.generate(state::emit)).doOnNext(_ -> state.complete()).then();
  }

  private void emit(SynchronousSink<Tensor> sink) {
    if (recorder.isDone()) {
      sink.complete();
      return;
    }
    Tensor tensor = sources.next(index, emitted);
    starts[(int) (emitted++ % SLOTS)] = System.nanoTime();
    sink.next(tensor);
  }

  private void complete() {
    recorder.completed(starts[(int) (completed++ % SLOTS)], System.nanoTime());
  }
}
