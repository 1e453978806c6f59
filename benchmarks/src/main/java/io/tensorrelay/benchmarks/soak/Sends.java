package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Operation.Way;
import io.tensorrelay.benchmarks.soak.Volley.Shot;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Gives `send` a publisher that completes, fails halfway, or is cancelled. Only the first may look
/// complete to the receiver.
final class Sends {
  private Sends() {}

  static void run(Volley volley, Drill drill) throws InterruptedException {
    List<Shot> shots = volley.shots;
    volley.load();
    boolean whole = drill == Drill.SEND_WHOLE;
    TensorStream stream =
        whole && volley.random.nextBoolean()
            ? volley.open(Way.POLLED, shots.size())
            : volley.open(whole ? shots.size() : StreamName.CUT);
    Flux<Tensor> sources = Flux.fromIterable(shots).map(volley::source);
    RuntimeException planned = new IllegalStateException("the producer fails halfway");
    Flux<Tensor> producer =
        switch (drill) {
          case SEND_FAIL -> sources.take(shots.size() / 2).concatWith(Mono.error(planned));
          case SEND_CANCEL -> sources.concatWith(Mono.never());
          default -> sources;
        };
    AtomicInteger completed = new AtomicInteger();
    CompletableFuture<?> sending =
        stream
            .send(producer)
            .doOnNext(
                _ -> shots.get(completed.getAndIncrement()).outcome().complete(Outcome.CONFIRMED))
            .doOnComplete(() -> {
              if (completed.get() != shots.size()) {
                Line.WRONG.say("the send on " + stream + " completed after " + completed);
              }
            })
            .doOnError(error -> {
              if (!error.equals(planned) && !(error instanceof RelayException)) {
                Line.WRONG.say("the send on " + stream + " failed with " + error);
              }
            })
            .then()
            .toFuture();
    if (drill == Drill.SEND_CANCEL) {
      Operation.dawdle(volley.random);
      sending.cancel(false);
    }
    if (volley.await(List.of(sending))) {
      volley.overwrite();
      shots.forEach(shot -> shot.outcome().complete(whole ? Outcome.FAILED : Outcome.CANCELLED));
    }
    stream.close();
    (whole
            ? Activity.WHOLE_SENDS
            : drill == Drill.SEND_FAIL ? Activity.FAILED_SENDS : Activity.CANCELLED_SENDS)
        .count();
  }
}
