package io.tensorrelay.reactive.engine;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.memory.Block;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.observe.SnapshotBuilder;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import java.time.Instant;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import reactor.core.publisher.Mono;
import reactor.core.publisher.MonoSink;
import reactor.util.retry.Retry;

/// Gives the application its tensors.
public final class Allocations {
  private static final Duration RETRY_DELAY = Duration.ofMillis(10);

  private final Memories memories;
  private final Executor workers;
  private final long timeoutNs;
  private final Hop hop;
  private final Runnable checkOpen;
  private final Set<Wait> waits = ConcurrentHashMap.newKeySet();

  public Allocations(
      Memories memories, Executor workers, Duration timeout, Hop hop, Runnable checkOpen) {
    this.memories = memories;
    this.workers = workers;
    this.timeoutNs = Timer.nanos(timeout);
    this.hop = hop;
    this.checkOpen = checkOpen;
  }

  public Tensor allocate(TensorSpec spec, Device device) {
    checkOpen.run();
    return memories.pool(device).take(spec.byteSize()).toTensor(spec);
  }

  public Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device) {
    Mono<Tensor> tensor =
        Mono.defer(() -> {
          TensorSpec spec = TensorSpec.of(dtype, shape);
          return cached(spec, device)
              .switchIfEmpty(
                  Mono.using(() -> begin(spec, device), this::whenThereIsRoom, waits::remove));
        });
    return hop.apply(tensor).doOnDiscard(Tensor.class, Tensor::close);
  }

  public Tensor wrap(long address, TensorSpec spec, Runnable onRelease) {
    Accelerator gpu = memories.gpu();
    if (spec.byteSize() > 0) {
      gpu.checkRange(address, spec.byteSize());
    }
    return Tensors.in(new Region(gpu.device(), address, spec.byteSize(), gpu), 0, spec, onRelease);
  }

  void describe(SnapshotBuilder snapshot, int self) {
    for (Wait wait : waits) {
      snapshot.addAllocation(self, wait.spec + " on " + wait.device, wait.reason, wait.since);
    }
  }

  /// Empty if the pool would have to grow.
  private Mono<Tensor> cached(TensorSpec spec, Device device) {
    return Mono.create(sink -> {
      checkOpen.run();
      Block block = memories.pool(device).tryTake(spec.byteSize());
      if (block == null) {
        sink.success();
      } else {
        emit(block.toTensor(spec), sink);
      }
    });
  }

  private Wait begin(TensorSpec spec, Device device) {
    Wait wait = new Wait(spec, device);
    waits.add(wait);
    return wait;
  }

  private Mono<Tensor> whenThereIsRoom(Wait wait) {
    long startNs = System.nanoTime();
    return tryOnce(wait)
        .doOnError(RejectedException.class, e -> wait.reason = "there is " + e.getMessage())
        .retryWhen(
            Retry.fixedDelay(Long.MAX_VALUE, RETRY_DELAY)
                .filter(
                    e -> e instanceof RejectedException && System.nanoTime() - startNs < timeoutNs))
        .onErrorMap(
            RejectedException.class,
            e ->
                new RelayTimeoutException(
                    "allocating "
                        + wait.spec
                        + " timed out after "
                        + Timer.describe(timeoutNs)
                        + ": "
                        + e.getMessage(),
                    Arrival.NO));
  }

  private Mono<Tensor> tryOnce(Wait wait) {
    return Mono.create(sink -> {
      checkOpen.run();
      Pool pool = memories.pool(wait.device);
      Block cached = pool.tryTake(wait.spec.byteSize());
      if (cached != null) {
        wait.end(cached.toTensor(wait.spec), sink);
        return;
      }
      // Signalled from another task, since the subscriber must not hold up the pool's next growth.
      pool.grow(() -> {
        try {
          Tensor grown = allocate(wait.spec, wait.device);
          workers.execute(() -> wait.end(grown, sink));
        } catch (RuntimeException e) {
          workers.execute(() -> sink.error(e));
        } catch (Error e) {
          // Wrapped, since the retry would rethrow a fatal error and not signal it.
          String message = "allocating " + wait.spec + " failed: " + e;
          workers.execute(() -> sink.error(new NativeFailureException(message, Arrival.NO, e)));
        }
      });
    });
  }

  private static void emit(Tensor tensor, MonoSink<Tensor> sink) {
    // Runs at once if the subscriber has cancelled, and never once it has the tensor.
    sink.onCancel(tensor::close).success(tensor);
  }

  /// An allocation that the pool could not serve at once.
  private static final class Wait {
    final TensorSpec spec;
    final Device device;
    final Instant since = Instant.now();
    volatile String reason = "the pool is growing";

    Wait(TensorSpec spec, Device device) {
      this.spec = spec;
      this.device = device;
    }

    void end(Tensor tensor, MonoSink<Tensor> sink) {
      reason = "its subscriber has not requested it";
      emit(tensor, sink);
    }
  }
}
