package io.tensorrelay.benchmarks;

import io.tensorrelay.Discards;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The receiving side of a run, which checks the data.
final class Receiver {
  /// What it ends a stream with when all was right.
  static final Map<String, String> VERDICT = Map.of("data", "right");

  private final Plan plan;
  private final TensorStream stream;
  private final int index;
  private long received;

  /// The latest tensor on a GPU, which is read only when the timing is over.
  private @Nullable Tensor latest;

  private Receiver(Plan plan, TensorStream stream, int index) {
    this.plan = plan;
    this.stream = stream;
    this.index = index;
  }

  static long checkedKey(Plan plan, long transfer) {
    return plan.seed() - 1 - transfer;
  }

  static void run(Relay relay, Plan plan) {
    TensorStream checked = relay.stream(Plan.SENDER, Plan.CHECKED);
    Receiver first = new Receiver(plan, checked, 0);
    checked
        .receive()
        .publishOn(Schedulers.boundedElastic(), 1)
        .doOnNext(first::checkWhole)
        .transform(Discards::close)
        .blockLast();
    checked.end(VERDICT).block();

    List<Receiver> timed =
        IntStream.range(0, plan.streams())
            .mapToObj(i -> new Receiver(plan, relay.stream(Plan.SENDER, Plan.TIMED + i), i))
            .toList();
    Flux.fromIterable(timed).flatMap(Receiver::receiveTimed, timed.size()).blockLast();
    timed.forEach(Receiver::finish);
  }

  private void checkWhole(Tensor tensor) {
    try (tensor) {
      checkSize(tensor);
      Payload.check(tensor, checkedKey(plan, received++));
    }
  }

  private Mono<Void> receiveTimed() {
    return stream.receive().doOnNext(this::accept).then();
  }

  private void accept(Tensor tensor) {
    long transfer = received++;
    checkSize(tensor);
    if (tensor.device().isGpu()) {
      if (latest != null) {
        latest.close();
      }
      latest = tensor;
      return;
    }
    try (tensor) {
      Payload.checkStamp(tensor.segment(), Payload.key(plan, index, transfer, false));
    }
  }

  private void checkSize(Tensor tensor) {
    if (tensor.byteSize() != plan.bytes()) {
      throw new IllegalStateException("wrong data: " + tensor + " is not " + plan.bytes() + " B");
    }
  }

  private void finish() {
    try (Tensor last = latest) {
      if (last != null) {
        Payload.check(last, Payload.key(plan, index, received - 1, true));
      }
    }
    stream.end(VERDICT).block();
  }
}
