package io.tensorrelay.reactive.engine.receive;

import io.tensorrelay.tensor.TensorSpec;

/// Checks that a message's chunks, in any order, name each of its bytes once. A gap would be
/// delivered with whatever the memory held before.
///
/// It keeps no list: a chunk adds a hash of its end and takes off that of its start, so chunks that
/// meet cancel out, and only the ends of each tensor are left.
final class Coverage {
  private long open;

  Coverage(TensorSpec[] specs) {
    for (int part = 0; part < specs.length; part++) {
      open += weight(part, 0, specs[part].byteSize());
    }
  }

  void add(int part, long offset, long bytes) {
    open -= weight(part, offset, bytes);
  }

  boolean isExact() {
    return open == 0;
  }

  private static long weight(int part, long offset, long bytes) {
    return hash(part, offset + bytes) - hash(part, offset);
  }

  /// An offset has 48 bits and a part 12. Two rounds, since a linear hash would count only bytes.
  private static long hash(int part, long offset) {
    long bits = (offset << 12 | part) * 0x9E3779B97F4A7C15L;
    bits = (bits ^ bits >>> 32) * 0x9E3779B97F4A7C15L;
    return bits ^ bits >>> 29;
  }
}
