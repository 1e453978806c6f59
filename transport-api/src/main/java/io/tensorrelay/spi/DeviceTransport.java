package io.tensorrelay.spi;

/// A way to move device memory between processes, of one of two kinds.
public sealed interface DeviceTransport permits MappingTransport, PairedTransport {}
