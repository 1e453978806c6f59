package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.Completion;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import java.util.function.Function;
import java.util.function.LongFunction;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;

/// One put at a time, until its `Completion`. Each starts on the relay's thread, as the last one
/// completes.
final class LatencyCase<T> implements CoreSubscriber<Completion> {
  private final LongFunction<T> untimed;
  private final Function<T, Mono<Completion>> timed;
  private final Recorder recorder;
  private final MonoSink<Void> result;
  private long transfers;
  private long start;

  private LatencyCase(
      LongFunction<T> untimed,
      Function<T, Mono<Completion>> timed,
      Recorder recorder,
      MonoSink<Void> result) {
    this.untimed = untimed;
    this.timed = timed;
    this.recorder = recorder;
    this.result = result;
  }

  /// Readies each transfer with `untimed`, then starts the clock and makes its put with `timed`.
  static <T> String run(Plan plan, LongFunction<T> untimed, Function<T, Mono<Completion>> timed) {
    Recorder recorder = new Recorder(plan);
    Mono.<Void>create(result -> new LatencyCase<>(untimed, timed, recorder, result).put()).block();
    return recorder.report();
  }

  private void put() {
    T source = untimed.apply(transfers++);
    start = System.nanoTime();
    timed.apply(source).subscribe(this);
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
    result.error(error);
  }
}
