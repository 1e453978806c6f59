package io.tensorrelay.reactive.transfer;

import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.route.Routes;
import io.tensorrelay.reactive.shm.Lane;
import io.tensorrelay.reactive.wire.FrameType;
import io.tensorrelay.reactive.wire.FrameWriter;
import org.jspecify.annotations.Nullable;

/// One link, as its sender, its receiver and its streams see it.
///
/// @param outLane where this side revokes its offers; null if the two share no memory
/// @param inLane where the peer revokes its own
public record Wiring(
    Host host,
    Peer peer,
    FrameWriter out,
    Routes routes,
    @Nullable Lane outLane,
    @Nullable Lane inLane) {
  public Loop loop() {
    return host.loop();
  }

  /// Starts a frame about a transfer or a stream.
  public FrameWriter begin(FrameType type, long id) {
    return out.begin(type).i64(id);
  }
}
