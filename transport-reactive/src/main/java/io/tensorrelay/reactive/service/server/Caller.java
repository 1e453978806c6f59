package io.tensorrelay.reactive.service.server;

import io.tensorrelay.reactive.engine.Allocations;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.tensor.Device;

/// A client, as its calls know it.
///
/// @param memories the pools that it is shown, and no other client is
/// @param device where its calls allocate by default
record Caller(String id, Memories memories, Allocations allocations, Device device) {}
