package io.tensorrelay.benchmarks.jmh;

import io.tensorrelay.reactive.engine.credit.CreditPool;
import org.openjdk.jmh.annotations.Benchmark;
import org.openjdk.jmh.annotations.Scope;
import org.openjdk.jmh.annotations.State;
import org.openjdk.jmh.annotations.Threads;

/// Taking a credit and giving it back.
@State(Scope.Benchmark)
public class CreditPoolBenchmark {
  private final CreditPool pool = new CreditPool(64, 1L << 30);

  @Benchmark
  public void alone() {
    cycle();
  }

  @Benchmark
  @Threads(2)
  public void contended() {
    cycle();
  }

  private void cycle() {
    CreditPool.Credit credit = pool.tryAcquire(4096);
    if (credit != null) {
      credit.release();
    }
  }
}
