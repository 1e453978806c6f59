package io.tensorrelay.kit;

/// The tests of one topic.
abstract class Suite {
  /// Small enough to ride in a control frame.
  static final int SMALL = 1000;

  /// Large enough to be split, and to outgrow every transport's own buffers.
  static final int LARGE = (24 << 20) + 3;

  final World world;

  Suite(World world) {
    this.world = world;
  }
}
