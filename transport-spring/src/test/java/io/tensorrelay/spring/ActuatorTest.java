package io.tensorrelay.spring;

import static io.tensorrelay.spring.Statuses.assertEnds;
import static org.assertj.core.api.Assertions.assertThat;

import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import java.net.http.HttpResponse;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.springframework.boot.availability.AvailabilityChangeEvent;
import org.springframework.boot.availability.ReadinessState;
import reactor.core.Disposable;

/// Health over HTTP, and meters, of a gateway and its worker.
@Tag("slow")
class ActuatorTest {
  private App worker;
  private App gateway;
  private TensorClient client;

  @BeforeEach
  void start() {
    worker = App.startWeb(Worker.class, App.ANY_PORT);
    gateway =
        App.startWeb(
            App.Defaults.class, "tensorrelay.clients.workers.addresses=" + worker.address());
    client = gateway.bean(TensorClient.class);
  }

  @AfterEach
  void stop() {
    gateway.close();
    worker.close();
  }

  @Test
  void healthAndCallsFollowTheWorkersReadiness() {
    assertHealth(worker, "/tensorServer", 200, "\"UP\"");
    assertHealth(gateway, "", 200, "\"" + worker.address() + "\":\"ready\"");

    AvailabilityChangeEvent.publish(worker.context(), ReadinessState.REFUSING_TRAFFIC);
    assertHealth(worker, "/tensorServer", 503, "OUT_OF_SERVICE");
    assertHealth(worker, "/readiness", 503, "OUT_OF_SERVICE");
    assertHealth(gateway, "/tensorClients/workers", 503, "not ready");
    assertHealth(gateway, "/readiness", 200, "\"UP\"");
    assertEnds(Status.UNAVAILABLE, client.route("echo").call(Message.of()));

    AvailabilityChangeEvent.publish(worker.context(), ReadinessState.ACCEPTING_TRAFFIC);
    assertHealth(gateway, "/tensorClients/workers", 200, "\"UP\"");
    assertThat(client.route("echo").call(Message.of("n", 7)).block().intValue("n")).isEqualTo(7);

    // Not the whole context, which would end the event loops that both web servers share.
    worker.bean(ManagedServer.class).stop();
    assertHealth(gateway, "", 503, "\"DOWN\"");
    assertHealth(gateway, "/liveness", 200, "\"UP\"");
  }

  @Test
  void eachCallIsMeasuredAndObservedOnce() throws InterruptedException {
    client.route("echo").call(Message.of()).block();
    assertEnds(Status.UNIMPLEMENTED, client.route("absent").call(Message.of()));
    Disposable held = client.route("held").call(Message.of()).subscribe();
    worker.bean(Worker.class).entered.await();
    held.dispose();

    assertOne(gateway, "client.calls", "route", "echo", "status", "OK");
    assertOne(worker, "server.calls", "route", "echo", "status", "OK");
    assertOne(gateway, "client.requests", "route", "echo", "outcome", "OK", "client", "workers");
    assertOne(gateway, "client.requests", "route", "absent", "outcome", "ERROR");
    assertOne(gateway, "client.requests", "route", "held", "outcome", "CANCELLED");
    assertOne(worker, "server.requests", "route", "echo", "outcome", "OK");
    assertOne(worker, "server.requests", "route", "held", "outcome", "CANCELLED");
  }

  private static void assertHealth(App app, String path, int status, String text) {
    Wait.untilAsserted(() -> {
      HttpResponse<String> response = app.get("/actuator/health" + path);
      assertThat(response.body()).contains(text);
      assertThat(response.statusCode()).as(response.body()).isEqualTo(status);
    });
  }

  private static void assertOne(App app, String timer, String... tags) {
    Wait.untilAsserted(() ->
        assertThat(app.bean(MeterRegistry.class).find("tensorrelay." + timer).tags(tags).timers())
            .map(Timer::count)
            .as(timer + List.of(tags))
            .containsExactly(1L));
  }
}
