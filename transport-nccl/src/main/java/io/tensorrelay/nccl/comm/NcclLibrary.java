package io.tensorrelay.nccl.comm;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.Call;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.Communicator;
import io.tensorrelay.tensor.ReduceOp;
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

  /// Longer than the GPU takes to change to the sender's process, and far shorter than a time
  /// slice.
  private static final int HEAD_START_MICROS = 350;

  /// NCCL's own default, which it lowers to what a release supports.
  private static final int MOST_CTAS = 64;

  private static final int FLOAT8_COMPUTE = 90;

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
    this.config = config(options);
    this.compose = Boolean.parseBoolean(options.get(COMPOSE)) || !nccl.collectives().hasAllToAll();
    this.headStart =
        Duration.of(
            options.containsKey(HEAD_START) ? number(options, HEAD_START) : HEAD_START_MICROS,
            ChronoUnit.MICROS);
  }

  private static Nccl.Config config(Map<String, String> options) {
    int min = number(options, MIN_CTAS);
    int max = number(options, MAX_CTAS);
    if (min != Nccl.Config.UNSET && max == Nccl.Config.UNSET) {
      // NCCL compares the two before it fills in its defaults.
      max = Math.max(min, MOST_CTAS);
    }
    if (min == 0 || max == 0 || min > max) {
      throw new IllegalArgumentException(
          MIN_CTAS + " and " + MAX_CTAS + " must be at least 1, and the first at most the second");
    }
    return new Nccl.Config(min, max, number(options, TRAFFIC_CLASS));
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

  @Override
  public void checkReduction(Call.Reduction how, int ranks) {
    switch (how.dtype()) {
      case INT8, UINT8, INT32, UINT32, INT64, UINT64 -> {
        if (how.op() == ReduceOp.AVERAGE && ranks > 1) {
          throw new IllegalArgumentException(
              "NCCL's AVERAGE of "
                  + how.dtype()
                  + " divides a sum that may have wrapped: use SUM on a type that holds it, or floats");
        }
      }
      case FLOAT8_E4M3, FLOAT8_E5M2 -> {
        if (gpu.capabilities().compute() < FLOAT8_COMPUTE || !nccl.hasFloat8()) {
          throw new IllegalArgumentException(
              "reducing %s needs compute capability 9.0 (sm_90) and NCCL 2.24.3, but %s has %s with %s"
                  .formatted(
                      how.dtype(), gpu.device(), gpu.capabilities().computeInWords(), version()));
        }
      }
      default -> {}
    }
  }
}
