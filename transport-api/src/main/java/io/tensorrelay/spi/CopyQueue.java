package io.tensorrelay.spi;

import io.tensorrelay.tensor.Span;

/// Copies that run in order on a GPU. One thread at a time may use a queue.
public interface CopyQueue extends AutoCloseable {
  /// Queues a copy of at least one byte between any two addresses, of which one or both are on the
  /// device. It may block for the length of the copy only if a host side is not pinned.
  void copy(long destination, long source, long bytes);

  /// Queues a copy between spans of one size, which may be scattered. Each is on the device or
  /// pinned. Such copies are independent of each other, so a back end can run many in one kernel.
  default void copy(Span destination, Span source) {
    copyInPieces(destination, source);
  }

  /// Queues one plain copy for each piece that is contiguous on both sides.
  default void copyInPieces(Span destination, Span source) {
    destination.forEachPiece(
        source,
        (to, from, bytes) ->
            copy(destination.region().address() + to, source.region().address() + from, bytes));
  }

  /// Starts what was queued, and returns a ticket for it. Tickets rise from 1. If it throws, no
  /// copy of this queue is still running.
  long submit();

  /// The highest ticket whose copies have finished. Cheap enough to spin on. It throws, soon after,
  /// if the device has failed.
  long finished();

  /// Frees the queue, which must be idle. May block.
  @Override
  void close();
}
