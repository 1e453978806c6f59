package io.tensorrelay.internal;

import io.tensorrelay.tensor.Span;
import org.jspecify.annotations.Nullable;

/// A transfer's hold on some bytes, which keeps them alive past `close()`.
///
/// Leases queue like a readers-writer lock over bytes: one is granted when no older lease that
/// overlaps it conflicts with it.
public final class Lease implements AutoCloseable {
  private final Storage storage;
  private final Span span;

  // Guarded by the storage.
  final boolean write;
  boolean granted;
  boolean ended;
  @Nullable Lease older;
  @Nullable Lease newer;

  Lease(Storage storage, Span span, boolean write) {
    this.storage = storage;
    this.span = span;
    this.write = write;
  }

  public Span span() {
    return span;
  }

  /// Whether the holder may touch the bytes. Once true, it stays true.
  public boolean isGranted() {
    return granted || storage.isGranted(this);
  }

  /// Whether the two leases have a byte in common.
  public boolean overlaps(Lease other) {
    return storage == other.storage && span.overlaps(other.span);
  }

  /// Ends the lease. Safe to repeat.
  @Override
  public void close() {
    storage.end(this);
  }
}
