package io.tensorrelay.spi;

/// A transport in which the receiver maps the sender's memory and copies out of it.
public non-sealed interface MappingTransport extends DeviceTransport {
  /// A handle, of at most 1 KiB, on a whole allocation from [Accelerator#allocate]. Does not block.
  byte[] export(long address, long bytes);

  /// Maps a peer's allocation, which may be one of this same process. May block.
  ///
  /// The handle is untrusted: this throws unless the mapping covers `bytes`.
  Mapping open(byte[] handle, long bytes);

  /// A peer's allocation in this process's address space.
  interface Mapping extends AutoCloseable {
    long address();

    /// Unmaps it. Blocks as [Accelerator#free] does.
    @Override
    void close();
  }
}
