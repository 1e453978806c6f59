package io.tensorrelay.benchmarks.harness;

/// What a soak has found.
public interface SoakResult {
  boolean isClean();

  String toJson();

  String toText();
}
