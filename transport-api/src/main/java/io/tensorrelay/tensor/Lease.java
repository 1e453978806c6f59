package io.tensorrelay.tensor;

import org.jspecify.annotations.Nullable;

/// A transfer's hold on some bytes, which keeps them alive past `close()`. This is for engines.
///
/// Leases queue like a readers-writer lock over byte ranges: one is granted when no older lease
/// that overlaps it conflicts with it.
public final class Lease implements AutoCloseable {
  private final Storage storage;
  private final long offset;
  private final long byteSize;

  // Guarded by the storage.
  final boolean write;
  boolean granted;
  boolean ended;
  @Nullable Lease older;
  @Nullable Lease newer;

  Lease(Storage storage, long offset, long byteSize, boolean write) {
    this.storage = storage;
    this.offset = offset;
    this.byteSize = byteSize;
    this.write = write;
  }

  public Region region() {
    return storage.region;
  }

  /// Where the bytes start within the region.
  public long offset() {
    return offset;
  }

  public long byteSize() {
    return byteSize;
  }

  /// Whether the holder may touch the bytes. Once true, it stays true.
  public boolean isGranted() {
    return granted || storage.isGranted(this);
  }

  /// Whether the two leases have a byte in common.
  public boolean overlaps(Lease other) {
    return storage == other.storage && overlaps(other.offset, other.byteSize);
  }

  boolean overlaps(long start, long bytes) {
    return Math.max(start, offset) < Math.min(start + bytes, offset + byteSize);
  }

  /// Another read lease on these bytes, or null if this one has ended.
  public @Nullable Lease share() {
    return storage.share(this);
  }

  /// Ends the lease. Safe to repeat.
  @Override
  public void close() {
    storage.end(this);
  }
}
