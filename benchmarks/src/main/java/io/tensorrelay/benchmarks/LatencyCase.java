package io.tensorrelay.benchmarks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.Tensor;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// One put at a time, from subscription to `Completion`. Each starts on the relay's thread, as the
/// last one completes.
final class LatencyCase implements CoreSubscriber<Completion> {
  private final TensorStream stream;
  private final Sources sources;
  private final Recorder recorder;
  private final MonoSink<Void> result;
  private @Nullable Tensor source;
  private long transfers;
  private long start;

  private LatencyCase(
      TensorStream stream, Sources sources, Recorder recorder, MonoSink<Void> result) {
    this.stream = stream;
    this.sources = sources;
    this.recorder = recorder;
    this.result = result;
  }

  static Mono<Void> run(TensorStream stream, Sources sources, Recorder recorder) {
    return Mono.<Void>create(result -> new LatencyCase(stream, sources, recorder, result).put())
        .then(stream.end());
  }

  private void put() {
    source = sources.next(0, transfers++);
    Mono<Completion> put = stream.put(source);
    start = System.nanoTime();
    put.subscribe(this);
  }

  @Override
  public void onSubscribe(Subscription subscription) {
    subscription.request(Long.MAX_VALUE);
  }

  @Override
  public void onNext(Completion completion) {
    recorder.completed(start, System.nanoTime());
  }

  @Override
  public void onComplete() {
    requireNonNull(source).close();
    try {
      if (recorder.isDone()) {
        result.success();
      } else {
        put();
      }
    } catch (RuntimeException e) {
      result.error(e);
    }
  }

  @Override
  public void onError(Throwable error) {
    requireNonNull(source).close();
    result.error(error);
  }
}
