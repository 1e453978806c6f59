package io.tensorrelay.spring;

import static io.tensorrelay.spring.Statuses.assertEnds;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.service.ClientInterceptor;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.context.annotation.Bean;
import reactor.core.publisher.Mono;

@Tag("slow")
class ClientsTest {
  record Users(
      @Qualifier("knows") TensorClient knows, @Qualifier("guesses") TensorClient guesses) {}

  static class Extras {
    @Bean
    ClientInterceptor tenant() {
      return (call, requests) -> call.header("tenant", "blue").stream(requests);
    }

    @Bean
    ClientCustomizer secrets() {
      return (name, builder) -> builder.secret(name.equals("knows") ? "sesame" : "barley");
    }
  }

  @Test
  void eachNameIsABeanWithItsOwnSettingsThatClosesWithTheContext() {
    try (App worker = App.start(Worker.class, App.ANY_PORT, "tensorrelay.server.secret=sesame")) {
      Users users;
      try (App gateway =
          App.start(
              List.of(Users.class, Extras.class),
              "tensorrelay.clients.knows.addresses=" + worker.address(),
              "tensorrelay.clients.guesses.addresses[0]=" + worker.address())) {
        users = gateway.bean(Users.class);

        assertThat(echo(users.knows()).block().string("tenant")).isEqualTo("blue");
        assertEnds(Status.UNAVAILABLE, echo(users.guesses()));
        assertThat(gateway.bean(ManagedServer.class).isRunning()).isFalse();
      }
      assertEnds(Status.UNAVAILABLE, echo(users.knows()));
    }
  }

  @Test
  void theDeadlineBoundsEveryCall() {
    try (App worker = App.start(Worker.class, App.ANY_PORT);
        App gateway =
            App.start(
                List.of(),
                "tensorrelay.clients.workers.addresses=" + worker.address(),
                "tensorrelay.clients.workers.deadline=200ms")) {
      assertEnds(
          Status.DEADLINE_EXCEEDED,
          gateway.bean(TensorClient.class).route("held").call(Message.of()));
    }
  }

  @Test
  void anSslBundleGivesTls(@TempDir Path folder) {
    Path store = folder.resolve("keys.p12");
    String keytool = Path.of(System.getProperty("java.home"), "bin", "keytool").toString();
    String options =
        "-genkeypair -keyalg EC -dname CN=test -ext san=ip:127.0.0.1 -storepass secret";
    List<String> command =
        Stream.of(List.of(keytool, "-keystore", store.toString()), List.of(options.split(" ", -1)))
            .flatMap(List::stream)
            .toList();
    try (Spawned keys = new Spawned(folder, Map.of(), command)) {
      keys.assertSucceeds(Duration.ofSeconds(30));
    }
    String bundles =
        """
        spring.ssl.bundle.jks.both.keystore.location=file:STORE
        spring.ssl.bundle.jks.both.keystore.password=secret
        spring.ssl.bundle.jks.both.truststore.location=file:STORE
        spring.ssl.bundle.jks.both.truststore.password=secret
        spring.ssl.bundle.jks.keyless.truststore.location=file:STORE
        spring.ssl.bundle.jks.keyless.truststore.password=secret
        """
            .replace("STORE", store.toString());
    String server =
        """
        tensorrelay.server.ssl-bundle=both
        tensorrelay.server.require-client-certificates=true
        """;
    String clients =
        """
        tensorrelay.clients.knows.addresses=ADDRESS
        tensorrelay.clients.knows.ssl-bundle=both
        tensorrelay.clients.guesses.addresses=ADDRESS
        tensorrelay.clients.guesses.ssl-bundle=keyless
        """;

    try (App worker = App.start(Worker.class, lines(bundles + server + App.ANY_PORT));
        App gateway =
            App.start(Users.class, lines(bundles + clients.replace("ADDRESS", worker.address())))) {
      assertThat(echo(gateway.bean(Users.class).knows()).block().intValue("n")).isEqualTo(7);
      assertEnds(Status.UNAVAILABLE, echo(gateway.bean(Users.class).guesses()));
    }
  }

  private static String[] lines(String text) {
    return text.lines().toArray(String[]::new);
  }

  private static Mono<Message> echo(TensorClient client) {
    return client.route("echo").call(Message.of("n", 7));
  }
}
