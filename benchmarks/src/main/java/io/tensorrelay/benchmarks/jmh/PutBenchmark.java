package io.tensorrelay.benchmarks.jmh;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.reactive.testing.TestRelays;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.TearDown;
import reactor.core.Disposable;

/// Both ends of a small put on one thread, which leaves the engine's own work and no scheduler.
@State(Scope.Thread)
public class PutBenchmark {
  private final TestRelays relays = TestRelays.pair();
  private final Relay sender = relays.rank(0);
  private final Tensor source = sender.allocate(DType.UINT8, Shape.of(128));
  private final Disposable receiving = relays.rank(1).receive().subscribe(Tensor::close);

  @Benchmark
  public Completion toCompletion() {
    return requireNonNull(sender.put(source).block());
  }

  @TearDown
  public void close() {
    receiving.dispose();
    source.close();
    relays.close();
  }
}
