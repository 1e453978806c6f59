package io.tensorrelay.reactive.engine.wire;

import java.nio.ByteBuffer;

/// Takes the raw bytes that follow a frame.
public interface PayloadSink {
  /// Consumes what it can of `bytes`, perhaps nothing, and returns whether it has had them all.
  boolean accept(ByteBuffer bytes);
}
