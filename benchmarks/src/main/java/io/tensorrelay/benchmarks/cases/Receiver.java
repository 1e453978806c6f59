package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Costs;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Schedulers;

/// The receiving side of a trial between two processes.
final class Receiver {
  private Receiver() {}

  static String run(Trial trial, boolean checkFirst) throws InterruptedException {
    if (checkFirst) {
      receiveChecked(trial);
    }
    List<TensorStream> streams = trial.open();
    String report =
        switch (trial.plan().kind()) {
          case IDLE -> Metric.RECEIVER_CPU_PERCENT + "=" + Costs.idlePercent(trial.plan());
          case PAGES -> PagesCase.receive(trial, streams.getFirst());
          case PARKED ->
              Costs.withCpu(
                  trial.plan(), Metric.RECEIVER_CPU_PERCENT, () -> receiveTimed(trial, streams));
          default -> receiveTimed(trial, streams);
        };
    Trial.forAll(streams, stream -> stream.closingAttributes().then(stream.end())).block();
    return report;
  }

  private static void receiveChecked(Trial trial) {
    TensorStream stream = trial.checked();
    AtomicLong received = new AtomicLong();
    stream
        .receive()
        .transform(Discards.publishOn(Schedulers.boundedElastic(), 1))
        .doOnNext(tensor -> {
          try (tensor) {
            Checker.checkSize(tensor, trial.plan().bytes());
            Payload.check(tensor, trial.checkedKey(received.getAndIncrement()));
          }
        })
        .transform(Discards::close)
        .blockLast();
    stream.end().block();
  }

  private static Flux<Tensor> tensorsOf(Trial trial, TensorStream stream) {
    return trial.plan().kind() == Case.LEND ? stream.borrow() : stream.receive();
  }

  private static String receiveTimed(Trial trial, List<TensorStream> streams) {
    List<Checker> checkers =
        IntStream.range(0, streams.size()).mapToObj(i -> new Checker(trial, i)).toList();
    long heap = Costs.heapBytes();
    Trial.forAll(
            checkers, each -> tensorsOf(trial, streams.get(each.stream())).doOnNext(each).then())
        .block();
    heap = Costs.heapBytes() - heap;
    checkers.forEach(Checker::finish);
    long received = checkers.stream().mapToLong(Checker::received).sum();
    return Metric.RECEIVER_HEAP_BYTES + "=" + (double) heap / received;
  }
}
