package io.tensorrelay.spring;

import static io.tensorrelay.spring.Statuses.assertEnds;
import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.core.instrument.MeterRegistry;
import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.ApplicationArguments;
import org.springframework.boot.ApplicationRunner;
import reactor.core.publisher.Mono;

@Tag("slow")
class LifecycleTest {
  /// Where an application loads its model.
  static class WarmUp implements ApplicationRunner {
    private final ManagedServer server;
    Health seen;

    WarmUp(ManagedServer server) {
      this.server = server;
    }

    @Override
    public void run(ApplicationArguments arguments) {
      try (TensorClient client = TensorClient.to("127.0.0.1:" + server.address().getPort())) {
        seen = client.health().block().getFirst();
      }
    }
  }

  @Test
  void itListensButTakesNoCallsUntilTheRunnersHaveRun() {
    try (App app = App.start(List.of(Worker.class, WarmUp.class), App.ANY_PORT);
        TensorClient client = app.newClient()) {
      assertThat(app.bean(WarmUp.class).seen.problem()).contains("not ready");
      assertThat(client.health().block().getFirst().isReady()).isTrue();
    }
  }

  @Test
  void closingLetsARunningCallFinishAndRefusesNewOnes() throws InterruptedException {
    try (App app = App.start(Worker.class, App.ANY_PORT);
        TensorClient client = app.newClient()) {
      Worker worker = app.bean(Worker.class);
      CompletableFuture<Message> running = client.route("held").call(Message.of("n", 7)).toFuture();
      worker.entered.await();

      Thread closing = Thread.ofPlatform().start(app::close);
      Wait.until("it drains", () -> !client.health().block().getFirst().isReady());
      assertEnds(Status.UNAVAILABLE, client.route("echo").call(Message.of()));
      assertThat(closing.isAlive()).isTrue();
      worker.mayLeave.countDown();

      assertThat(running.join().intValue("n")).isEqualTo(7);
      closing.join();
    }
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"tensorrelay.server.drain-timeout", "spring.lifecycle.timeout-per-shutdown-phase"})
  void theShorterTimeoutEndsACallThatGoesOn(String timeout) throws InterruptedException {
    App app =
        App.start(
            Worker.class,
            App.ANY_PORT,
            "tensorrelay.server.drain-timeout=1h",
            "spring.lifecycle.timeout-per-shutdown-phase=1h",
            timeout + "=100ms");
    try (TensorClient client = app.newClient()) {
      CompletableFuture<Message> running = client.route("held").call(Message.of()).toFuture();
      app.bean(Worker.class).entered.await();

      app.close();

      assertEnds(Status.UNAVAILABLE, Mono.fromFuture(running));
    }
  }

  /// As Spring's test framework does to a context that it has cached.
  @Test
  void itServesAndMeasuresAgainAfterAPause() {
    try (App app = App.start(Worker.class, App.ANY_PORT)) {
      app.context().pause();
      assertThat(app.bean(ManagedServer.class).isReady()).isFalse();
      app.context().restart();

      try (TensorClient client = app.newClient()) {
        assertThat(client.route("echo").call(Message.of("n", 7)).block().intValue("n"))
            .isEqualTo(7);
      }
      assertThat(app.bean(MeterRegistry.class).get("tensorrelay.server.calls.running").gauges())
          .hasSize(2);
    }
  }

  @Test
  void itCanBeTurnedOff() {
    try (App app = App.start(Worker.class, App.ANY_PORT, "tensorrelay.server.enabled=false")) {
      assertThat(app.bean(ManagedServer.class).isRunning()).isFalse();
    }
  }
}
