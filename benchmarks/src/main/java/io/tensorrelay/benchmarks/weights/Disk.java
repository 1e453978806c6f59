package io.tensorrelay.benchmarks.weights;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/// The floor of reading: positional reads of a model, into buffers that nothing looks at.
final class Disk {
  static final int MOST_THREADS = 16;

  private static final int READ_BYTES = 4 << 20;

  private record Read(String name, long offset, long bytes) {}

  private final Path path;
  private final SafetensorsReader model;
  private final List<Read> reads = new ArrayList<>();
  private final List<MemorySegment> buffers =
      Stream.generate(() -> Arena.ofAuto().allocate(READ_BYTES, 4096)).limit(MOST_THREADS).toList();

  Disk(Path path, SafetensorsReader model) {
    this.path = path.toAbsolutePath();
    this.model = model;
    for (TensorSpec spec : model.manifest().tensors()) {
      for (long at = 0; at < spec.byteSize(); at += READ_BYTES) {
        reads.add(new Read(spec.name(), at, Math.min(READ_BYTES, spec.byteSize() - at)));
      }
    }
  }

  void read(int threads) {
    AtomicInteger next = new AtomicInteger();
    IntStream.range(0, threads)
        .mapToObj(thread ->
            CompletableFuture.runAsync(
                () -> drain(next, buffers.get(thread)), Thread.ofPlatform()::start))
        .toList()
        .forEach(CompletableFuture::join);
  }

  private void drain(AtomicInteger next, MemorySegment buffer) {
    for (int i; (i = next.getAndIncrement()) < reads.size(); ) {
      Read read = reads.get(i);
      model.read(read.name, read.offset, buffer.asSlice(0, read.bytes));
    }
  }

  /// Asks the kernel to drop the model's files from its cache.
  void evict() {
    try (Stream<Path> files =
        Files.list(Files.isDirectory(path) ? path : requireNonNull(path.getParent()))) {
      for (Path file : files.filter(f -> f.toString().endsWith(".safetensors")).toList()) {
        Process dd =
            new ProcessBuilder("dd", "if=" + file, "iflag=nocache", "count=0", "status=none")
                .inheritIO()
                .start();
        if (dd.onExit().join().exitValue() != 0) {
          throw new IOException("dd could not drop " + file + " from the cache");
        }
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
