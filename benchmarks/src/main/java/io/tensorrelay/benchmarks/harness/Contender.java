package io.tensorrelay.benchmarks.harness;

import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

/// Something to measure: TensorRelay on one route, a floor or a peer. Equal ones share processes.
public interface Contender {
  /// Prepares what its processes need, and returns their commands by rank.
  ///
  /// Each process prints `result` when it is ready, or `result absent=WHAT`. It then reads a plan
  /// from each line of its input, answers with `result KEY=VALUE...`, and exits when the input
  /// ends.
  ///
  /// @param folder an empty folder that lasts as long as they do
  /// @throws AbsentException if it cannot run here
  List<ProcessBuilder> processes(Path folder) throws IOException, InterruptedException;
}
