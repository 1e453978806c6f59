package io.tensorrelay.benchmarks.peers;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.AbsentException;
import io.tensorrelay.benchmarks.harness.Child;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Worker;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/// A peer, as a contender.
///
/// @param python the interpreter that has PyTorch
public record Peer(Kind kind, String python) implements Contender {
  /// The peers, by the names that tables show.
  public enum Kind {
    GLOO("Gloo"),
    NCCL("torch.distributed NCCL"),
    MULTIPROCESSING("torch.multiprocessing"),
    RSOCKET("RSocket"),
    AERON("Aeron IPC");

    private final String title;

    Kind(String title) {
      this.title = title;
    }

    public String title() {
      return title;
    }
  }

  @Override
  public List<ProcessBuilder> processes(Path folder) throws IOException, InterruptedException {
    return switch (kind) {
      case GLOO -> distributed(folder, "gloo");
      case NCCL -> distributed(folder, "nccl");
      case MULTIPROCESSING ->
          List.of(new ProcessBuilder(python, unpack(python, folder, "torch_multiprocessing.py")));
      case RSOCKET -> {
        requireClass("io.rsocket.RSocket");
        yield Stream.of(0, 1).map(rank -> Worker.command(RSocketPeer.class, rank, folder)).toList();
      }
      case AERON -> {
        requireClass("io.aeron.Aeron");
        yield Stream.of(0, 1).map(rank -> aeron(rank, folder)).toList();
      }
    };
  }

  private static ProcessBuilder aeron(int rank, Path folder) {
    ProcessBuilder process = Worker.command(AeronPeer.class, rank, folder);
    process.command().add(1, "--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED");
    process.command().add(1, "--add-opens=java.base/java.util.zip=ALL-UNNAMED");
    // Its advice for speed.
    process.command().add(1, "-Dagrona.disable.bounds.checks=true");
    return process;
  }

  private List<ProcessBuilder> distributed(Path folder, String backend)
      throws IOException, InterruptedException {
    String script = unpack(python, folder, "torch_distributed.py");
    List<ProcessBuilder> processes = new ArrayList<>();
    for (int rank = 0; rank < 2; rank++) {
      ProcessBuilder process =
          new ProcessBuilder(python, script, backend, Integer.toString(rank), folder.toString());
      process.environment().put("GLOO_SOCKET_IFNAME", "lo");
      if (kind == Kind.NCCL && Machine.gpus() == 1) {
        Machine.shareGpu(process, rank);
      }
      processes.add(process);
    }
    return processes;
  }

  static String unpack(String python, Path folder, String script)
      throws IOException, InterruptedException {
    try {
      String probe = "import importlib.util as u; exit(u.find_spec('torch') is None)";
      Child.run(python, new ProcessBuilder(python, "-c", probe));
    } catch (IOException | IllegalStateException e) {
      throw new AbsentException("no PyTorch in " + python);
    }
    for (String file : List.of("trial.py", script)) {
      try (InputStream in = requireNonNull(Peer.class.getResourceAsStream(file))) {
        Files.copy(in, folder.resolve(file));
      }
    }
    return folder.resolve(script).toString();
  }

  private static void requireClass(String name) {
    if (Peer.class.getResource("/" + name.replace('.', '/') + ".class") == null) {
      throw new AbsentException(name + " is not on the class path");
    }
  }
}
