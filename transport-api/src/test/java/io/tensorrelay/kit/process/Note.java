package io.tensorrelay.kit.process;

import java.io.Serializable;
import java.time.Duration;

/// What passes between a [Cluster] and its processes.
sealed interface Note extends Serializable {
  record Play(Role role, int index, int size, Duration patience) implements Note {}

  /// A value that the cluster passes on to every member.
  record Tell(String topic, String value) implements Note {}

  /// Asks the cluster to signal a member, and to tell `receipt` once that has taken effect.
  record Signal(int target, Kind kind, String receipt) implements Note {
    enum Kind {
      KILL,
      EXIT,
      STOP,
      CONT
    }
  }

  /// Asks a process to end its role with a failure that shows what its threads are doing.
  record Dump() implements Note {}

  /// Asks a process to return from its main method, whatever its role is doing.
  record Exit() implements Note {}

  /// The end of a role. `failure` is empty if it passed.
  record Done(String failure) implements Note {}
}
