package io.tensorrelay.tensor;

import io.tensorrelay.internal.Lease;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Supplier;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// A copy that takes its place among a tensor's leases on subscription, and runs on
/// `boundedElastic` when its turn comes.
final class AsyncCopy {
  private final Lease lease;

  /// Set by whoever ends the lease: the copy as it starts, or a cancel that comes before that.
  private final AtomicBoolean claimed = new AtomicBoolean();

  private AsyncCopy(Lease lease) {
    this.lease = lease;
  }

  static Mono<Void> of(Supplier<Lease> leasing, Runnable copy) {
    return Mono.using(
        () -> new AsyncCopy(leasing.get()),
        started ->
            started
                .lease
                .whenGranted()
                .then(
                    Mono.<Void>fromRunnable(() -> started.run(copy))
                        .subscribeOn(Schedulers.boundedElastic())),
        started -> started.run(() -> {}));
  }

  private void run(Runnable work) {
    if (claimed.compareAndSet(false, true)) {
      try (lease) {
        work.run();
      }
    }
  }
}
