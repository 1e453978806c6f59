package io.tensorrelay.cli;

import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;

/// Makes and compares safetensors files.
final class Models {
  private Models() {}

  static Path write(Path path, Manifest manifest) {
    try (SafetensorsWriter writer = SafetensorsWriter.create(path, manifest)) {
      for (TensorSpec spec : manifest.tensors()) {
        writer.write(spec.name(), MemorySegment.ofArray(DemoModel.contents(spec)));
      }
      writer.commit();
    }
    return path;
  }

  static Manifest of(int tensors, long bytesEach) {
    return new Manifest(
        IntStream.range(0, tensors)
            .mapToObj(i -> new TensorSpec("t" + i, DType.UINT8, Shape.of(bytesEach)))
            .toList(),
        null);
  }

  /// Every dtype, a scalar, empty tensors, awkward names, and a tensor of several pieces.
  static Manifest awkward() {
    List<TensorSpec> specs = new ArrayList<>();
    for (DType dtype : DType.values()) {
      specs.add(new TensorSpec("é😀." + dtype, dtype, Shape.of(4, 3)));
    }
    specs.add(new TensorSpec("", DType.FLOAT64, Shape.scalar()));
    specs.add(new TensorSpec("n".repeat(5000), DType.FLOAT32, Shape.of(2, 0, 4)));
    specs.add(new TensorSpec("large", DType.BFLOAT16, Shape.of(Piece.MAX_BYTES + 1)));
    return new Manifest(specs, Map.of("format", "pt", "long", "v".repeat(100_000)));
  }
}
