package io.tensorrelay.nccl.comm;

import io.tensorrelay.nccl.cuda.CopyBatch;

/// Turns the small operations of one direction of a group into one, through a buffer on the GPU.
///
/// NCCL runs the operations of a pair one after another, at microseconds each. Both sides have the
/// same sizes in the same order, so they pack alike without a word between them.
final class Packer {
  static final long BUFFER_BYTES = 1 << 20;

  private static final long SMALL_BYTES = 64 << 10;
  private static final long ALIGNMENT = 16;

  /// Fewer do not pay for the two copies.
  private static final int FEWEST = 3;

  /// Takes the copies into the buffer, or out of it.
  interface Copies {
    void add(long to, long from, long bytes);
  }

  private Packer() {}

  /// Adds to `posted` what to post for the sends of `group`, or for its receives.
  ///
  /// @return how many bytes of the buffer are posted if there are gaps among them, or else 0
  static long pack(Group group, boolean sends, long buffer, Copies copies, Group posted) {
    boolean worthwhile = countSmall(group, sends) >= FEWEST;
    long filled = 0;
    boolean gaps = false;
    int count = 0;
    for (int i = 0; i < group.size(); i++) {
      if (group.isSend(i) != sends) {
        continue;
      }
      long address = group.address(i);
      long bytes = group.bytes(i);
      long offset = Math.ceilDiv(filled, ALIGNMENT) * ALIGNMENT;
      if (worthwhile
          && bytes <= SMALL_BYTES
          && offset + bytes <= BUFFER_BYTES
          && count < CopyBatch.CAPACITY) {
        copies.add(sends ? buffer + offset : address, sends ? address : buffer + offset, bytes);
        gaps |= offset != filled;
        filled = offset + bytes;
        count++;
      } else {
        posted.add(sends, address, bytes);
      }
    }
    if (filled > 0) {
      posted.add(sends, buffer, filled);
    }
    return gaps ? filled : 0;
  }

  private static int countSmall(Group group, boolean sends) {
    int count = 0;
    for (int i = 0; i < group.size(); i++) {
      count += group.isSend(i) == sends && group.bytes(i) <= SMALL_BYTES ? 1 : 0;
    }
    return count;
  }
}
