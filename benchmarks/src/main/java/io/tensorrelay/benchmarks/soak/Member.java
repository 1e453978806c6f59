package io.tensorrelay.benchmarks.soak;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.symmetric.SymmetricMemory;
import java.nio.file.Path;
import java.util.List;
import java.util.function.Consumer;

/// A Java rank's life in one group, beside its relay's traffic: it joins, allocates symmetric
/// memory, takes the steps and closes.
record Member(Plan plan, String rendezvous, Path sharedMemory, Adapter adapter) {
  private record Kind(Activity activity, Consumer<Step> part) {}

  void run(int rank, int firstId, int count) {
    String error = "";
    try (Group group = join(rank, firstId);
        SymmetricMemory memory =
            requireNonNull(
                SymmetricMemory.builder(group, SymmetricSteps.bytesFor(count))
                    .device(plan.device())
                    .allocate()
                    .block())) {
      Line.GROUPED.say("");
      List<Kind> kinds =
          kinds(
              new GroupSteps(adapter.adapt(group)),
              new SymmetricSteps(adapter.adapt(memory), firstId));
      for (int id = firstId; id < firstId + count; id++) {
        take(kinds.get(id % kinds.size()), new Step(plan, id, rank), rank);
      }
      new Step(plan, firstId, rank).await(group.barrier());
    } catch (RelayException | Step.Hung e) {
      error = e.toString().replace('\n', ' ');
    }
    Activity.report();
    Line.UNGROUPED.say(error);
  }

  private static void take(Kind kind, Step step, int rank) {
    try {
      kind.part().accept(step);
    } catch (Step.Hung e) {
      Line.HUNG.say("step " + step.id + ", one of the " + kind.activity().label());
      throw e;
    }
    kind.activity().count(rank == Plan.SURVIVOR ? 1 : 0);
  }

  private static List<Kind> kinds(GroupSteps group, SymmetricSteps memory) {
    return List.of(
        new Kind(Activity.ALL_REDUCES, group::allReduce),
        new Kind(Activity.SYMMETRIC_PUTS, memory::put),
        new Kind(Activity.GROUP_SENDS, group::send),
        new Kind(Activity.SYMMETRIC_PUT_CANCELS, memory::cancelPut),
        new Kind(Activity.BROADCAST_CANCELS, group::cancelBroadcast),
        new Kind(Activity.SYMMETRIC_WAIT_TIMEOUTS, memory::timeOut),
        new Kind(Activity.ALL_GATHERS, group::allGather),
        new Kind(Activity.GROUP_SEND_CANCELS, group::cancelSend),
        new Kind(Activity.SYMMETRIC_GETS, memory::get),
        new Kind(Activity.GROUP_REFUSALS, group::refuse));
  }

  private Group join(int rank, int firstId) {
    GroupBuilder builder =
        Group.builder()
            .rendezvous(rendezvous)
            .hostStore(false)
            .name("from-" + firstId)
            .rank(rank)
            .worldSize(Plan.JAVA_RANKS)
            .connectTimeout(Worker.JOIN_LIMIT)
            .timeout(plan.timeout())
            .links(links -> links.sharedMemoryDirectory(sharedMemory));
    if (plan.transport().equals("nccl")) {
      builder.backend("nccl").device(plan.device());
      if (!plan.ncclLibrary().isEmpty()) {
        builder.option(RelayBuilder.NCCL_LIBRARY, plan.ncclLibrary());
      }
    } else {
      builder
          .backend("host")
          .links(links -> links.transport(plan.transport().equals("tcp") ? "tcp" : "shm"));
    }
    return requireNonNull(builder.join().block());
  }
}
