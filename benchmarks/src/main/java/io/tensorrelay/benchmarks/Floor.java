package io.tensorrelay.benchmarks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/// A native program that makes the same exchange as a transport, with nothing else. It is compiled
/// on the host that runs it.
final class Floor {
  private static final Map<String, String> SOURCES =
      Map.of("shm", "shm.c", "cuda-ipc", "cuda-ipc.cu");
  private static final List<String> FILES = List.of("floor.h", "shm.c", "cuda-ipc.cu", "floor");

  private Floor() {}

  /// Whether there is a floor that moves the same memory as this plan.
  static boolean exists(Plan plan) {
    Device device = plan.device();
    return SOURCES.containsKey(plan.transport())
        && (device == null || device.isGpu() == plan.transport().equals("cuda-ipc"));
  }

  static Figures measure(Plan plan) throws IOException, InterruptedException {
    Path folder = Files.createTempDirectory("tensor-relay-floor");
    try {
      Path program = compile(requireNonNull(SOURCES.get(plan.transport())), folder);
      Device device = plan.device();
      List<String> command =
          Stream.<Object>of(
                  program,
                  plan.kind(),
                  plan.bytes(),
                  plan.window(),
                  // Native code has nothing to compile, only pages and clocks to warm.
                  Math.min(0.5, plan.warmup().toMillis() / 1e3),
                  plan.duration().toMillis() / 1e3,
                  device == null ? Plan.SENDER : device.index(),
                  device == null ? Plan.RECEIVER : device.index())
              .map(Object::toString)
              .toList();
      try (Child floor = new Child("the floor", new ProcessBuilder(command))) {
        Child.awaitAll(floor);
        return Figures.parse(plan.bytes(), floor.lineAfter(Rank.RESULT));
      }
    } finally {
      for (String file : FILES) {
        Files.deleteIfExists(folder.resolve(file));
      }
      Files.delete(folder);
    }
  }

  private static Path compile(String source, Path folder) throws IOException, InterruptedException {
    for (String file : List.of("floor.h", source)) {
      try (InputStream in = requireNonNull(Floor.class.getResourceAsStream(file))) {
        Files.copy(in, folder.resolve(file));
      }
    }
    String compiler = find(source.endsWith(".cu") ? "nvcc" : "cc");
    ProcessBuilder builder =
        new ProcessBuilder(compiler, "-O3", "-o", "floor", source).directory(folder.toFile());
    try (Child child = new Child(compiler, builder)) {
      Child.awaitAll(child);
    }
    return folder.resolve("floor");
  }

  private static String find(String compiler) {
    String folders = System.getenv().getOrDefault("PATH", "") + ":/usr/local/cuda/bin";
    return Arrays.stream(folders.split(":", -1))
        .map(folder -> Path.of(folder, compiler).toAbsolutePath())
        .filter(Files::isExecutable)
        .findFirst()
        .orElseThrow(
            () -> new IllegalStateException("--floor needs " + compiler + ", which is not on PATH"))
        .toString();
  }
}
