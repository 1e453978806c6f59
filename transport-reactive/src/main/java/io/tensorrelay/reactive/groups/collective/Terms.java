package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.tensor.DeviceOrder;
import org.jspecify.annotations.Nullable;

/// How one operation is to run.
///
/// @param stream null for the communicator's own
/// @param order GPU work that must finish first
/// @param earlyReply whether it completes as soon as it is on its stream
public record Terms(
    long timeoutNs, @Nullable Long stream, @Nullable DeviceOrder order, boolean earlyReply) {}
