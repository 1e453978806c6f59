package io.tensorrelay.cli;

import io.tensorrelay.Message;
import io.tensorrelay.service.Status;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The route `ticks`, which sends `count` messages `every_ms` apart.
final class Ticks {
  private static final int MAX_COUNT = 1_000_000_000;
  private static final int MAX_EVERY_MS = 86_400_000;

  private Ticks() {}

  static Flux<Message> answer(Message request) {
    long count = request.has("count") ? request.longValue("count") : 1;
    double everyMs = request.has("every_ms") ? request.doubleValue("every_ms") : 0;
    checkRange(request, "count", (double) count, MAX_COUNT);
    checkRange(request, "every_ms", everyMs, MAX_EVERY_MS);

    // Each is due at a time after the start, so a late one delays no other. Flux.interval would
    // fail a slow client.
    long startNs = nowNs();
    return Flux.range(0, (int) count)
        .concatMap(tick -> {
          long waitNs = (long) (tick * everyMs * 1e6) - (nowNs() - startNs);
          Message reply = Message.of("tick", tick);
          return waitNs > 0
              ? Mono.delay(Duration.ofNanos(waitNs)).thenReturn(reply)
              : Mono.just(reply);
        });
  }

  private static void checkRange(Message request, String name, double value, int max) {
    if (Double.isNaN(value) || value < 0 || value > max) {
      throw Status.INVALID_ARGUMENT.error(
          "'" + name + "' must be from 0 to " + max + ", not '" + request.string(name) + "'");
    }
  }

  /// By the clock of `Mono.delay`.
  private static long nowNs() {
    return Schedulers.parallel().now(TimeUnit.NANOSECONDS);
  }
}
