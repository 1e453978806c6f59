package io.tensorrelay.reactive.relay;

import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.memory.Block;
import io.tensorrelay.reactive.memory.Pool;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.util.retry.Retry;

/// Gives the application its tensors.
public final class Allocations {
  private static final Duration RETRY_DELAY = Duration.ofMillis(10);

  private final Host host;
  private final Runnable checkOpen;

  public Allocations(Host host, Runnable checkOpen) {
    this.host = host;
    this.checkOpen = checkOpen;
  }

  public Tensor allocate(TensorSpec spec, Device device) {
    checkOpen.run();
    return host.memories().pool(device).take(spec.byteSize()).toTensor(spec);
  }

  public Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device) {
    Mono<Tensor> tensor =
        Mono.defer(() -> {
          TensorSpec spec = TensorSpec.of(dtype, shape);
          long timeoutNs = host.timeoutNs(TransferOptions.DEFAULT);
          long startNs = System.nanoTime();
          return tryOnce(spec, device)
              .retryWhen(
                  Retry.fixedDelay(Long.MAX_VALUE, RETRY_DELAY)
                      .filter(e ->
                          e instanceof RejectedException
                              && System.nanoTime() - startNs < timeoutNs))
              .onErrorMap(
                  RejectedException.class,
                  e ->
                      new RelayTimeoutException(
                          "allocating "
                              + spec
                              + " timed out after "
                              + Timer.describe(timeoutNs)
                              + ": "
                              + e.getMessage(),
                          Arrival.NO));
        });
    return host.handedOver(tensor).doOnDiscard(Tensor.class, Tensor::close);
  }

  public Tensor wrap(long address, TensorSpec spec, Runnable onRelease) {
    Accelerator gpu = host.memories().gpu();
    if (spec.byteSize() > 0) {
      gpu.checkRange(address, spec.byteSize());
    }
    return Tensors.in(new Region(gpu.device(), address, spec.byteSize(), gpu), 0, spec, onRelease);
  }

  private Mono<Tensor> tryOnce(TensorSpec spec, Device device) {
    return Mono.create(sink -> {
      checkOpen.run();
      Pool pool = host.memories().pool(device);
      Block cached = pool.tryTake(spec.byteSize());
      if (cached != null) {
        emit(cached.toTensor(spec), sink);
        return;
      }
      // Signalled from another task, since the subscriber must not hold up the pool's next growth.
      pool.grow(() -> {
        try {
          Tensor grown = allocate(spec, device);
          host.workers().execute(() -> emit(grown, sink));
        } catch (RuntimeException e) {
          host.workers().execute(() -> sink.error(e));
        }
      });
    });
  }

  private static void emit(Tensor tensor, MonoSink<Tensor> sink) {
    // Runs at once if the subscriber has cancelled, and never once it has the tensor.
    sink.onCancel(tensor::close).success(tensor);
  }
}
