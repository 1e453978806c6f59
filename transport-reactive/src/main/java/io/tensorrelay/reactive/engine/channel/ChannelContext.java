package io.tensorrelay.reactive.engine.channel;

import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.wire.FrameType;
import io.tensorrelay.reactive.engine.wire.FrameWriter;

/// What a channel works with.
///
/// @param index how frames name the channel among those of its link
public record ChannelContext(
    Loop loop, Workers workers, Memories memories, FrameWriter out, int index) {
  /// Starts one of the channel's own frames.
  public FrameWriter begin(FrameType type) {
    return out.begin(type).u8(index);
  }
}
