package io.tensorrelay.benchmarks.harness;

import com.sun.management.OperatingSystemMXBean;
import com.sun.management.ThreadMXBean;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// What this process has used so far, on all its threads.
public final class Costs {
  private static final ThreadMXBean THREADS = (ThreadMXBean) ManagementFactory.getThreadMXBean();
  private static final OperatingSystemMXBean SYSTEM =
      (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();

  private static final Duration SETTLE = Duration.ofMillis(25);

  private Costs() {}

  public static long heapBytes() {
    return THREADS.getTotalThreadAllocatedBytes();
  }

  static long compilingMillis() {
    return ManagementFactory.getCompilationMXBean().getTotalCompilationTime();
  }

  /// Waits a while for the JIT compiler to finish, which would disturb whoever is measured next.
  public static void settle() throws InterruptedException {
    for (int turn = 0; turn < 100; turn++) {
      long used = SYSTEM.getProcessCpuTime();
      Thread.sleep(SETTLE);
      if (SYSTEM.getProcessCpuTime() - used < SETTLE.toNanos() / 3) {
        return;
      }
    }
  }

  /// One side of a trial, which returns its report.
  public interface Part {
    String run() throws InterruptedException;
  }

  /// Runs `part`, and adds to its report the share of one core used in the plan's timed span.
  public static String withCpu(Plan plan, Metric metric, Part part) throws InterruptedException {
    Mono<Double> percent =
        Mono.fromCallable(() -> idlePercent(plan)).subscribeOn(Schedulers.boundedElastic());
    var measured = percent.toFuture();
    return part.run() + " " + metric + "=" + measured.join();
  }

  /// Sleeps through a plan's spans, and returns the share of one core used in the timed one.
  public static double idlePercent(Plan plan) throws InterruptedException {
    Thread.sleep(plan.warmup());
    long used = SYSTEM.getProcessCpuTime();
    long start = System.nanoTime();
    Thread.sleep(plan.duration());
    return 100.0 * (SYSTEM.getProcessCpuTime() - used) / (System.nanoTime() - start);
  }
}
