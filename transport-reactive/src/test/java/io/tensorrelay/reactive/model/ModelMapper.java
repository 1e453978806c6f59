package io.tensorrelay.reactive.model;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.channel.mapped.Mapper;
import io.tensorrelay.reactive.engine.memory.Allocation;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.tensor.Region;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/// Shows host slabs to another engine of this process, as `shm` would.
final class ModelMapper implements Mapper {
  private final Map<Long, Slab> exported = new HashMap<>();
  private final Set<Long> deleted = new HashSet<>();

  /// As when the folder is deleted: what was exported so far cannot be shown to a further peer.
  void deleteFiles() {
    deleted.addAll(exported.keySet());
  }

  @Override
  public boolean canExport(Slab slab) {
    return !deleted.contains(slab.id());
  }

  @Override
  public byte[] export(Slab slab) {
    exported.put(slab.id(), slab);
    return ByteBuffer.allocate(Long.BYTES).putLong(slab.id()).array();
  }

  @Override
  public Allocation open(byte[] handle, long bytes) {
    Slab slab = exported.get(ByteBuffer.wrap(handle).getLong());
    if (slab == null || bytes > slab.byteSize()) {
      throw new NativeFailureException("the model cannot map this handle");
    }
    return new Allocation(new Region(slab.segment(), null), "", () -> {});
  }
}
