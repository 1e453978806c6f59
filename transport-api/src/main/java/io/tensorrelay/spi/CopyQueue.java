package io.tensorrelay.spi;

/// Copies that run in order on a GPU. One thread at a time may use a queue.
public interface CopyQueue extends AutoCloseable {
  /// Queues a copy of at least one byte between any two addresses, of which one or both are on the
  /// device. It may block for the length of the copy only if a host side is not pinned.
  void copy(long destination, long source, long bytes);

  /// Starts what was queued, and returns a ticket for it. Tickets rise from 1.
  long submit();

  /// The highest ticket whose copies have finished. Cheap enough to spin on. It throws, soon after,
  /// if the device has failed.
  long finished();

  /// Frees the queue, which must be idle. May block.
  @Override
  void close();
}
