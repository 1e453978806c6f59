package io.tensorrelay.benchmarks.floors;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.AbsentException;
import io.tensorrelay.benchmarks.harness.Child;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A native floor, as a contender. It is compiled on the host that runs it.
///
/// @param source its file among this package's resources
/// @param device the GPU of both sides, or null for each rank's own
/// @param ncclLibrary empty for the one that a relay would load
public record Floor(String source, @Nullable Device device, String ncclLibrary)
    implements Contender {
  public static final String SHM = "shm.c";
  public static final String TCP = "tcp.c";
  public static final String CUDA_IPC = "cuda-ipc.cu";
  public static final String NCCL_SELF = "nccl-self.cu";
  public static final String NCCL_COLLECTIVE = "nccl-collective.cu";
  public static final String SIGNAL = "signal.cu";
  public static final String PINNED = "pinned.cu";

  private static final List<String> HEADERS =
      List.of("floor.h", "mailbox.h", "alone.h", "gpu.h", "nccl.h");

  @Override
  public List<ProcessBuilder> processes(Path folder) throws IOException, InterruptedException {
    String compiler = find(source.endsWith(".cu") ? "nvcc" : "cc");
    for (String file : Stream.concat(HEADERS.stream(), Stream.of(source)).toList()) {
      try (InputStream in = requireNonNull(Floor.class.getResourceAsStream(file))) {
        Files.copy(in, folder.resolve(file));
      }
    }
    Child.run(
        compiler,
        new ProcessBuilder(compiler, "-O3", "-o", "floor", source, "-ldl")
            .directory(folder.toFile()));
    return List.of(
        new ProcessBuilder(
            folder.resolve("floor").toString(),
            Integer.toString(device == null ? Plan.SENDER : device.index()),
            Integer.toString(device == null ? Plan.RECEIVER : device.index()),
            source.startsWith("nccl") ? Machine.ncclFile(ncclLibrary) : ""));
  }

  private static String find(String compiler) {
    String folders = System.getenv().getOrDefault("PATH", "") + ":/usr/local/cuda/bin";
    return Arrays.stream(folders.split(":", -1))
        .map(folder -> Path.of(folder, compiler).toAbsolutePath())
        .filter(Files::isExecutable)
        .findFirst()
        .orElseThrow(
            () -> new AbsentException("the floor needs " + compiler + ", which is not on PATH"))
        .toString();
  }
}
