package io.tensorrelay.spi;

import java.time.Duration;

/// A library of collectives, such as NCCL, on one GPU. Thread-safe.
public interface CollectiveLibrary {
  /// What must be equal on all ranks, such as the library's version, in words.
  String version();

  /// Names the GPU on one line, alike in every process that uses it and unlike any other GPU.
  String deviceId();

  /// How long a rank holds back a receive from a sender on the same GPU. Where processes take turns
  /// on a GPU, a kernel that starts first spends a whole turn waiting for the sender's.
  default Duration headStart() {
    return Duration.ZERO;
  }

  /// An id for one [Communicator#connect] of each rank. May block.
  byte[] newId();

  /// A communicator that is not connected yet. May block.
  Communicator newCommunicator();

  /// Refuses a reduction over `ranks` that the library would fail on, or get wrong.
  ///
  /// @throws IllegalArgumentException with the reason
  default void checkReduction(Call.Reduction how, int ranks) {}
}
