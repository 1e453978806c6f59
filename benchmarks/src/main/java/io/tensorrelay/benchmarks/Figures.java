package io.tensorrelay.benchmarks;

import java.util.Arrays;

/// What a run measured.
///
/// @param nanos the time that `count` transfers took
record Figures(long bytes, long count, long nanos, long p50Nanos, long p99Nanos) {
  /// Reads the four numbers that a sender or a floor prints.
  static Figures parse(long bytes, String line) {
    long[] numbers = Arrays.stream(line.strip().split(" ", 4)).mapToLong(Long::parseLong).toArray();
    return new Figures(bytes, numbers[0], numbers[1], numbers[2], numbers[3]);
  }

  String toLine() {
    return count + " " + nanos + " " + p50Nanos + " " + p99Nanos;
  }

  double perSecond() {
    return count * 1e9 / nanos;
  }

  double gbPerSecond() {
    return perSecond() * bytes / 1e9;
  }
}
