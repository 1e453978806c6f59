package io.tensorrelay.reactive.route;

import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.memory.Memories;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;

/// What a route needs from its link.
///
/// @param index how frames name the route: 0 for that of host memory, 1 for another for the GPU's
public record RouteContext(
    Loop loop, Workers workers, Memories memories, FrameWriter out, int index) {
  /// Starts one of the route's own frames.
  FrameWriter begin(FrameType type) {
    return out.begin(type).u8(index);
  }
}
