package io.tensorrelay.nccl.comm;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.Communicator;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;

/// NCCL's collectives on one GPU, with a group's options.
public final class NcclLibrary extends NcclOnGpu implements CollectiveLibrary {
  private static final String MIN_CTAS = "nccl.minCTAs";
  private static final String MAX_CTAS = "nccl.maxCTAs";
  private static final String TRAFFIC_CLASS = "nccl.trafficClass";
  private static final String COMPOSE = "nccl.compose";
  private static final String HEAD_START = "nccl.headStartMicros";
  private static final Set<String> OPTIONS =
      Set.of(RelayBuilder.NCCL_LIBRARY, COMPOSE, HEAD_START, MAX_CTAS, MIN_CTAS, TRAFFIC_CLASS);

  /// Longer than the GPU takes to change to the sender's process, and far shorter than a turn.
  private static final int HEAD_START_MICROS = 350;

  private final Nccl.Config config;
  private final boolean compose;
  private final Duration headStart;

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
    this.headStart =
        Duration.of(
            options.containsKey(HEAD_START) ? number(options, HEAD_START) : HEAD_START_MICROS,
            ChronoUnit.MICROS);
  }

  private static int number(Map<String, String> options, String key) {
    String value = options.get(key);
    if (value != null && !value.matches("[0-9]{1,4}")) {
      throw new IllegalArgumentException(key + " must be a number up to 9999, not '" + value + "'");
    }
    return value == null ? Nccl.Config.UNSET : Integer.parseInt(value);
  }

  @Override
  public String deviceId() {
    return gpu.driver().deviceUuid(gpu.device().index());
  }

  @Override
  public Duration headStart() {
    return headStart;
  }

  @Override
  public Communicator newCommunicator() {
    return new NcclCommunicator(nccl, gpu, config, compose);
  }
}
