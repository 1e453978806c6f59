package io.tensorrelay.benchmarks.harness;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_LONG_UNALIGNED;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.util.Arrays;
import java.util.function.LongUnaryOperator;

/// The data of a run. No byte of it is zero, and all of it follows from a key.
///
/// A pattern differs from word to word, so it shows a misplaced byte. A stamp is one word repeated,
/// which is as cheap to write as memory allows.
public final class Payload {
  /// How many filled buffers the sources on a GPU rotate among.
  public static final int GPU_SOURCES = 4;

  /// The size of the puts that are timed beside a stream.
  public static final long SMALL_BYTES = 128;

  private static final long GOLDEN = 0x9E3779B97F4A7C15L;
  private static final long NO_ZERO_BYTE = 0x0101010101010101L;
  private static final long CHUNK_BYTES = 4 << 20;
  private static final ThreadLocal<long[]> STAMP_BLOCK =
      ThreadLocal.withInitial(() -> new long[512]);

  private Payload() {}

  /// The key of a stream's transfer with this number, in the timed phase.
  public static long key(Plan plan, int stream, long transfer, boolean rotating) {
    return plan.seed()
        + (rotating ? (stream + transfer) % GPU_SOURCES : ((long) stream << 40) + transfer);
  }

  /// The word that a stamp repeats.
  public static long word(long key) {
    return (key + 1) * GOLDEN | NO_ZERO_BYTE;
  }

  private static long patternWord(long key, long index) {
    long mixed = (key * GOLDEN + index) * 0xBF58476D1CE4E5B9L;
    return (mixed ^ (mixed >>> 29)) | NO_ZERO_BYTE;
  }

  private static byte byteOf(long word, long at) {
    return (byte) (word >>> (at % Long.BYTES * Byte.SIZE));
  }

  public static void stamp(MemorySegment memory, long key) {
    long word = word(key);
    long words = memory.byteSize() / Long.BYTES;
    // In bulk: a loop of single stores runs at 1 GB/s whenever the JIT stops short of inlining
    // them.
    long[] block = STAMP_BLOCK.get();
    Arrays.fill(block, 0, (int) Math.min(block.length, words), word);
    for (long i = 0; i < words; i += block.length) {
      int count = (int) Math.min(block.length, words - i);
      MemorySegment.copy(block, 0, memory, JAVA_LONG_UNALIGNED, i * Long.BYTES, count);
    }
    for (long at = words * Long.BYTES; at < memory.byteSize(); at++) {
      memory.set(JAVA_BYTE, at, byteOf(word, at));
    }
  }

  /// Checks the first, middle and last words, and the last byte.
  public static void checkStamp(MemorySegment memory, long key) {
    long word = word(key);
    long words = memory.byteSize() / Long.BYTES;
    long last = memory.byteSize() - 1;
    if (memory.get(JAVA_BYTE, last) != byteOf(word, last)
        || (words > 0
            && (memory.getAtIndex(JAVA_LONG_UNALIGNED, 0) != word
                || memory.getAtIndex(JAVA_LONG_UNALIGNED, words / 2) != word
                || memory.getAtIndex(JAVA_LONG_UNALIGNED, words - 1) != word))) {
      throw new IllegalStateException("wrong data: a tensor does not bear its stamp");
    }
  }

  /// Compares every byte of a tensor on any device with a stamp. It blocks.
  public static void checkWholeStamp(Tensor tensor, long key) {
    forEachChunk(tensor, 0, _ -> word(key), Payload::compare);
  }

  /// Fills a tensor on any device with a pattern, and returns it. It blocks.
  public static Tensor fill(Tensor tensor, long key) {
    forEachChunk(tensor, 0, i -> patternWord(key, i), (part, pattern, _) -> part.copyFrom(pattern));
    return tensor;
  }

  /// Compares every byte of a tensor on any device with a pattern. It blocks.
  public static void check(Tensor tensor, long key) {
    check(tensor, key, 0);
  }

  /// As `check`, with the pattern from byte `from` on.
  public static void check(Tensor tensor, long key, long from) {
    forEachChunk(tensor, from, i -> patternWord(key, i), Payload::compare);
  }

  private static void compare(Tensor part, MemorySegment expected, long offset) {
    long at = MemorySegment.ofArray(part.toByteArray()).mismatch(expected);
    if (at >= 0) {
      throw new IllegalStateException("wrong data at byte " + (offset + at) + " of a tensor");
    }
  }

  private interface ChunkVisitor {
    void visit(Tensor part, MemorySegment pattern, long offset);
  }

  private static void forEachChunk(
      Tensor tensor, long from, LongUnaryOperator wordAt, ChunkVisitor visitor) {
    long size = tensor.byteSize();
    long[] words = new long[(int) (Math.min(size, CHUNK_BYTES) / Long.BYTES) + 2];
    for (long offset = 0; offset < size; offset += CHUNK_BYTES) {
      long length = Math.min(CHUNK_BYTES, size - offset);
      long first = (from + offset) / Long.BYTES;
      for (int i = 0; i < words.length; i++) {
        words[i] = wordAt.applyAsLong(first + i);
      }
      try (Tensor part = tensor.view(DType.UINT8, Shape.of(length), offset)) {
        visitor.visit(
            part, MemorySegment.ofArray(words).asSlice(from % Long.BYTES, length), offset);
      }
    }
  }
}
