package io.tensorrelay.reactive.model;

import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import java.util.List;
import java.util.Map;

/// A model of a GPU for `ServiceLoader`, which needs a subclass whose constructor takes nothing.
public abstract class InstalledModel implements Backend {
  private final ModelGpu gpu;

  protected InstalledModel(ModelGpu gpu) {
    this.gpu = gpu;
  }

  @Override
  public List<String> transports() {
    return gpu.transports();
  }

  @Override
  public List<String> collectives() {
    return gpu.collectives();
  }

  @Override
  public int deviceCount(Map<String, String> options) {
    return gpu.deviceCount(options);
  }

  @Override
  public Accelerator open(int index, Map<String, String> options) {
    return gpu;
  }
}
