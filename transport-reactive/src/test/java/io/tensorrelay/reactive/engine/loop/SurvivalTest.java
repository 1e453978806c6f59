package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayRetry;
import io.tensorrelay.RelayStats;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.ranks.ReactiveRelay;
import io.tensorrelay.reactive.support.Jvm;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.tensor.Device;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.util.retry.Retry;

/// A relay outlives what the application does to its JVM, and leaves no operation without a signal.
class SurvivalTest {
  private static final Duration LIMIT = Duration.ofSeconds(30);

  /// Fills the heap under a running stream, and frees it again.
  static final class FullHeap {
    private static Object[] hoard;

    public static void main(String[] args) throws Exception {
      try (Pair pair = Pair.connect(builder -> builder.transport(args[0]))) {
        pair.b()
            .receive()
            .map(Numbered::take)
            .retryWhen(Retry.fixedDelay(1000, Duration.ofMillis(20)))
            .onErrorComplete()
            .subscribe();
        var unheard =
            Numbered.put(pair.b(), pair.b(), 0, TransferOptions.within(Duration.ofSeconds(1)))
                .materialize()
                .toFuture();
        Numbered.put(pair.a(), 1).block(LIMIT);

        for (long endNs = System.nanoTime() + 2_000_000_000L; System.nanoTime() < endNs; ) {
          fill();
        }
        hoard = null;
        // Past its overhead limit G1 refuses an allocation even though it could now free the heap.
        System.gc();

        assertThat(unheard.get(20, TimeUnit.SECONDS).getThrowable())
            .isInstanceOf(RelayException.class);
        Numbered.put(pair.a(), 2)
            .retryWhen(RelayRetry.safe(50, Duration.ofMillis(10)).maxBackoff(Duration.ofSeconds(1)))
            .block(LIMIT);
        System.out.println("it went on");
      }
    }

    private static void fill() {
      for (int size = 1 << 18; size > 0; ) {
        try {
          Object[] more = new Object[size];
          more[0] = hoard;
          hoard = more;
        } catch (OutOfMemoryError full) {
          size /= 8;
        }
      }
    }
  }

  /// Opens and closes pairs, and prints how much more memory the last leaves than the tenth.
  static final class ManyPairs {
    public static void main(String[] args) {
      long early = 0;
      for (int n = 0; n < Integer.parseInt(args[0]); n++) {
        if (args[1].equals("relays")) {
          useRelays();
        } else {
          useGroup();
        }
        early = n == 10 ? used() : early;
      }
      long baseline = early;
      Pair.await(() -> used() - baseline < 8 << 20, () -> used() - baseline + " bytes more");
      System.out.println("grew by " + (used() - baseline));
    }

    private static void useRelays() {
      try (Pair pair = Pair.connect(builder -> builder.transport("tcp"))) {
        Meeting.deliver(pair.a(), pair.b(), 64);
      }
    }

    private static void useGroup() {
      byte[] id = Group.builder().environment(Map.of()).newUniqueId("127.0.0.1").block(LIMIT);
      Flux.range(0, 2)
          .flatMap(rank ->
              Group.builder()
                  .environment(Map.of())
                  .uniqueId(id)
                  .rank(rank)
                  .worldSize(2)
                  .backend("host")
                  .links(links -> links.transport("tcp"))
                  .join())
          .flatMap(group -> group.barrier().then(group.closeGracefully(LIMIT)))
          .blockLast(LIMIT);
    }

    private static long used() {
      System.gc();
      return ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed()
          + ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
              .mapToLong(BufferPoolMXBean::getMemoryUsed)
              .sum();
    }
  }

  @ParameterizedTest
  @ValueSource(strings = {"shm", "tcp"})
  @Tag("slow")
  void aHeapThatWasFullForAWhileCostsNoSignal(String transport) throws Exception {
    assertThat(Jvm.run(FullHeap.class, "64m", transport)).contains("it went on");
  }

  @ParameterizedTest
  @ValueSource(strings = {"relays", "group"})
  @Tag("slow")
  @Timeout(600)
  void whatHasClosedLeavesNoMemoryBehind(String kind) throws Exception {
    String pairs = System.getProperty("tensorrelay.pairs", "100");
    assertThat(Jvm.run(ManyPairs.class, "64m", pairs, kind)).contains("grew by");
  }

  @Test
  void aTurnThatRunsOutOfMemoryFailsEverythingWithTheCauseAndTheLinkComesBack() {
    try (Pair pair = Pair.connect(_ -> {});
        Logs _ = new Logs()) {
      var waiting = Numbered.put(pair.a(), 1).toFuture();
      Loop loop = ((ReactiveRelay) pair.a()).engine().loop();
      var cutOff =
          loop.call(
                  () -> {
                    throw new OutOfMemoryError("Java heap space");
                  })
              .toFuture();

      assertThatThrownBy(waiting::join).hasMessageContaining("Java heap space");
      assertThatThrownBy(cutOff::join).hasMessageContaining("Java heap space");
      Pair.await(() -> isLinked(pair.a(), 1), () -> pair.a().transport(1, Device.cpu()));
      Pair.await(() -> isLinked(pair.b(), 0), () -> pair.b().transport(0, Device.cpu()));
      assertThat(Meeting.deliver(pair.a(), pair.b(), 64).bytes()).isEqualTo(64);
    }
  }

  @Test
  void workForWhichThereIsNoThreadStartsWhenThereIsOne() {
    AtomicInteger refusals = new AtomicInteger(2);
    Executor line =
        new Workers(
                task -> {
                  if (refusals.getAndDecrement() > 0) {
                    throw new OutOfMemoryError("unable to create native thread");
                  }
                  Workers.THREADS.execute(task);
                })
            .serial();

    var first = CompletableFuture.supplyAsync(() -> 1, line);
    var second = CompletableFuture.supplyAsync(() -> 2, line);

    assertThat(List.of(first.join(), second.join())).containsExactly(1, 2);
  }

  @Test
  void aDeadlineCountsFromTheEndOfALongCallback() {
    AtomicLong clock = new AtomicLong();
    AtomicBoolean rang = new AtomicBoolean();
    Loop loop = new Loop(clock::get, () -> {}, 0);
    loop.execute(() -> {
      clock.addAndGet(300);
      loop.execute(() -> loop.schedule(Timer.of(() -> rang.set(true)), 200));
    });
    loop.turn();

    clock.addAndGet(199);
    loop.turn();
    assertThat(rang).isFalse();
    clock.addAndGet(1);
    loop.turn();
    assertThat(rang).isTrue();
  }

  @Test
  void aSignalThatADisposedSchedulerHasDroppedStillComes() {
    Scheduler callbacks = Schedulers.newSingle("callbacks");
    try (Pair pair = Pair.connect(builder -> builder.callbacksOn(callbacks))) {
      ReactiveRelay relay = (ReactiveRelay) pair.a();
      CountDownLatch never = new CountDownLatch(1);
      callbacks.schedule(() -> {
        try {
          never.await();
        } catch (InterruptedException disposed) {
          Thread.currentThread().interrupt();
        }
      });
      var stats = relay.stats().toFuture();
      relay.engine().stats().block(LIMIT);

      callbacks.dispose();

      assertThat(stats.join()).isEqualTo(RelayStats.IDLE);
    }
  }

  private static boolean isLinked(Relay relay, int peer) {
    return !relay.transport(peer, Device.cpu()).name().equals("none");
  }
}
