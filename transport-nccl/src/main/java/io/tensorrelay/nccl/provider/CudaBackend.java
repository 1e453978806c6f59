package io.tensorrelay.nccl.provider;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.nccl.ffi.Capabilities;
import io.tensorrelay.nccl.ffi.Driver;
import io.tensorrelay.nccl.ffi.Inventory;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.spi.Finding;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;

/// NVIDIA GPUs, with the `cuda-ipc` and `nccl` transports.
public final class CudaBackend implements Backend {
  /// Static because each `ServiceLoader` makes its own back end, and a GPU must have one gate.
  private static final Map<Integer, Accelerator> OPENED = new ConcurrentHashMap<>();

  /// Loads nothing.
  public CudaBackend() {}

  @Override
  public List<String> transports() {
    return List.of(CudaTransports.IPC, CudaTransports.NCCL);
  }

  @Override
  public List<String> collectives() {
    return List.of(CudaTransports.NCCL);
  }

  @Override
  public List<Finding> diagnose(Map<String, String> options) {
    return Inventory.take(options);
  }

  @Override
  public int deviceCount(Map<String, String> options) {
    return usableCount(Driver.load(options));
  }

  /// One usable GPU is enough. Opening one of the others says what it lacks.
  static int usableCount(Driver driver) {
    int count = driver.deviceCount();
    if (count == 0) {
      throw new NativeFailureException("no usable GPU: the CUDA driver reports none");
    }
    if (IntStream.range(0, count)
        .noneMatch(index -> Capabilities.of(driver, index).obstacle().isEmpty())) {
      Capabilities.of(driver, 0).require(0);
    }
    return count;
  }

  @Override
  public Accelerator open(int index, Map<String, String> options) {
    int count = deviceCount(options);
    if (index < 0 || index >= count) {
      throw new NativeFailureException(
          "there is no cuda:"
              + index
              + ": this process sees "
              + count
              + (count == 1 ? " GPU" : " GPUs"));
    }
    Driver driver = Driver.load(options);
    return OPENED.computeIfAbsent(index, _ -> new Gpu(driver, index, CudaTransports::new));
  }
}
