package io.tensorrelay.reactive.engine.wire;

/// Why puts were taken back: the peer hears `reason`, and their subscribers `cause`.
public record Revocation(Reason reason, Cause cause) {}
