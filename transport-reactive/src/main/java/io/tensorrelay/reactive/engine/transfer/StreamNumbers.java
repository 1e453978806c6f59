package io.tensorrelay.reactive.engine.transfer;

/// The stream numbers with a fixed meaning.
public final class StreamNumbers {
  public static final long DEFAULT = 0;
  public static final long PREPARED = 1;
  public static final long FIRST_NAMED = 2;

  private StreamNumbers() {}
}
