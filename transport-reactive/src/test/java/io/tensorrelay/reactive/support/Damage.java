package io.tensorrelay.reactive.support;

import java.util.Arrays;
import java.util.SplittableRandom;

/// Seeded ways to spoil bytes.
public final class Damage {
  private static final long[] EDGES = {
    0,
    1,
    -1,
    255,
    1 << 15,
    1 << 20,
    Integer.MAX_VALUE,
    Integer.MIN_VALUE,
    1L << 48,
    Long.MAX_VALUE,
    Long.MIN_VALUE
  };

  private Damage() {}

  /// A copy with one change, which is within the first `reach` bytes unless it is to the length.
  public static byte[] of(byte[] original, int reach, SplittableRandom random) {
    byte[] bytes = original.clone();
    int at = random.nextInt(Math.min(reach, bytes.length));
    switch (random.nextInt(6)) {
      case 0 -> bytes[at] ^= (byte) (1 << random.nextInt(8));
      case 1 -> bytes[at] += (byte) (random.nextBoolean() ? 1 : -1);
      case 2 -> bytes[at] = (byte) random.nextInt(40);
      case 3 -> {
        long edge = EDGES[random.nextInt(EDGES.length)];
        int end = Math.min(bytes.length, at + (random.nextBoolean() ? Integer.BYTES : Long.BYTES));
        for (; at < end; at++, edge >>= Byte.SIZE) {
          bytes[at] = (byte) edge;
        }
      }
      case 4 -> bytes = Arrays.copyOf(bytes, random.nextInt(1, bytes.length + 8));
      default -> {
        byte first = bytes[0];
        random.nextBytes(bytes);
        bytes[0] = first;
      }
    }
    return bytes;
  }
}
