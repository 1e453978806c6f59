package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.util.List;
import java.util.Map;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/// Tells a retry from another message under the same key.
///
/// @param checksum of a sample of the bytes, or -1 if they are out of the CPU's reach
public record Fingerprint(List<TensorSpec> specs, int attributes, long checksum) {
  /// Bounds the time for which a keyed put holds the loop. A smaller message is read whole.
  private static final long SAMPLE_BYTES = 1 << 20;

  private static final int PIECE_BYTES = 4096;

  /// Of a message whose bytes are not at hand.
  public static Fingerprint of(TensorSpec[] specs, Map<String, String> attributes) {
    return new Fingerprint(List.of(specs), attributes.hashCode(), -1);
  }

  /// Of a source that is ready.
  public static Fingerprint of(LeasedTensors tensors) {
    return new Fingerprint(
        List.of(tensors.specs()), tensors.attributes().hashCode(), checksum(tensors));
  }

  /// This message in words that set it apart from `other`, or null if the two look the same.
  public @Nullable String differenceFrom(Fingerprint other) {
    String subject = LeasedTensors.describe(specs.toArray(TensorSpec[]::new));
    if (!specs.equals(other.specs)) {
      return subject
          + ", and not "
          + LeasedTensors.describe(other.specs.toArray(TensorSpec[]::new));
    }
    if (attributes != other.attributes) {
      return subject + " with other attributes";
    }
    return checksum != other.checksum && checksum >= 0 && other.checksum >= 0
        ? subject + " with other bytes"
        : null;
  }

  private static long checksum(LeasedTensors tensors) {
    CRC32C sum = new CRC32C();
    long stride = PIECE_BYTES * Math.max(1, Math.ceilDiv(tensors.bytes(), SAMPLE_BYTES));
    for (int part = 0; part < tensors.count(); part++) {
      Span span = tensors.span(part);
      if (span.isOnGpu() || !span.region().segment().scope().isAlive()) {
        return -1;
      }
      MemorySegment memory = span.region().segment();
      for (long at = 0; at < span.bytes(); at += stride) {
        Span piece = span.slice(at, Math.min(PIECE_BYTES, span.bytes() - at));
        piece.forEachPiece(
            piece, (from, _, bytes) -> sum.update(memory.asSlice(from, bytes).asByteBuffer()));
      }
    }
    return sum.getValue();
  }
}
