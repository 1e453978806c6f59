package io.tensorrelay.spi;

/// A library of collectives, such as NCCL, on one GPU. Thread-safe.
public interface CollectiveLibrary {
  /// What must be equal on all ranks, such as the library's version, in words.
  String version();

  /// An id for one [Communicator#connect] of each rank. May block.
  byte[] newId();

  /// A communicator that is not connected yet. May block.
  Communicator newCommunicator();
}
