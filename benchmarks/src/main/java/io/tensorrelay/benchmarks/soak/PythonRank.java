package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/// How the Python rank is started.
record PythonRank(Python python) {
  private static final List<String> SCRIPTS =
      List.of("soak_rank.py", "soak_checker.py", "soak_sender.py", "soak_lines.py");

  /// Throws with the cause if this Python cannot be a rank on `device`.
  void check(Device device) throws InterruptedException {
    String probe =
        "import numpy, tensor_relay"
            + (device.isGpu()
                ? ", torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU'"
                : "");
    python
        .problemWith(probe)
        .ifPresent(cause -> {
          throw new IllegalStateException(
              "'"
                  + python.executable()
                  + "' cannot run the Python rank: "
                  + cause
                  + "\nIt needs Python 3.11 with NumPy and tensor_relay, and PyTorch on a GPU. Name one with --python, or leave it out with --no-python.");
        });
  }

  static void unpack(Path folder) throws IOException {
    Python.unpack(PythonRank.class, SCRIPTS, folder);
  }

  /// Runs the scripts in `folder`, with the rendezvous address and the folder for shared memory.
  ProcessBuilder process(Path folder, Plan plan, List<String> arguments) {
    List<String> all = new ArrayList<>(List.of(folder.resolve(SCRIPTS.getFirst()).toString()));
    all.addAll(arguments);
    Stream.<Object>of(
            plan.transport(), plan.device(), plan.seed(), plan.patience().toMillis() / 1e3)
        .forEach(each -> all.add(each.toString()));
    return python.command(all);
  }
}
