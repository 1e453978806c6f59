package io.tensorrelay.reactive.engine.wire;

/// A lifeline beside a ring, which can wake the peer's parked loop.
public interface Doorbell extends Lifeline {
  void ring();
}
