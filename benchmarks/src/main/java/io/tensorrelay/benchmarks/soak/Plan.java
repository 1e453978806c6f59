package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.stream.Stream;

/// What one run does.
///
/// @param ncclLibrary empty for the default
/// @param patience how long an operation may go without a signal before it counts as hung
/// @param hasPython whether a Python rank takes part
record Plan(
    String transport,
    Device device,
    int operations,
    int kills,
    long seed,
    String ncclLibrary,
    Duration patience,
    boolean hasPython) {
  static final int JAVA_RANKS = 3;

  /// The rank of the Python peer.
  static final int PYTHON = JAVA_RANKS;

  /// The rank that is never killed, and whose growth is measured.
  static final int SURVIVOR = 0;

  static Plan fromArguments(List<String> arguments) {
    Iterator<String> each = arguments.iterator();
    return new Plan(
        each.next(),
        Device.parse(each.next()),
        Integer.parseInt(each.next()),
        Integer.parseInt(each.next()),
        Long.parseLong(each.next()),
        each.next(),
        Duration.parse(each.next()),
        Boolean.parseBoolean(each.next()));
  }

  List<String> toArguments() {
    return Stream.<Object>of(
            transport, device, operations, kills, seed, ncclLibrary, patience, hasPython)
        .map(Object::toString)
        .toList();
  }

  /// Small enough that the rounds which a kill spoils are a small share of all.
  int roundSize() {
    return Math.clamp(operations / (kills + 1) / 16, Round.WAVE, Round.MAX_OPERATIONS);
  }

  int ranks() {
    return JAVA_RANKS + (hasPython ? 1 : 0);
  }

  /// The steps of one group. On a GPU that the ranks share, each takes several time slices.
  int groupSize() {
    return Math.clamp(operations / (kills + 2) / 100, 20, device.isGpu() ? 60 : 500);
  }

  /// The library's deadline. It is longer than the patience, so that it hides no hang.
  Duration timeout() {
    return patience.multipliedBy(10);
  }
}
