package io.tensorrelay.reactive.engine.wire;

/// Whether a server takes calls, in the order of the wire codes.
public enum ServerState {
  NOT_READY,
  SERVING,
  DRAINING
}
