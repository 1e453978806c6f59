package io.tensorrelay.internal;

import io.tensorrelay.tensor.Span;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// A hold on some bytes, which keeps them alive past `close()`. Whatever touches a tensor's bytes
/// takes one.
///
/// Leases queue like a readers-writer lock over bytes: one is granted when no older lease that
/// overlaps it conflicts with it.
public final class Lease implements AutoCloseable {
  private final Storage storage;
  private final Span span;

  // Guarded by the storage.
  final boolean write;
  boolean granted;
  boolean abandoned;
  boolean ended;
  @Nullable Throwable failure;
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

  /// Completes when the lease is granted, on the thread that made way for it.
  public Mono<Void> whenGranted() {
    return storage.whenGranted(this);
  }

  /// Says that what this reader reads from now on reaches nobody. It still keeps the memory alive,
  /// but no longer holds up a writer. Callable from any thread, and safe to repeat.
  public void abandon() {
    storage.abandon(this);
  }

  /// Says that this lease may never end, which fails whoever waits for it.
  void fail(Throwable cause) {
    storage.fail(this, cause);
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
