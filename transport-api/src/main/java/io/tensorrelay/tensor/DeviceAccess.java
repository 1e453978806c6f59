package io.tensorrelay.tensor;

import java.lang.foreign.MemorySegment;

/// What a [Tensor] needs from a GPU. Back ends implement it, for use from any thread.
public interface DeviceAccess {
  /// Copies a host segment, native or on the heap, to the device, and blocks until it is there.
  void write(long address, MemorySegment source);

  /// Fills a host segment, native or on the heap, from the device, and blocks until it is full.
  void read(long address, MemorySegment destination);

  /// Captures `order` as it stands now, without waiting for it.
  Fence fence(DeviceOrder order);
}
