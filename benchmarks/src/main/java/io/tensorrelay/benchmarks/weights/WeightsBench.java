package io.tensorrelay.benchmarks.weights;

import static io.tensorrelay.benchmarks.harness.Commands.require;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.safetensors.SafetensorsWriter;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import picocli.CommandLine.ExitCode;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// `bench --weights`: starts a [Pusher] and a [Sink] on one GPU.
///
/// It needs a GPU. It measures the disk, a pinned copy and the link, each alone, and then the
/// pipeline of a push, in buckets of 128 MiB. A second process on the same GPU receives, and checks
/// every byte of an untimed pass. No HTTP request or loading is timed.
public final class WeightsBench implements Callable<Integer> {
  private static final int LAYERS = 32;
  private static final int HIDDEN = 4096;
  private static final int MOST_ROWS = 4096;

  private final String model;
  private final int rounds;
  private final String ncclLibrary;

  /// Makes a run on `model`, or on a generated one if that is empty.
  public WeightsBench(String model, int rounds, String ncclLibrary) {
    this.model = model;
    this.rounds = rounds;
    this.ncclLibrary = ncclLibrary;
    if (!model.isEmpty()) {
      try (SafetensorsReader reader = SafetensorsReader.open(Path.of(model))) {
        require(reader.manifest().byteSize() > 0, model + " holds no weights");
      } catch (SafetensorsException e) {
        throw new IllegalArgumentException(e.getMessage(), e);
      }
    }
    require(Machine.gpus() > 0, "--weights needs a GPU");
  }

  @Override
  public Integer call() throws IOException {
    if (!model.isEmpty()) {
      return measure(Path.of(model));
    }
    Path folder = Files.createTempDirectory("tensor-relay-bench");
    Path file = folder.resolve("model.safetensors");
    // Also after a signal, and the latest first.
    folder.toFile().deleteOnExit();
    file.toFile().deleteOnExit();
    generate(file);
    return measure(file);
  }

  private static void generate(Path file) {
    List<TensorSpec> specs = new ArrayList<>();
    for (int layer = 0; layer < LAYERS; layer++) {
      for (int rows : new int[] {1, MOST_ROWS, 3072, 1023}) {
        specs.add(new TensorSpec(layer + "." + rows, DType.BFLOAT16, Shape.of(rows, HIDDEN)));
      }
    }
    byte[] noise = new byte[2 * MOST_ROWS * HIDDEN + specs.size()];
    new SplittableRandom().nextBytes(noise);
    try (SafetensorsWriter writer = SafetensorsWriter.create(file, new Manifest(specs, null))) {
      for (int i = 0; i < specs.size(); i++) {
        TensorSpec spec = specs.get(i);
        writer.write(spec.name(), MemorySegment.ofArray(noise).asSlice(i, spec.byteSize()));
      }
      writer.commit();
    }
  }

  private int measure(Path path) throws IOException {
    List<Process> ranks = new ArrayList<>();
    InetSocketAddress anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    try (StoreServer store = requireNonNull(StoreServer.listen(anyPort).block())) {
      for (Class<?> main : List.of(Pusher.class, Sink.class)) {
        ProcessBuilder builder =
            Worker.command(main, path, store.address().getPort(), ncclLibrary, rounds).inheritIO();
        Machine.shareGpu(builder, ranks.size());
        ranks.add(builder.start());
      }
      Boolean sound =
          Flux.fromIterable(ranks)
              .flatMap(rank -> Mono.fromFuture(rank.onExit()))
              .all(ended -> ended.exitValue() == 0)
              .block();
      return requireNonNull(sound) ? ExitCode.OK : ExitCode.SOFTWARE;
    } finally {
      ranks.forEach(Process::destroyForcibly);
    }
  }
}
