package io.tensorrelay.spring;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.junit.jupiter.params.provider.Arguments.arguments;

import io.tensorrelay.Message;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// What is wrong stops the start, and is named.
@Tag("slow")
class BadSetupTest {
  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          server.listen-on=nowhere:port     | tensorrelay.server.listen-on:
          server.ssl-bundel=main            | [tensorrelay.server.ssl-bundel] were left unbound
          server.ssl-bundle=absent          | tensorrelay.server.ssl-bundle: SSL bundle name 'absent'
          server.secret=                    | tensorrelay.server.secret: the secret is empty
          server.secret=${NO_SUCH_VARIABLE} | tensorrelay.server.secret: its placeholder has no value
          server.device=tpu                 | tensorrelay.server.device: 'tpu' is not a device
          server.transport=pigeon           | tensorrelay.server: unknown transport 'pigeon'
          server.drain-timeout=-1s          | tensorrelay.server.drain-timeout:
          server.peer-timeout=soon          | 'tensorrelay.server.peer-timeout' to java.time.Duration
          server.require-client-certificates=true | tensorrelay.server: requireClientCertificates needs tls
          server.routes.ecco.queue=1        | tensorrelay.server.routes.ecco: the routes with @TensorRoute are [echo, held]
          server.routes.echo.max-calls=0    | tensorrelay.server.routes.echo: maxCalls
          server.routes.echo.batch-size=2   | Worker.echo takes no List<Message>
          clients.a.addresses=127.0.0.1:0   | tensorrelay.clients.a.addresses: a server's address needs a port
          clients.a.transport=tcp           | tensorrelay.clients.a: a client needs addresses
          clients.a.deadline=0s             | tensorrelay.clients.a.deadline: a deadline must be positive
          clients.a.adresses=127.0.0.1:1    | [tensorrelay.clients.a.adresses] were left unbound
          """)
  void aWrongProperty(String property, String complaint) {
    assertThatThrownBy(() -> App.start(Worker.class, App.ANY_PORT, "tensorrelay." + property))
        .hasStackTraceContaining(complaint);
  }

  @Test
  void aClientsUnknownTransport() {
    assertThatThrownBy(() ->
            App.start(
                List.of(),
                "tensorrelay.clients.a.addresses=127.0.0.1:1",
                "tensorrelay.clients.a.transport=pigeon"))
        .hasStackTraceContaining("tensorrelay.clients.a: unknown transport 'pigeon'");
  }

  @Test
  void aPortThatIsTaken() throws IOException {
    try (ServerSocket taken = new ServerSocket(0, 1, InetAddress.ofLiteral("127.0.0.1"))) {
      String address = "127.0.0.1:" + taken.getLocalPort();

      assertThatThrownBy(() -> App.start(Worker.class, "tensorrelay.server.listen-on=" + address))
          .hasStackTraceContaining("tensorrelay.server: cannot listen on " + address);
    }
  }

  @Test
  void anAddressWithoutRoutes() {
    assertThatThrownBy(() -> App.start(List.of(), App.ANY_PORT))
        .hasStackTraceContaining("no bean has a @TensorRoute method");
  }

  static class ReturnsText {
    @TensorRoute
    Mono<String> route(Message request) {
      return Mono.empty();
    }
  }

  static class TakesText {
    @TensorRoute
    Message route(String request) {
      return Message.of();
    }
  }

  static class NeverReplies {
    @TensorRoute
    void route(Message request) {}
  }

  static class RepliesTwice {
    @TensorRoute
    Message route(Consumer<Message> replies) {
      return Message.of();
    }
  }

  static class ReadsTwice {
    @TensorRoute
    Message route(Message request, Flux<Message> requests) {
      return request;
    }
  }

  static class HalfABatch {
    @TensorRoute
    Message route(List<Message> requests) {
      return Message.of();
    }
  }

  static class SecondEcho {
    @TensorRoute("echo")
    Message route(Message request) {
      return request;
    }
  }

  static Stream<Arguments> wrongMethods() {
    return Stream.of(
        arguments(ReturnsText.class, "it returns reactor.core.publisher.Mono<java.lang.String>"),
        arguments(TakesText.class, "it takes java.lang.String"),
        arguments(NeverReplies.class, "it must either return its replies"),
        arguments(RepliesTwice.class, "it must either return its replies"),
        arguments(ReadsTwice.class, "it can take its requests only once"),
        arguments(HalfABatch.class, "a batched route takes one List<Message>"),
        arguments(SecondEcho.class, "the route 'echo' is also that of @TensorRoute"));
  }

  @ParameterizedTest
  @MethodSource("wrongMethods")
  void aWrongMethod(Class<?> bean, String complaint) {
    assertThatThrownBy(() -> App.start(List.of(Worker.class, bean), App.ANY_PORT))
        .satisfies(failure ->
            assertThat(new SetupFailureAnalyzer().analyze(failure).getDescription())
                .startsWith("@TensorRoute " + bean.getName() + ".route: " + complaint));
  }
}
