package io.tensorrelay.benchmarks.jmh;

import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.regex.Pattern;
import org.openjdk.jmh.annotations.Mode;
import org.openjdk.jmh.profile.GCProfiler;
import org.openjdk.jmh.runner.Runner;
import org.openjdk.jmh.runner.RunnerException;
import org.openjdk.jmh.runner.options.OptionsBuilder;
import org.openjdk.jmh.runner.options.TimeValue;

/// Runs the JMH benchmarks, for time and heap per call.
public final class Micro {
  private Micro() {}

  public static void run(Pattern only, int rounds, Duration warmup, Duration duration)
      throws RunnerException {
    var _ =
        new Runner(
                new OptionsBuilder()
                    .include(only.pattern())
                    .mode(Mode.AverageTime)
                    .timeUnit(TimeUnit.NANOSECONDS)
                    .forks(1)
                    .jvmArgsAppend("--sun-misc-unsafe-memory-access=allow")
                    .warmupIterations(1)
                    .warmupTime(TimeValue.milliseconds(warmup.toMillis()))
                    .measurementIterations(rounds)
                    .measurementTime(TimeValue.milliseconds(duration.toMillis()))
                    .addProfiler(GCProfiler.class)
                    .shouldFailOnError(true)
                    .build())
            .run();
  }
}
