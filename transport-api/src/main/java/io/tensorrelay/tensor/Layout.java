package io.tensorrelay.tensor;

import static java.util.Objects.requireNonNull;

import java.nio.IntBuffer;
import java.util.BitSet;
import org.jspecify.annotations.Nullable;

/// Where the bytes of a scattered tensor lie: in equal runs, each a multiple of a unit from the
/// start. Immutable. This is for back ends.
public final class Layout {
  private final long runBytes;
  private final long unitBytes;
  private final int runs;
  private final int @Nullable [] index;
  private final long extent;

  /// The multiples in `index`. Only a tensor's own layout has them, to compare leases by.
  private final @Nullable BitSet used;

  private Layout(
      long runBytes,
      long unitBytes,
      int runs,
      int @Nullable [] index,
      long highest,
      @Nullable BitSet used) {
    if (runBytes <= 0
        || unitBytes <= 0
        || runs <= 0
        || Math.max(runBytes, unitBytes) > Long.MAX_VALUE / 4 / Math.max(runs, highest + 1)) {
      throw new IllegalArgumentException("a layout's sizes are out of range");
    }
    this.runBytes = runBytes;
    this.unitBytes = unitBytes;
    this.runs = runs;
    this.index = index;
    this.extent = highest * unitBytes + runBytes;
    this.used = used;
  }

  /// Runs that follow each other at one distance.
  public static Layout regular(long runBytes, long unitBytes, int runs) {
    return new Layout(runBytes, unitBytes, runs, null, runs - 1, null);
  }

  /// Runs at these multiples of the unit, in this order. It takes over the array.
  public static Layout listed(long runBytes, long unitBytes, int[] index) {
    int lowest = 0;
    int highest = 0;
    for (int multiple : index) {
      lowest = Math.min(lowest, multiple);
      highest = Math.max(highest, multiple);
    }
    if (lowest < 0) {
      throw new IllegalArgumentException("a run lies before the start");
    }
    return new Layout(runBytes, unitBytes, index.length, index, highest, null);
  }

  static Layout listed(long runBytes, long unitBytes, int[] index, BitSet used) {
    return new Layout(runBytes, unitBytes, index.length, index, used.length() - 1, used);
  }

  public long runBytes() {
    return runBytes;
  }

  public long unitBytes() {
    return unitBytes;
  }

  public int runs() {
    return runs;
  }

  /// The distance from the start to the end of the furthest run.
  public long extent() {
    return extent;
  }

  public boolean isListed() {
    return index != null;
  }

  /// Writes the multiples of `count` runs of a listed layout, from run `first`, into `out`.
  public void copyIndex(int first, int count, IntBuffer out) {
    out.put(requireNonNull(index), first, count);
  }

  /// Where byte `position` of the tensor lies, from the start.
  long locate(long position) {
    int run = (int) (position / runBytes);
    return startOf(run) + position % runBytes;
  }

  /// Whether a run has a byte from `from` to `to`, counted from the start.
  boolean touches(long from, long to) {
    long first = Math.max(0, Math.floorDiv(from - runBytes, unitBytes) + 1);
    long last = Math.min(Math.floorDiv(to - 1, unitBytes), (extent - runBytes) / unitBytes);
    if (first > last) {
      return false;
    }
    return used == null || (used.nextSetBit((int) first) <= last);
  }

  /// Whether it has a byte in common with `other`, which starts `distance` bytes later.
  boolean touches(Layout other, long distance) {
    if (used != null
        && other.used != null
        && distance == 0
        && unitBytes == other.unitBytes
        && Math.max(runBytes, other.runBytes) <= unitBytes) {
      return used.intersects(other.used);
    }
    for (int run = 0; run < other.runs; run++) {
      long start = distance + other.startOf(run);
      if (touches(start, start + other.runBytes)) {
        return true;
      }
    }
    return false;
  }

  private long startOf(int run) {
    return (index == null ? run : index[run]) * unitBytes;
  }
}
