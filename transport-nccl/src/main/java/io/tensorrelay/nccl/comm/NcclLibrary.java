package io.tensorrelay.nccl.comm;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.Communicator;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;

/// NCCL's collectives on one GPU, with a group's options.
public final class NcclLibrary extends NcclOnGpu implements CollectiveLibrary {
  private static final String MIN_CTAS = "nccl.minCTAs";
  private static final String MAX_CTAS = "nccl.maxCTAs";
  private static final String TRAFFIC_CLASS = "nccl.trafficClass";
  private static final String COMPOSE = "nccl.compose";
  private static final Set<String> OPTIONS =
      Set.of(RelayBuilder.NCCL_LIBRARY, COMPOSE, MAX_CTAS, MIN_CTAS, TRAFFIC_CLASS);

  private final Nccl.Config config;
  private final boolean compose;

  /// Refuses an option under `nccl.` that it does not know.
  public NcclLibrary(Nccl nccl, Gpu gpu, Map<String, String> options) {
    super(nccl, gpu);
    for (String key : options.keySet()) {
      if (key.startsWith("nccl.") && !OPTIONS.contains(key)) {
        throw new IllegalArgumentException(
            "unknown option '" + key + "': choose from " + new TreeSet<>(OPTIONS));
      }
    }
    this.config =
        new Nccl.Config(
            number(options, MIN_CTAS), number(options, MAX_CTAS), number(options, TRAFFIC_CLASS));
    this.compose = Boolean.parseBoolean(options.get(COMPOSE)) || !nccl.collectives().hasAllToAll();
  }

  private static int number(Map<String, String> options, String key) {
    String value = options.get(key);
    if (value != null && !value.matches("[0-9]{1,4}")) {
      throw new IllegalArgumentException(key + " must be a number, not '" + value + "'");
    }
    return value == null ? Nccl.Config.UNSET : Integer.parseInt(value);
  }

  @Override
  public Communicator newCommunicator() {
    return new NcclCommunicator(nccl, gpu, config, compose);
  }
}
