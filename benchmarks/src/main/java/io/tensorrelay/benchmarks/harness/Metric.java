package io.tensorrelay.benchmarks.harness;

import java.util.Locale;

/// What is reported of a trial. In lower case, these are the names in JSON.
public enum Metric {
  P50_US,
  P99_US,
  PER_SECOND,
  GB_PER_SECOND,
  SENDER_HEAP_BYTES,
  RECEIVER_HEAP_BYTES,
  SENDER_CPU_PERCENT,
  RECEIVER_CPU_PERCENT;

  @Override
  public String toString() {
    return name().toLowerCase(Locale.ROOT);
  }
}
