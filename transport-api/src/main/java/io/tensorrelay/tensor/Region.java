package io.tensorrelay.tensor;

import java.lang.foreign.MemorySegment;
import org.jspecify.annotations.Nullable;

/// A run of addressable memory that tensors lie in. This is for back ends.
public class Region {
  private final Device device;
  private final long address;
  private final long byteSize;
  private final @Nullable MemorySegment segment;
  private final @Nullable DeviceAccess access;

  /// Host memory. `access` is the GPU whose streams may touch it, if there is one.
  public Region(MemorySegment segment, @Nullable DeviceAccess access) {
    this.device = Device.cpu();
    this.address = segment.address();
    this.byteSize = segment.byteSize();
    this.segment = segment;
    this.access = access;
  }

  /// Memory on a GPU.
  public Region(Device device, long address, long byteSize, DeviceAccess access) {
    this.device = device;
    this.address = address;
    this.byteSize = byteSize;
    this.segment = null;
    this.access = access;
  }

  /// The same memory as `other`.
  protected Region(Region other) {
    this.device = other.device;
    this.address = other.address;
    this.byteSize = other.byteSize;
    this.segment = other.segment;
    this.access = other.access;
  }

  public final Device device() {
    return device;
  }

  public final long address() {
    return address;
  }

  public final long byteSize() {
    return byteSize;
  }

  /// The whole region, if it is on the host.
  public final MemorySegment segment() {
    if (segment == null) {
      throw new IllegalStateException(
          "memory on " + device + " has no host segment: use copyTo, or its address()");
    }
    return segment;
  }

  final void write(long offset, MemorySegment source) {
    if (segment != null) {
      MemorySegment.copy(source, 0, segment, offset, source.byteSize());
    } else {
      access().write(address + offset, source);
    }
  }

  final void read(long offset, MemorySegment destination) {
    if (segment != null) {
      MemorySegment.copy(segment, offset, destination, 0, destination.byteSize());
    } else {
      access().read(address + offset, destination);
    }
  }

  final DeviceAccess access() {
    if (access == null) {
      throw new IllegalStateException(
          "this host memory belongs to no relay with a GPU, so it cannot wait for one");
    }
    return access;
  }

  final void checkUsable(boolean write) {
    if (segment != null && !segment.scope().isAlive()) {
      throw new IllegalStateException("the arena of this tensor's segment has been closed");
    }
    if (segment != null && write && segment.isReadOnly()) {
      throw new IllegalArgumentException("this tensor wraps a read-only segment");
    }
  }
}
