package io.tensorrelay.nccl.comm;

import java.util.Arrays;

/// The operations of one NCCL group, in arrays that are reused.
final class Group {
  private static final int INITIAL_CAPACITY = 16;

  private boolean[] sends = new boolean[INITIAL_CAPACITY];
  private long[] addresses = new long[INITIAL_CAPACITY];
  private long[] sizes = new long[INITIAL_CAPACITY];
  private int size;

  void add(boolean send, long address, long bytes) {
    if (size == sends.length) {
      sends = Arrays.copyOf(sends, 2 * size);
      addresses = Arrays.copyOf(addresses, 2 * size);
      sizes = Arrays.copyOf(sizes, 2 * size);
    }
    sends[size] = send;
    addresses[size] = address;
    sizes[size++] = bytes;
  }

  /// Refuses what NCCL would take and then hang or fault on.
  void check() {
    for (int i = 0; i < size; i++) {
      if (addresses[i] == 0 || sizes[i] <= 0) {
        throw new IllegalArgumentException(
            "cannot post " + sizes[i] + " bytes at 0x" + Long.toHexString(addresses[i]));
      }
    }
  }

  int size() {
    return size;
  }

  boolean isSend(int index) {
    return sends[index];
  }

  long address(int index) {
    return addresses[index];
  }

  long bytes(int index) {
    return sizes[index];
  }

  void clear() {
    size = 0;
  }
}
