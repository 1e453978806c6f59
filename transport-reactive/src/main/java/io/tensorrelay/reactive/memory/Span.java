package io.tensorrelay.reactive.memory;

import io.tensorrelay.tensor.Lease;
import io.tensorrelay.tensor.Region;
import java.lang.foreign.MemorySegment;

/// Some bytes of a region.
public record Span(Region region, long offset, long bytes) {
  public static Span of(Lease lease) {
    return new Span(lease.region(), lease.offset(), lease.byteSize());
  }

  public Span slice(long from, long length) {
    return new Span(region, offset + from, length);
  }

  public long address() {
    return region.address() + offset;
  }

  public MemorySegment segment() {
    return region.segment().asSlice(offset, bytes);
  }

  public boolean isOnGpu() {
    return region.device().isGpu();
  }
}
