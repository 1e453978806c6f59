package io.tensorrelay.reactive.engine;

import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.memory.Allocator;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.Device;
import java.util.List;
import org.jspecify.annotations.Nullable;

/// What an engine has to work with on this host.
///
/// @param device where it allocates by default
/// @param hostMemory where host tensors come from
/// @param providers best first
public record Hardware(
    @Nullable Accelerator gpu,
    Device device,
    SharedMemory shared,
    Allocator hostMemory,
    List<ChannelProvider> providers) {}
