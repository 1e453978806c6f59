package io.tensorrelay.reactive.engine.memory;

import io.tensorrelay.tensor.Region;

/// Memory that was allocated or mapped, and how to give it back. `free` may block.
///
/// @param handle what a peer on this host needs to map host memory, or empty if it cannot
public record Allocation(Region region, String handle, Runnable free) {}
