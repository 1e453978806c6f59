package io.tensorrelay;

/// Says that a whole tensor or message is in the receiver's memory.
///
/// @param peer the rank on the other side
/// @param bytes the size of all its tensors
/// @param transport how it went, and why; for a message, how its largest tensor went
/// @param duplicate whether an earlier put with the same key had arrived, so that nothing moved
public record Completion(int peer, long bytes, Transport transport, boolean duplicate) {}
