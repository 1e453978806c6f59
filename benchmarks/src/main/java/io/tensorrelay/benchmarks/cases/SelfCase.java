package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.Relay;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/// A rank that sends to itself, on its default stream.
final class SelfCase {
  private SelfCase() {}

  static String run(Trial trial) throws InterruptedException {
    Relay relay = trial.relay();
    Checker checker = new Checker(trial, 0);
    // The default stream does not end, so an empty tensor marks the end of the trial.
    CompletableFuture<?> received =
        relay
            .receive(trial.peer())
            .takeWhile(SelfCase::isTimed)
            .doOnNext(checker)
            .then()
            .toFuture();
    String report;
    try (Tensor mark = relay.allocate(DType.UINT8, Shape.of(0))) {
      report = Sender.measure(trial, List.of(relay.to(trial.peer())));
      relay.put(trial.peer(), mark).block();
    } catch (RelayException e) {
      // A failed check is the better reason.
      var _ = received.getNow(null);
      throw e;
    }
    var _ = received.join();
    checker.finish();
    return report;
  }

  private static boolean isTimed(Tensor tensor) {
    if (tensor.byteSize() > 0) {
      return true;
    }
    tensor.close();
    return false;
  }
}
