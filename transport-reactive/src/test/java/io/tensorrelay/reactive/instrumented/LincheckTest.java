package io.tensorrelay.reactive.instrumented;

import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.credit.CreditPool;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.jetbrains.lincheck.Lincheck;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/// Explores the interleavings of the two things that callers' threads share with the loop.
@Tag("instrumented")
@Timeout(180)
class LincheckTest {
  private static final int INTERLEAVINGS = 200;
  private static final MemorySegment MEMORY = Arena.global().allocate(8);

  private static void together(Runnable... actions) {
    Thread[] threads = new Thread[actions.length];
    Throwable[] failure = new Throwable[1];
    for (int i = 0; i < actions.length; i++) {
      Runnable action = actions[i];
      threads[i] =
          new Thread(() -> {
            try {
              action.run();
            } catch (RuntimeException | AssertionError e) {
              failure[0] = e;
            }
          });
      threads[i].start();
    }
    try {
      for (Thread thread : threads) {
        thread.join();
      }
    } catch (InterruptedException e) {
      throw new AssertionError(e);
    }
    if (failure[0] != null) {
      throw new AssertionError(failure[0]);
    }
  }

  /// Not AssertJ, whose every step Lincheck would explore too.
  private static void check(boolean condition, String claim) {
    if (!condition) {
      throw new AssertionError("not true: " + claim);
    }
  }

  @ParameterizedTest(name = "{0} credits")
  @ValueSource(ints = {1, 2, 3})
  void theCreditPoolKeepsItsBoundsAndLosesNothing(int capacity) {
    Lincheck.runConcurrentTest(
        INTERLEAVINGS,
        () -> {
          CreditPool pool = new CreditPool(capacity, 100);
          AtomicInteger holders = new AtomicInteger();
          AtomicInteger served = new AtomicInteger();
          Runnable user =
              () -> {
                CreditPool.Credit credit = pool.tryAcquire(40);
                if (credit != null) {
                  served.incrementAndGet();
                  check(
                      holders.incrementAndGet() <= Math.min(capacity, 2),
                      "credits and bytes are bounded");
                  holders.decrementAndGet();
                  credit.release();
                }
              };
          together(user, user, user);
          check(served.get() >= Math.min(capacity, 2), "nobody is refused while there is room");
          check(pool.inUse() == 0 && pool.bytesInFlight() == 0, "everything came back");
        });
  }

  @Test
  void aHandleThatIsClosedTwiceWhileItIsRetainedIsReleasedOnceAndNotEarly() {
    Lincheck.runConcurrentTest(
        INTERLEAVINGS,
        () -> {
          AtomicInteger releases = new AtomicInteger();
          Tensor tensor = Tensor.wrap(MEMORY, DType.UINT8, Shape.of(8), releases::incrementAndGet);
          together(
              tensor::close,
              tensor::close,
              () -> {
                try (Tensor _ = tensor.retain()) {
                  check(releases.get() == 0, "a handle keeps the memory");
                } catch (IllegalStateException e) {
                  check(tensor.isClosed(), "only a closed handle refuses");
                }
              });
          check(releases.get() == 1, "it is released once");
        });
  }

  @Test
  void leasesKeepTheMemoryPastCloseAndWritersTakeTurns() {
    Lincheck.runConcurrentTest(
        INTERLEAVINGS,
        () -> {
          AtomicInteger releases = new AtomicInteger();
          AtomicInteger writers = new AtomicInteger();
          Tensor tensor = Tensor.wrap(MEMORY, DType.UINT8, Shape.of(8), releases::incrementAndGet);
          Runnable transfer =
              () -> {
                try (Lease lease = Tensors.lease(tensor, true)) {
                  if (lease.isGranted()) {
                    check(writers.incrementAndGet() == 1, "one writes at a time");
                    writers.decrementAndGet();
                  }
                  check(releases.get() == 0, "a lease keeps the memory");
                } catch (IllegalStateException e) {
                  check(tensor.isClosed(), "only a closed handle refuses");
                }
              };
          together(transfer, transfer, tensor::close);
          check(releases.get() == 1, "it is released once");
        });
  }

  @Test
  void aReleaseThatChecksAndThenActsIsCaught() {
    assertThatThrownBy(() ->
            Lincheck.runConcurrentTest(
                INTERLEAVINGS,
                () -> {
                  CreditPool pool = new CreditPool(2, 100);
                  CreditPool.Credit credit = pool.tryAcquire(40);
                  AtomicBoolean held = new AtomicBoolean(true);
                  Runnable release =
                      () -> {
                        if (held.get()) {
                          held.set(false);
                          credit.release();
                        }
                      };
                  together(release, release);
                }))
        .isInstanceOf(AssertionError.class)
        .hasMessageContaining("Queue full");
  }
}
