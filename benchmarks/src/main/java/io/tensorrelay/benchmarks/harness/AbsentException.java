package io.tensorrelay.benchmarks.harness;

/// Says that a contender cannot run here, since something that it needs is not installed.
public final class AbsentException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  public AbsentException(String message) {
    super(message);
  }
}
