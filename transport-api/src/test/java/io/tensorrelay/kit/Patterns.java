package io.tensorrelay.kit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.nio.ByteBuffer;
import java.util.List;
import java.util.SplittableRandom;

/// Contents that depend on a seed and on each byte's position, and are quick to make at any size.
final class Patterns {
  /// Odd, so that it lines up with no transport's chunks.
  private static final int BLOCK_BYTES = (1 << 20) + 13;

  private Patterns() {}

  static Tensor fill(Tensor tensor, long seed) {
    forEachBlock(tensor, seed, (view, expected, _) -> view.copyFrom(expected));
    return tensor;
  }

  static void assertHolds(Tensor tensor, long seed) {
    MemorySegment buffer =
        MemorySegment.ofArray(new byte[(int) Math.min(BLOCK_BYTES, tensor.byteSize())]);
    forEachBlock(
        tensor,
        seed,
        (view, expected, offset) -> {
          MemorySegment actual = buffer.asSlice(0, expected.byteSize());
          view.copyTo(actual);
          long wrong = actual.mismatch(expected);
          if (wrong >= 0) {
            throw new AssertionError(
                tensor + " differs from pattern " + seed + " at byte " + (offset + wrong));
          }
        });
  }

  /// Checks a received tensor's size and contents, and closes it.
  static void consume(Tensor tensor, long bytes, long seed) {
    try (tensor) {
      assertThat(tensor.byteSize()).as("the size of %s", tensor).isEqualTo(bytes);
      assertHolds(tensor, seed);
    }
  }

  /// Consumes what [Rank#tensors] made, in order.
  static void consumeAll(List<Tensor> tensors, long bytes) {
    for (int seed = 0; seed < tensors.size(); seed++) {
      consume(tensors.get(seed), bytes, seed);
    }
  }

  private interface BlockAction {
    void accept(Tensor view, MemorySegment expected, long offset);
  }

  private static void forEachBlock(Tensor tensor, long seed, BlockAction action) {
    byte[] block = new byte[(int) Math.min(BLOCK_BYTES, tensor.byteSize())];
    new SplittableRandom(seed).nextBytes(block);
    for (long offset = 0; offset < tensor.byteSize(); offset += BLOCK_BYTES) {
      long length = Math.min(BLOCK_BYTES, tensor.byteSize() - offset);
      if (offset > 0) {
        ByteBuffer.wrap(block).putLong(offset ^ seed);
      }
      try (Tensor view = tensor.view(DType.UINT8, Shape.of(length), offset)) {
        action.accept(view, MemorySegment.ofArray(block).asSlice(0, length), offset);
      }
    }
  }
}
