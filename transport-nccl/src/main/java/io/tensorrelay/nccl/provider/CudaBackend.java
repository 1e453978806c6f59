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
///
/// It handles these surprises of CUDA and NCCL:
///
/// - Freeing waits for the whole GPU, so also for an NCCL kernel or a signal's wait that needs a
///   peer, and holds up every launch meanwhile. Freeing, unpinning and unmapping wait until neither
///   is outstanding on that GPU. Groups still start while they wait. The application's own
///   `cudaFree` has no such guard.
/// - NCCL connects on first use, blocking until the peer does. A pair exchanges and checks data
///   both ways before its link opens.
/// - After an abort, work behind the dead operation runs as if it had succeeded. A ticket means
///   only that the device has let go of the memory.
/// - A device error leaves a ticket unwritten for ever. The stream is queried when a ticket is 2 ms
///   late.
/// - A context is current on an OS thread, which a virtual thread can leave. Calls from virtual
///   threads move to a platform thread. A caller's own context stays current.
/// - A process cannot open its own IPC handle. A handle names its process and allocation, and
///   within one process the memory is shared directly.
/// - An IPC handle exposes a whole 2 MiB page. Allocations are whole pages.
/// - The default stream waits for the application's other streams. Every stream is non-blocking,
///   also those behind `copyFrom` and `copyTo`.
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
