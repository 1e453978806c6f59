package io.tensorrelay.benchmarks.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Iterator;
import java.util.List;

/// A TensorRelay group, as a contender.
///
/// @param ncclLibrary empty for the default
public record GroupSubject(
    String backend, int ranks, boolean checked, IdleStrategy idle, String ncclLibrary)
    implements Contender {

  @Override
  public List<ProcessBuilder> processes(Path folder) {
    List<ProcessBuilder> processes = new ArrayList<>();
    for (int rank = 0; rank < ranks; rank++) {
      ProcessBuilder process =
          Worker.command(GroupRank.class, rank, folder, backend, ranks, checked, idle, ncclLibrary);
      if (backend.equals("nccl") && ranks > Machine.gpus()) {
        Machine.shareGpu(process, rank);
      }
      processes.add(process);
    }
    return processes;
  }

  /// Reads the arguments that follow the rank and the folder.
  static GroupSubject parse(List<String> arguments) {
    Iterator<String> each = arguments.iterator();
    return new GroupSubject(
        each.next(),
        Integer.parseInt(each.next()),
        Boolean.parseBoolean(each.next()),
        IdleStrategy.valueOf(each.next()),
        each.next());
  }

  Group join(int rank, Path folder) {
    GroupBuilder builder =
        Group.builder()
            .rendezvous("file://" + folder.toAbsolutePath().resolve("store"))
            .rank(rank)
            .worldSize(ranks)
            .backend(backend)
            .checked(checked)
            .links(relay -> relay.idleStrategy(idle));
    if (!ncclLibrary.isEmpty()) {
      builder.option(RelayBuilder.NCCL_LIBRARY, ncclLibrary);
    }
    return requireNonNull(builder.join().block());
  }
}
