package io.tensorrelay.benchmarks.groups;

import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.group.Group;
import java.nio.file.Path;
import java.util.List;

/// One process of a [GroupSubject].
///
/// Rank 0 times one collective at a time, each from the last one's completion. Between batches,
/// outside the timed spans, it says whether there is another.
public final class GroupRank implements Worker.Side {
  private static final long BATCH_BYTES = 1 << 20;
  private static final int MIN_BATCH = 8;
  private static final int MAX_BATCH = 256;

  private final Group group;

  private GroupRank(Group group) {
    this.group = group;
  }

  /// Takes the rank, the session's folder, and the subject.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    GroupSubject subject = GroupSubject.parse(List.of(args).subList(2, args.length));
    Worker.serve(rank, () -> new GroupRank(subject.join(rank, Path.of(args[1]))));
  }

  @Override
  public String run(Plan plan) {
    int batch = Math.clamp(BATCH_BYTES / plan.bytes(), MIN_BATCH, MAX_BATCH);
    try (Operands operands = new Operands(group, plan)) {
      operands.next().block();
      operands.check();
      Recorder recorder = new Recorder(plan);
      do {
        group.barrier().block();
        Chain.run(batch, recorder, operands::next);
      } while (Chain.goesOn(group, recorder));
      operands.check();
      return group.rank() == 0
          ? recorder.report() + " transport=" + group.backend() + " device=" + group.device()
          : "";
    }
  }

  @Override
  public void close() {
    group.close();
  }
}
