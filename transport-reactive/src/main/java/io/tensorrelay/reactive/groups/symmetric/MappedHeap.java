package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.spi.SymmetricSettings;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import reactor.util.Logger;
import reactor.util.Loggers;

/// The `cuda-ipc` provider, or that of any other transport in which ranks map each other's memory.
record MappedHeap(Accelerator gpu, MappingTransport transport) implements SymmetricHeap {
  private static final Logger LOG = Loggers.getLogger(MappedHeap.class);

  @Override
  public Segment allocate(Team team, SymmetricSettings settings) {
    Buffers buffers = new Buffers(team.size());
    try {
      List<String> handles = team.agree(() -> create(buffers, team.rank(), settings.bytes()));
      for (int peer = 0; peer < team.size(); peer++) {
        if (peer != team.rank()) {
          map(buffers, peer, handles.get(peer), settings.bytes());
        }
      }
      return buffers;
    } catch (RuntimeException e) {
      buffers.unmap();
      buffers.free(false);
      throw e;
    }
  }

  private String create(Buffers buffers, int rank, long bytes) {
    buffers.own = gpu.allocate(bytes);
    if (buffers.own == 0) {
      throw new RejectedException(gpu.device() + " has no room for " + bytes + " bytes", true);
    }
    buffers.addresses[rank] = buffers.own;
    return Base64.getEncoder().encodeToString(transport.export(buffers.own, bytes));
  }

  private void map(Buffers buffers, int peer, String handle, long bytes) {
    try {
      MappingTransport.Mapping mapping = transport.open(Base64.getDecoder().decode(handle), bytes);
      buffers.mappings.add(mapping);
      buffers.addresses[peer] = mapping.address();
    } catch (NativeFailureException e) {
      LOG.info("Cannot map rank {}'s symmetric memory: {}", peer, e.getMessage());
    }
  }

  private final class Buffers implements Segment {
    final long[] addresses;
    final List<MappingTransport.Mapping> mappings = new ArrayList<>();
    long own;

    Buffers(int size) {
      this.addresses = new long[size];
    }

    @Override
    public long address(int rank) {
      return addresses[rank];
    }

    @Override
    public void unmap() {
      mappings.forEach(MappingTransport.Mapping::close);
    }

    @Override
    public void free(boolean together) {
      if (own != 0) {
        gpu.free(own);
      }
    }
  }
}
