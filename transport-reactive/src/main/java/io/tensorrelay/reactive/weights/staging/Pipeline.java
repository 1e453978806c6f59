package io.tensorrelay.reactive.weights.staging;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.RejectedException;
import io.tensorrelay.group.Group;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Two buffers on a GPU that alternate: one is filled from the model while the other is broadcast.
/// For one thread at a time.
///
/// After [#start()], take each bucket in order through [#staged], [#broadcast] and [#recycle].
public final class Pipeline implements AutoCloseable {
  private static final int BUFFERS = 2;
  private static final int BROADCASTS_AHEAD = 256;

  /// Freeing waits for the GPU, which a communicator that never ends may hold for good.
  private static final Duration FREE_LIMIT = Duration.ofSeconds(3);

  private final Workers workers = new Workers(Workers.THREADS);
  private final List<Load> loads;
  private final List<Tensor> buffers = new ArrayList<>();
  private final Map<Integer, CompletableFuture<Void>> uploads = new HashMap<>();
  private final Uploader uploader;

  /// Takes all the memory that it will need. Blocks.
  public Pipeline(Accelerator gpu, SafetensorsReader model, List<Load> loads) {
    this.loads = loads;
    try {
      bufferSizes(loads).forEach(bytes -> buffers.add(allocate(gpu, bytes)));
      this.uploader = new Uploader(gpu, model);
    } catch (RuntimeException | OutOfMemoryError e) {
      buffers.forEach(Tensor::close);
      workers.awaitIdle(FREE_LIMIT);
      throw e;
    }
  }

  /// The device memory that these buckets need.
  public static long deviceBytes(List<Load> loads) {
    return bufferSizes(loads).stream().mapToLong(Long::longValue).sum();
  }

  private static List<Long> bufferSizes(List<Load> loads) {
    return IntStream.range(0, Math.min(BUFFERS, loads.size()))
        .mapToObj(buffer ->
            IntStream.iterate(buffer, i -> i < loads.size(), i -> i + BUFFERS)
                .mapToLong(i -> loads.get(i).extent())
                .reduce(1, Math::max))
        .toList();
  }

  private Tensor allocate(Accelerator gpu, long bytes) {
    long address = gpu.allocate(bytes);
    if (address == 0) {
      throw new RejectedException(
          gpu.device()
              + " has no room for the "
              + deviceBytes(loads)
              + " bytes that the buckets need: make them smaller, or use another GPU",
          true);
    }
    return Tensors.in(
        new Region(gpu.device(), address, bytes, gpu),
        0,
        TensorSpec.of(DType.UINT8, Shape.of(bytes)),
        () -> workers.execute(() -> gpu.free(address)));
  }

  /// Begins to read the first buckets.
  public void start() {
    IntStream.range(0, buffers.size()).forEach(this::fill);
  }

  /// Completes when a bucket is on the GPU.
  public CompletableFuture<Void> staged(int bucket) {
    return requireNonNull(uploads.get(bucket));
  }

  /// The memory that holds a bucket, valid until the pipeline is closed.
  public Tensor buffer(int bucket) {
    return buffers.get(bucket % BUFFERS);
  }

  /// Broadcasts a bucket from rank 0. Tensors go one by one and in no NCCL group, as the servers
  /// receive them.
  public Mono<Void> broadcast(int bucket, Group group) {
    Load load = loads.get(bucket);
    Tensor buffer = buffer(bucket);
    return load.flat()
        ? broadcast(group, buffer, 0, load.extent())
        : Flux.fromIterable(load.parts())
            .flatMap(
                part -> broadcast(group, buffer, part.offset(), part.spec().byteSize()),
                BROADCASTS_AHEAD)
            .then();
  }

  private static Mono<Void> broadcast(Group group, Tensor buffer, long offset, long bytes) {
    return Mono.using(
        () -> buffer.view(DType.UINT8, Shape.of(bytes), offset), view -> group.broadcast(view, 0));
  }

  /// Begins to read the next bucket into the buffer of one that has been broadcast.
  public void recycle(int bucket) {
    if (bucket + BUFFERS < loads.size()) {
      fill(bucket + BUFFERS);
    }
  }

  private void fill(int bucket) {
    uploads.put(bucket, uploader.upload(loads.get(bucket), buffer(bucket).address()));
  }

  /// Stops reading, and frees the memory once the device has let go. Blocks, but not for long.
  @Override
  public void close() {
    workers.execute(() -> {
      try {
        uploader.close();
      } finally {
        buffers.forEach(Tensor::close);
      }
    });
    workers.awaitIdle(FREE_LIMIT);
  }
}
