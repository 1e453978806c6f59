package io.tensorrelay.spi;

import java.util.List;
import org.jspecify.annotations.Nullable;

/// One rank's end of a collective library. It pairs calls by their order, and checks nothing.
///
/// One platform thread at a time connects and posts. Another polls, and a third ends it.
public interface Communicator {
  /// Calls that start together.
  ///
  /// @param before copies that come first
  /// @param together calls that advance together, as one NCCL group
  /// @param after copies that come last
  /// @param streams at least one. It all runs behind the work on each, and before their later work
  record Launch(List<Call> before, List<Call> together, List<Call> after, List<Long> streams) {}

  /// Its own stream, which exists before it is connected.
  long stream();

  /// The library's own handle on it, or 0 while it is not connected.
  long handle();

  /// Joins the ranks that give the same id. Blocks until all have called it.
  void connect(byte[] id, int rank, int size);

  /// Takes part in a split of this one, and connects `child`, which is null on a rank that joins no
  /// group. Blocks until every rank has called it.
  void split(int color, int key, @Nullable Communicator child);

  /// This rank's number, once it is connected.
  int rank();

  int size();

  /// Starts a launch, and returns its ticket. Tickets rise from 1. It may block until the peers
  /// make their calls, or until [#abort()].
  long post(Launch launch);

  /// The highest ticket that has finished. Cheap enough to spin on. It means nothing after a
  /// failure.
  long finished();

  /// Throws if it has failed. Called now and then while a ticket is open. Never blocks.
  void checkHealth();

  /// Ends it when it is idle. May block.
  void close();

  /// Ends it, and returns once nothing that was posted can touch memory. It may never return.
  void abort();
}
