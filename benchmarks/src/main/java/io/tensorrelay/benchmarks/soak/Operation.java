package io.tensorrelay.benchmarks.soak;

import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.time.Duration;
import java.util.SplittableRandom;
import java.util.concurrent.locks.LockSupport;

/// One transfer. All of it follows from the seed, its id and its [Drill].
record Operation(int id, int bytes, Way way, Fate fate, long firstWord) {
  /// The most that the tensors of one round can take.
  static final int ROUND_BYTES = 21 << 20;

  private static final long STEP = 0x9E3779B97F4A7C15L;

  /// How a tensor travels.
  enum Way {
    /// On the default stream, fetched with `get`.
    DEFAULT,
    /// On a named stream, fetched with `get`.
    FETCHED,
    /// On a named stream, through `receive`.
    LANDED,
    /// On a named stream, through `borrow`.
    BORROWED,
    /// On a named stream, through `nextTensor` with short timeouts.
    POLLED,
    /// By `prepare`, with the offer's JSON carried on a named stream.
    PREPARED
  }

  /// What is tried on it. A transfer may be quicker, and arrive all the same.
  enum Fate {
    KEEP,
    CANCEL,
    EXPIRE,
    /// The receiver cancels its `get`.
    DROP,
    /// The receiver never closes it.
    LOSE
  }

  static Operation of(Plan plan, int id) {
    SplittableRandom random =
        new SplittableRandom(new SplittableRandom(plan.seed()).nextLong() + id);
    // On a GPU, each tensor from `receive` takes a blocking copy to check.
    int landed = plan.device().isGpu() ? 4 : 40;
    int pick = random.nextInt(100);
    Way way =
        pick < landed
            ? Way.LANDED
            : pick < landed + 10 ? Way.PREPARED : pick % 2 == 0 ? Way.DEFAULT : Way.FETCHED;
    int luck = random.nextInt(100);
    Fate fate =
        luck < 22
            ? Fate.CANCEL
            : luck < 27 ? Fate.EXPIRE : luck < 30 && way != Way.LANDED ? Fate.DROP : Fate.KEEP;
    return new Operation(id, size(id, random), way, fate, random.nextLong());
  }

  /// What a tensor's name says that it is, as far as a receiver needs to know.
  static Operation ofLabel(String label) {
    String[] fields = label.split(":", -1);
    if (fields.length != 4) {
      throw new IllegalArgumentException("'" + label + "' names no operation");
    }
    return new Operation(
        Integer.parseInt(fields[0]),
        Integer.parseInt(fields[1]),
        Way.DEFAULT,
        Fate.valueOf(fields[2]),
        Long.parseUnsignedLong(fields[3], 16));
  }

  /// The name of its tensor.
  String label() {
    return id + ":" + bytes + ":" + fate + ":" + Long.toHexString(firstWord);
  }

  Operation with(int otherBytes, Fate otherFate) {
    return new Operation(id, otherBytes, way, otherFate, firstWord);
  }

  /// The id picks the class of size, which bounds the sum over a round.
  private static int size(int id, SplittableRandom random) {
    if (id % 256 == 7) {
      int chunk = random.nextInt(4) == 0 ? 4 << 20 : 1 << 20;
      return chunk + (random.nextBoolean() ? random.nextInt(-1, 2) : random.nextInt(1 << 20));
    }
    return id % 8 == 3 ? (int) spread(random, 4096, 128 << 10) : (int) spread(random, 1, 4096) - 1;
  }

  /// A number in a range, with every order of magnitude equally likely.
  static long spread(SplittableRandom random, long from, long to) {
    return (long) (from * Math.pow((double) to / from, random.nextDouble()));
  }

  /// Waits half the time, so that a cancel meets transfers at every stage.
  static void dawdle(SplittableRandom random) {
    if (random.nextBoolean()) {
      LockSupport.parkNanos(spread(random, 1_000, 2_000_000));
    }
  }

  /// A timeout that a transfer may or may not meet.
  static Duration tightTimeout(SplittableRandom random) {
    return Duration.ofNanos(spread(random, 20_000, 5_000_000));
  }

  /// The room that it takes in an arena.
  int paddedBytes() {
    return (bytes + Long.BYTES - 1) & -Long.BYTES;
  }

  /// Writes its contents, and the padding behind them.
  void fill(MemorySegment memory, long offset) {
    long word = firstWord;
    for (long at = 0; at < bytes; at += Long.BYTES, word += STEP) {
      memory.set(ValueLayout.JAVA_LONG, offset + at, word);
    }
  }
}
