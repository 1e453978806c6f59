package io.tensorrelay.reactive.weights.staging;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/// The thread that drives a pipeline also serves its stop, so it must never wait for the GPU.
class PipelineTest {
  @TempDir Path folder;

  private SafetensorsReader model(int... sizes) {
    List<TensorSpec> specs =
        IntStream.range(0, sizes.length)
            .mapToObj(i -> new TensorSpec("t" + i, DType.UINT8, Shape.of(sizes[i])))
            .toList();
    Path file = folder.resolve("model.safetensors");
    try (SafetensorsWriter writer = SafetensorsWriter.create(file, new Manifest(specs, null))) {
      for (TensorSpec spec : specs) {
        writer.write(spec.name(), MemorySegment.ofArray(new byte[(int) spec.byteSize()]));
      }
      writer.commit();
    }
    return SafetensorsReader.open(file);
  }

  private static List<Load> bucketEach(SafetensorsReader model) {
    return model.manifest().tensors().stream()
        .map(spec -> new Load(List.of(new Load.Part(spec, 0)), true))
        .toList();
  }

  @Test
  void aBucketIsStagedOnceItsCopyEndsAndItsCallerDoesNotWait() {
    Set<Thread> waiters = ConcurrentHashMap.newKeySet();
    AtomicBoolean moving = new AtomicBoolean();
    Thread caller = Thread.currentThread();
    ModelGpu gpu =
        new ModelGpu(() -> {
          waiters.add(Thread.currentThread());
          return moving.get() || Thread.currentThread() == caller;
        });
    // The empty bucket stands for any whose reads end before the caller has returned.
    try (SafetensorsReader model = model(16, 0, 0, 0);
        Pipeline pipeline = new Pipeline(gpu, model, bucketEach(model))) {
      try {
        pipeline.start();
        Wait.until("a wait for the GPU", () -> !waiters.isEmpty());
        pipeline.recycle(1);
        assertThat(waiters).doesNotContain(caller);
        assertThat(pipeline.staged(0)).isNotDone();
      } finally {
        moving.set(true);
      }
      pipeline.staged(0).join();
    }
    assertThat(gpu.violations()).isEmpty();
  }
}
