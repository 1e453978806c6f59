package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.benchmarks.soak.Volley.Shot;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/// Ends a stream or the whole relay under its puts, and overwrites their sources at once.
final class Revocations {
  private Revocations() {}

  static void run(Volley volley, Drill drill) throws InterruptedException {
    Relay relay = volley.sender.relay();
    volley.load();
    TensorStream stream = volley.open(StreamName.CUT);
    for (Shot shot : volley.shots) {
      try (Tensor source = volley.source(shot)) {
        var _ = shot.follow(stream.put(source), true);
      }
    }
    Activity.PUTS.count(volley.shots.size());
    Operation.dawdle(volley.random);
    Activity done =
        switch (drill) {
          case STREAM_CANCEL -> {
            stream.cancel("the drill cancels it");
            yield Activity.STREAM_CANCELS;
          }
          case STREAM_FAIL -> {
            stream.fail(new IllegalStateException("the drill fails it"));
            yield Activity.STREAM_FAILS;
          }
          case STREAM_CLOSE -> {
            stream.close();
            yield Activity.STREAM_CLOSES;
          }
          case CLEANUP -> {
            relay.cleanup(stream.name());
            yield Activity.CLEANUPS;
          }
          case RELAY_CLOSE -> {
            // A close that lets the puts finish would leave none to overwrite.
            CompletableFuture<?> closed = relay.closeGracefully(Duration.ZERO).toFuture();
            if (volley.random.nextBoolean()) {
              volley.await(List.of(closed));
            }
            yield Activity.RELAY_CLOSES;
          }
          default -> throw new IllegalArgumentException(drill + " revokes nothing");
        };
    volley.overwrite();
    done.count();
    volley.awaitOutcomes();
  }
}
