package io.tensorrelay.reactive.engine;


/// What an engine has to work with on this host.
///
/// @param device where it allocates by default
/// @param hostMemory where host tensors come from
/// @param providers best first
public record Hardware(
    @Nullable Accelerator gpu, Device device, SharedMemory shared, Allocator hostMemory, List<ChannelProvider> providers) {}
