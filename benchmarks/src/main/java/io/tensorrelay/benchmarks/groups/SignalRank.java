package io.tensorrelay.benchmarks.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Recorder;
import io.tensorrelay.benchmarks.harness.Worker;
import io.tensorrelay.group.Group;
import io.tensorrelay.symmetric.OneSided;
import io.tensorrelay.symmetric.Signal;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One process of a [SignalSubject]. The sender times one operation at a time, in batches.
///
/// For a round trip, the receiver asks for a batch of waits and answers before the sender starts.
public final class SignalRank implements Worker.Side {
  private static final int BATCH = 60;
  private static final long DATA = 4096;
  private static final List<Signal> PING = List.of(new Signal(Plan.RECEIVER, 0));
  private static final List<Signal> PONG = List.of(new Signal(Plan.SENDER, 0));

  private final Group group;
  private final boolean onGpu;
  private int count;

  private SignalRank(Group group, boolean onGpu) {
    this.group = group;
    this.onGpu = onGpu;
  }

  /// Takes the rank, the session's folder, the provider and the idle strategy.
  public static void main(String[] args) {
    int rank = Integer.parseInt(args[0]);
    GroupSubject hosts = new GroupSubject("host", 2, true, IdleStrategy.valueOf(args[3]), "");
    Worker.serve(
        rank, () -> new SignalRank(hosts.join(rank, Path.of(args[1])), !args[2].equals("shm")));
  }

  @Override
  public String run(Plan plan) {
    Device device = onGpu ? Device.cuda(group.rank() % Math.max(1, Machine.gpus())) : Device.cpu();
    long stride = Math.ceilDiv(plan.bytes(), DATA) * DATA;
    boolean sends = group.rank() == Plan.SENDER;
    count = 0;
    try (SymmetricMemory memory =
        requireNonNull(
            SymmetricMemory.builder(group, DATA + Payload.GPU_SOURCES * stride)
                .device(device)
                .allocate()
                .block())) {
      List<Tensor> slots =
          IntStream.range(0, Payload.GPU_SOURCES)
              .mapToObj(i ->
                  memory.view(group.rank(), DType.UINT8, Shape.of(plan.bytes()), DATA + i * stride))
              .toList();
      IntStream.range(0, sends ? slots.size() : 0)
          .forEach(i -> Payload.fill(slots.get(i), plan.seed() + i));
      Recorder recorder = new Recorder(plan);
      do {
        batch(plan, memory, slots, recorder);
      } while (Chain.goesOn(group, recorder));
      if (!sends) {
        memory.await(PING, count).block();
        if (plan.kind() == Case.SIGNAL) {
          Payload.check(slots.getFirst(), plan.seed() + count % slots.size());
        }
      }
      slots.forEach(Tensor::close);
      return sends
          ? recorder.report() + " transport=" + memory.provider() + " device=" + device
          : "";
    }
  }

  private void batch(Plan plan, SymmetricMemory memory, List<Tensor> sources, Recorder recorder) {
    boolean roundTrip = plan.kind() == Case.ROUND_TRIP;
    if (group.rank() == Plan.RECEIVER) {
      OneSided queued = memory.whenQueued();
      // An answer completes only once its wait has passed, so the barrier cannot wait for them.
      Flux<Void> answers =
          Flux.range(count + 1, roundTrip ? BATCH : 0)
              .flatMap(value -> queued.await(PING, value).and(queued.write(PONG, value)), BATCH);
      count += BATCH;
      Mono.when(answers, group.barrier()).block();
      return;
    }
    group.barrier().block();
    Chain.run(
        BATCH,
        recorder,
        () ->
            roundTrip
                ? memory.writeThenAwait(PING, PONG, ++count)
                : memory.put(sources.get(++count % sources.size()), DATA, PING.getFirst(), count));
  }

  @Override
  public void close() {
    group.close();
  }
}
