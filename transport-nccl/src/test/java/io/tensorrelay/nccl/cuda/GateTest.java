package io.tensorrelay.nccl.cuda;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.kit.process.Wait;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.junit.jupiter.api.Test;

class GateTest {
  private final AtomicLong nowNs = new AtomicLong();
  private final Gate gate = new Gate(nowNs::get);

  @Test
  void aWaitingFreeLetsLaunchesThroughAndRunsOnceAllAreIdle() {
    AtomicBoolean idle = new AtomicBoolean();
    AtomicInteger looks = new AtomicInteger();
    gate.add(() -> true);
    gate.add(() -> looks.incrementAndGet() > 0 && idle.get());

    CompletableFuture<Void> free = CompletableFuture.runAsync(() -> gate.whenIdle(() -> {}));
    Wait.until(
        "the free has looked ten times",
        () -> {
          if (!gate.tryEnter()) {
            throw new IllegalStateException("a waiting free kept a launch out");
          }
          gate.leave();
          return looks.get() > 10;
        });
    assertThat(free).isNotDone();

    idle.set(true);
    assertThat(free).succeedsWithin(Duration.ofSeconds(20));
  }

  @Test
  void aRunningFreeKeepsLaunchesOut() {
    AtomicBoolean entered = new AtomicBoolean(true);

    gate.whenIdle(() -> entered.set(gate.tryEnter()));

    assertThat(entered).isFalse();
    assertThat(gate.tryEnter()).isTrue();
  }

  @Test
  void callsAndFreesKeepEachOtherOut() {
    AtomicInteger looks = new AtomicInteger();
    AtomicBoolean called = new AtomicBoolean(true);
    gate.add(() -> looks.incrementAndGet() > 0);
    assertThat(gate.tryBeginCalls()).isTrue();
    CompletableFuture<Void> free =
        CompletableFuture.runAsync(() -> gate.whenIdle(() -> called.set(gate.tryBeginCalls())));
    Wait.until("the free has looked ten times", () -> looks.get() > 10);
    assertThat(gate.tryBeginCalls()).isTrue();
    gate.endCalls();
    assertThat(free).isNotDone();

    gate.endCalls();
    assertThat(free).succeedsWithin(Duration.ofSeconds(20));
    assertThat(called).isFalse();
    assertThat(gate.tryBeginCalls()).isTrue();
  }

  @Test
  void aFreeLooksAgainAfterALaunchThatWasUnderWay() {
    AtomicBoolean idle = new AtomicBoolean(true);
    AtomicInteger looks = new AtomicInteger();
    Gate.Launcher launcher =
        () -> {
          boolean answer = idle.get();
          looks.incrementAndGet();
          return answer;
        };
    gate.add(launcher);
    assertThat(gate.tryEnter()).isTrue();
    CompletableFuture<Void> free = CompletableFuture.runAsync(() -> gate.whenIdle(() -> {}));
    Wait.until("the free has seen an idle GPU", () -> looks.get() > 0);

    idle.set(false);
    gate.leave();

    Wait.until("the free has gone back to waiting", () -> looks.get() > 3);
    assertThat(free).isNotDone();
    gate.remove(launcher);
    assertThat(free).succeedsWithin(Duration.ofSeconds(20));
  }

  @Test
  void anEndingWaitsForLeadersAndHoldsOnlyThemBack() {
    AtomicBoolean idle = new AtomicBoolean();
    AtomicInteger looks = new AtomicInteger();
    Gate.Launcher dead = () -> false;
    gate.addLeader(dead);
    gate.addLeader(() -> looks.incrementAndGet() > 0 && idle.get());
    AtomicBoolean led = new AtomicBoolean(true);

    CompletableFuture<Void> ending =
        CompletableFuture.runAsync(() -> gate.end(dead, () -> led.set(gate.tryLead())));
    Wait.until("the ending has looked ten times", () -> looks.get() > 10);
    assertThat(ending).isNotDone();
    assertThat(gate.tryLead()).isFalse();
    assertThat(gate.tryEnter()).isTrue();
    gate.leave();

    idle.set(true);
    assertThat(ending).succeedsWithin(Duration.ofSeconds(20));
    assertThat(led).isFalse();
    assertThat(gate.tryLead()).isTrue();
  }

  @Test
  void anEndingWaitsASecondForALaunchThatIsUnderWay() {
    Gate ticking = new Gate(() -> nowNs.addAndGet(10_000_000));
    assertThat(ticking.tryLead()).isTrue();

    ticking.end(() -> false, () -> assertThat(nowNs).hasValueBetween(1_000_000_000, 1_100_000_000));
  }

  @Test
  void anEndingThatDoesNotReturnLetsLeadersGoOn() {
    gate.end(
        () -> false,
        () -> {
          assertThat(gate.tryLead()).isFalse();
          nowNs.addAndGet(Duration.ofSeconds(5).toNanos());
          assertThat(gate.tryLead()).isTrue();
        });
  }

  @Test
  void aFailedFreeOpensTheGate() {
    assertThatThrownBy(() ->
            gate.whenIdle(() -> {
              throw new NativeFailureException("cuMemFree");
            }))
        .isInstanceOf(NativeFailureException.class);

    assertThat(gate.tryBeginCalls()).isTrue();
    assertThat(gate.tryEnter()).isTrue();
  }
}
