package io.tensorrelay.reactive.join;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.memory.Allocator;
import io.tensorrelay.reactive.shm.SharedDirectory;
import io.tensorrelay.spi.Accelerator;
import java.io.IOException;
import org.jspecify.annotations.Nullable;

/// A relay's folder of shared memory, or why it has none.
record SharedMemory(@Nullable SharedDirectory opened, String problem) {
  static SharedMemory open(RelaySettings.Placement placement) {
    if (placement.transport().equals(Hardware.TCP)) {
      return new SharedMemory(null, "tcp needs none");
    }
    try {
      return new SharedMemory(new SharedDirectory(placement.sharedMemoryDirectory()), "");
    } catch (IOException e) {
      return new SharedMemory(
          null, "cannot use " + placement.sharedMemoryDirectory() + " for shared memory: " + e);
    }
  }

  SharedDirectory directory() throws IOException {
    if (opened == null) {
      throw new IOException(problem);
    }
    return opened;
  }

  /// Where host tensors come from. They are shared only if `shm` might carry them.
  Allocator allocator(String transport, @Nullable Accelerator gpu) {
    return opened == null || Hardware.isDeviceTransport(transport)
        ? Allocator.privateHost(gpu)
        : opened.allocator(gpu);
  }

  void close() {
    if (opened != null) {
      opened.close();
    }
  }
}
