package io.tensorrelay.reactive.weights;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.reactive.weights.StandIn.Answer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;

/// A model, stand-in servers and the model of a GPU, for tests of whole pushes.
abstract class PushFixture {
  static final int BUCKET = 4096;

  @TempDir Path folder;

  final AtomicInteger copies = new AtomicInteger();
  volatile BooleanSupplier copying = () -> copies.incrementAndGet() > 0;
  final ModelGpu gpu = new ModelGpu(() -> copying.getAsBoolean());
  final List<StandIn> servers = new ArrayList<>();
  List<TensorSpec> specs = mixed();

  private static List<TensorSpec> mixed() {
    List<DType> types = List.of(DType.UINT8, DType.BFLOAT16, DType.INT64, DType.FLOAT8_E4M3);
    List<TensorSpec> specs = new ArrayList<>();
    for (int i = 0; i < 40; i++) {
      specs.add(new TensorSpec("layer.\"é\"." + i, types.get(i % 4), Shape.of(3, 2 * i + 1)));
    }
    specs.add(new TensorSpec("scalar", DType.FLOAT32, Shape.scalar()));
    specs.add(new TensorSpec("empty", DType.FLOAT32, Shape.of(0, 3)));
    return specs;
  }

  private static byte[] contents(TensorSpec spec) {
    byte[] bytes = new byte[(int) spec.byteSize()];
    new SplittableRandom(spec.name().hashCode()).nextBytes(bytes);
    return bytes;
  }

  private Path file() {
    return folder.resolve("model.safetensors");
  }

  WeightPush push(InferenceEngine engine, int... gpus) {
    try (SafetensorsWriter writer = SafetensorsWriter.create(file(), new Manifest(specs, null))) {
      specs.forEach(spec -> writer.write(spec.name(), MemorySegment.ofArray(contents(spec))));
      writer.commit();
    }
    WeightPush push =
        WeightPush.of(folder, engine)
            .bucketBytes(BUCKET)
            .group(group -> group.backend(gpu).backend("model"));
    IntStream.of(gpus).mapToObj(StandIn::new).forEach(servers::add);
    servers.forEach(server -> push.server(server.url()));
    return push;
  }

  void assertUpdated() {
    for (StandIn server : servers) {
      assertThat(server.paused || server.updating).isFalse();
      for (Map<TensorSpec, byte[]> worker : server.weights) {
        assertThat(worker).hasSameSizeAs(specs);
        assertThat(specs).allMatch(spec -> Arrays.equals(worker.get(spec), contents(spec)));
      }
    }
  }

  /// Acts on the `n`th request alone.
  static Supplier<Answer> onRequest(int n, Supplier<Answer> action) {
    AtomicInteger count = new AtomicInteger();
    return () -> count.incrementAndGet() == n ? action.get() : null;
  }

  void truncate() throws IOException {
    try (RandomAccessFile file = new RandomAccessFile(file().toFile(), "rw")) {
      file.setLength(file.length() - 1);
    }
  }

  @AfterEach
  void nothingIsLeft() {
    servers.forEach(StandIn::close);
    Wait.until("the GPU's memory is free", () -> gpu.allocatedBytes() == 0);
    assertThat(gpu.violations()).isEmpty();
  }
}
