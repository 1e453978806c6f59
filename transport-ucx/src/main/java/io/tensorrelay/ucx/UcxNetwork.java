package io.tensorrelay.ucx;

import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Network;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.spi.NetworkProvider.Scope;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.ucx.Struct.Field;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;

/// A UCP context, which has opened the devices and holds the registrations.
final class UcxNetwork implements Network {
  private static final long FEATURE_TAG = 1;
  private static final int API_MAJOR = 1;
  private static final int API_MINOR = 14;

  private final Ucp ucp;
  private final @Nullable Accelerator gpu;
  private final long context;
  private final boolean reachesGpu;

  UcxNetwork(Ucp ucp, Scope scope, @Nullable Accelerator gpu) {
    this.ucp = ucp;
    this.gpu = gpu;
    // UCX prefers the devices near the GPU that is current.
    this.context = withGpu(() -> init(settings(scope, gpu != null)));
    try (Arena arena = Arena.ofConfined()) {
      Struct attributes = Struct.in(arena).want(Field.MEMORY_TYPES);
      ucp.call("ucp_context_query", context, attributes.address());
      this.reachesGpu =
          gpu != null && (attributes.getLong(Field.MEMORY_TYPES) & (1 << Ucp.CUDA)) != 0;
    }
  }

  /// Where ours differ from UCX's defaults, and the user has set no variable.
  private static Map<String, String> settings(Scope scope, boolean hasGpu) {
    Map<String, String> settings = new HashMap<>();
    // Slabs are registered once anyway, and a cache needs hooks in mmap.
    settings.put("RCACHE_ENABLE", "n");
    // `shm` and `cuda-ipc` serve peers on this host. UCX would not use its shared memory while it
    // handles errors, and its cuda_ipc keeps a peer's freed slabs mapped.
    settings.put(
        "TLS", "^sm," + (hasGpu ? "cuda_ipc" : "cuda") + (scope == Scope.RDMA ? ",tcp" : ""));
    if (scope == Scope.LOOPBACK) {
      settings.put("NET_DEVICES", "lo");
    }
    settings.keySet().removeIf(name -> System.getenv("UCX_" + name) != null);
    return settings;
  }

  private long init(Map<String, String> settings) {
    long config = ucp.create("ucp_config_read", 0, 0);
    try (Arena arena = Arena.ofConfined()) {
      // Not checked: an older UCX lacks some, and then has nothing to turn off.
      settings.forEach((name, value) ->
          ucp.run(
              "ucp_config_modify",
              config,
              arena.allocateFrom(name).address(),
              arena.allocateFrom(value).address()));
      Struct parameters =
          Struct.in(arena).setLong(Field.FEATURES, FEATURE_TAG).setInt(Field.WORKERS_SHARED, 1);
      MemorySegment made = arena.allocate(JAVA_LONG);
      ucp.call(
          "ucp_init_version", API_MAJOR, API_MINOR, parameters.address(), config, made.address());
      return made.get(JAVA_LONG, 0);
    } finally {
      ucp.run("ucp_config_release", config);
    }
  }

  @Override
  public boolean reachesGpu() {
    return reachesGpu;
  }

  @Override
  public long register(Region slab) {
    return callFor(
        slab,
        () -> {
          try (Arena arena = Arena.ofConfined()) {
            Struct parameters =
                Struct.in(arena)
                    .setLong(Field.MAP_ADDRESS, slab.address())
                    .setLong(Field.MAP_BYTES, slab.byteSize())
                    .setInt(Field.MAP_MEMORY_TYPE, slab.device().isGpu() ? Ucp.CUDA : Ucp.HOST);
            return ucp.create("ucp_mem_map", context, parameters.address());
          }
        });
  }

  @Override
  public void unregister(Region slab, long handle) {
    var _ =
        callFor(
            slab,
            () -> {
              ucp.call("ucp_mem_unmap", context, handle);
              return true;
            });
  }

  @Override
  public NetworkChannel newChannel() {
    NetworkChannel channel = withGpu(() -> new UcxChannel(ucp, context));
    return gpu != null && reachesGpu ? new ChannelOnGpu(channel, gpu) : channel;
  }

  /// With a GPU current UCX would page-lock host memory too, which is the engine's to do.
  private <T> T callFor(Region slab, Supplier<T> calls) {
    return slab.device().isGpu() ? withGpu(calls) : calls.get();
  }

  private <T> T withGpu(Supplier<T> calls) {
    return gpu == null ? calls.get() : gpu.callLibrary(calls);
  }
}
