package io.tensorrelay.benchmarks.groups;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Worker;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/// Symmetric memory between two processes, as a contender.
///
/// @param provider `shm` or `cuda-ipc`
public record SignalSubject(String provider, IdleStrategy idle) implements Contender {

  @Override
  public List<ProcessBuilder> processes(Path folder) {
    return Stream.of(Plan.SENDER, Plan.RECEIVER)
        .map(rank -> Worker.command(SignalRank.class, rank, folder, provider, idle))
        .toList();
  }
}
