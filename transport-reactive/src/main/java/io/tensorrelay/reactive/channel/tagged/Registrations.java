package io.tensorrelay.reactive.channel.tagged;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.memory.Slab;
import io.tensorrelay.spi.Network;
import io.tensorrelay.tensor.Region;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Registers each slab with a network once, for all links, until it is freed. Thread-safe.
final class Registrations {
  private static final Logger LOG = Loggers.getLogger(Registrations.class);

  private final Network network;
  private final Executor workers;
  private final Map<Slab, Long> handles = new ConcurrentHashMap<>();

  Registrations(Network network, Executor workers) {
    this.network = network;
    this.workers = workers;
  }

  /// The handle of a region that the caller holds. Pinning a slab takes too long for the loop, so
  /// its first moves go without one.
  long of(Region region) {
    if (!(region instanceof Slab slab)) {
      return Network.UNREGISTERED;
    }
    Long handle = handles.putIfAbsent(slab, Network.UNREGISTERED);
    if (handle != null) {
      return handle;
    }
    slab.retain();
    slab.beforeFree(() -> unregister(slab));
    workers.execute(() -> register(slab));
    return Network.UNREGISTERED;
  }

  private void register(Slab slab) {
    try {
      handles.put(slab, network.register(slab));
    } catch (NativeFailureException e) {
      LOG.warn(
          "{} bytes on {} stay unregistered, so they move more slowly: {}",
          slab.byteSize(),
          slab.device(),
          e.getMessage());
    } finally {
      slab.release();
    }
  }

  private void unregister(Slab slab) {
    Long handle = handles.remove(slab);
    if (handle != null && handle != Network.UNREGISTERED) {
      network.unregister(slab, handle);
    }
  }
}
