package io.tensorrelay.reactive.channel.mapped;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.reactive.engine.shm.SharedDirectory;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.tensor.Region;
import java.io.IOException;
import java.nio.charset.StandardCharsets;

/// How slabs of one kind are shown to another process.
public interface Mapper {
  /// Whether another process could map this slab, which is of its kind.
  boolean canExport(Slab slab);

  /// What the peer needs to map the slab. Does not block.
  byte[] export(Slab slab);

  /// Maps a peer's slab. May block.
  ///
  /// @throws NativeFailureException if it cannot
  Allocation open(byte[] handle, long bytes);

  /// The mapper of `shm`, which opens only the peer's handles that start with `prefix`.
  static Mapper host(SharedDirectory directory, String prefix) {
    return new Mapper() {
      @Override
      public boolean canExport(Slab slab) {
        if (slab.handle().isEmpty()) {
          return false;
        }
        if (!directory.holds(slab.handle())) {
          slab.loseHandle();
        }
        return !slab.handle().isEmpty();
      }

      @Override
      public byte[] export(Slab slab) {
        return slab.handle().getBytes(StandardCharsets.US_ASCII);
      }

      @Override
      public Allocation open(byte[] handle, long bytes) {
        String name = new String(handle, StandardCharsets.US_ASCII);
        if (!name.startsWith(prefix)) {
          throw new NativeFailureException("the peer named a file that is not its own");
        }
        try {
          return directory.open(name, bytes, null);
        } catch (IOException e) {
          throw new NativeFailureException(String.valueOf(e.getMessage()), Arrival.NO, e);
        }
      }
    };
  }

  /// The mapper of a back end's transport, such as `cuda-ipc`.
  static Mapper device(MappingTransport transport, Memories memories) {
    Accelerator gpu = memories.gpu();
    return new Mapper() {
      @Override
      public boolean canExport(Slab slab) {
        return true;
      }

      @Override
      public byte[] export(Slab slab) {
        return transport.export(slab.address(), slab.byteSize());
      }

      @Override
      public Allocation open(byte[] handle, long bytes) {
        MappingTransport.Mapping mapping = transport.open(handle, bytes);
        return new Allocation(
            new Region(gpu.device(), mapping.address(), bytes, gpu), "", mapping::close);
      }
    };
  }
}
