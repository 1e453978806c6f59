package io.tensorrelay.benchmarks.suite;

import io.tensorrelay.IdleStrategy;
import java.time.Duration;

/// What the command line says of a whole run.
///
/// @param warmup the untimed span of a trial
/// @param duration the timed span
public record Settings(
    int rounds,
    Duration warmup,
    Duration duration,
    IdleStrategy idle,
    String python,
    String ncclLibrary,
    long seed) {}
