package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;
import java.util.Objects;
import org.jspecify.annotations.Nullable;

/// TensorRelay on one route, as a contender.
///
/// @param device where the sender holds tensors, or null for the relay's own choice
/// @param landing where the receiver does, likewise
/// @param self whether one process sends to itself
/// @param ncclLibrary empty for the default
public record Subject(
    String transport,
    @Nullable Device device,
    @Nullable Device landing,
    boolean self,
    IdleStrategy idle,
    String ncclLibrary)
    implements Contender {

  @Override
  public List<ProcessBuilder> processes(Path folder) {
    List<ProcessBuilder> processes = new ArrayList<>();
    for (int rank = 0; rank < (self ? 1 : 2); rank++) {
      ProcessBuilder process =
          Worker.command(
              Rank.class,
              rank,
              folder,
              transport,
              Objects.toString(device, ""),
              Objects.toString(landing, ""),
              self,
              idle,
              ncclLibrary);
      if (transport.equals("nccl") && !self && (device != null || Machine.gpus() == 1)) {
        Machine.shareGpu(process, rank);
      }
      processes.add(process);
    }
    return processes;
  }

  /// Reads the arguments that follow the rank and the folder.
  static Subject parse(List<String> arguments) {
    Iterator<String> each = arguments.iterator();
    return new Subject(
        each.next(),
        deviceOf(each.next()),
        deviceOf(each.next()),
        Boolean.parseBoolean(each.next()),
        IdleStrategy.valueOf(each.next()),
        each.next());
  }

  private static @Nullable Device deviceOf(String text) {
    return text.isEmpty() ? null : Device.parse(text);
  }
}
