package io.tensorrelay.spring;

import static io.tensorrelay.spring.Statuses.assertEnds;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.ServerInterceptor;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import org.aopalliance.intercept.MethodInterceptor;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.context.annotation.Bean;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Each kind of method, in one application.
class RoutesTest {
  private static App app;
  private static TensorClient client;

  static class Model {
    final AtomicBoolean hanging = new AtomicBoolean();

    @TensorRoute
    Message blocking(Message request, ServerCall call) {
      return request
          .with("virtual", Thread.currentThread().isVirtual())
          .with("route", call.route());
    }

    @TensorRoute("named")
    Flux<Message> reactive(Message request) {
      return Flux.range(0, request.intValue("n")).map(i -> Message.of("n", i));
    }

    @TensorRoute
    Mono<Message> count(Flux<Message> requests) {
      return requests.count().map(count -> Message.of("n", count));
    }

    @TensorRoute
    void stream(Consumer<Message> replies, Message request) {
      for (int i = 0; i < request.intValue("n"); i++) {
        replies.accept(Message.of("n", i));
      }
    }

    @TensorRoute
    List<Message> batch(List<Message> requests) {
      return requests.stream().map(request -> request.with("size", requests.size())).toList();
    }

    @TensorRoute
    Mono<Message> hang() {
      return Mono.<Message>never()
          .doFirst(() -> hanging.set(true))
          .doOnCancel(() -> hanging.set(false));
    }

    @TensorRoute
    Mono<Message> missing() {
      throw Status.NOT_FOUND.error("no such thing");
    }

    @TensorRoute
    Message checked() throws IOException {
      throw new IOException("a disk");
    }

    @TensorRoute
    Message nothing() {
      return null;
    }
  }

  public static class Advised {
    @TensorRoute
    public Message advised(Message request) {
      return request;
    }
  }

  static class Extras {
    @Bean
    Advised advised() {
      ProxyFactory proxies = new ProxyFactory(new Advised());
      proxies.addAdvice(
          (MethodInterceptor)
              invocation ->
                  invocation.proceed() instanceof Message reply
                      ? reply.with("advice", true)
                      : null);
      return (Advised) proxies.getProxy();
    }

    @Bean
    ServerInterceptor guard() {
      return (call, next) ->
          call.headers().containsKey("banned")
              ? Mono.error(Status.PERMISSION_DENIED.error("banned"))
              : next.handle(call);
    }

    @Bean
    ServerCustomizer echo() {
      return builder -> builder.route("echo", ServerCall::requests);
    }
  }

  @BeforeAll
  static void start() {
    app =
        App.start(
            List.of(Model.class, Extras.class),
            App.ANY_PORT,
            "spring.main.lazy-initialization=true",
            "tensorrelay.server.max-message-size=1MB",
            "tensorrelay.server.routes.batch.batch-size=3",
            "tensorrelay.server.routes.batch.batch-delay=1h",
            "tensorrelay.server.routes.hang.max-calls=1",
            "tensorrelay.server.routes.hang.queue=0");
    client = app.newClient();
  }

  @AfterAll
  static void stop() {
    client.close();
    app.close();
  }

  @Test
  void aMethodThatReturnsAMessageMayBlock() {
    Message reply =
        client.route("blocking").call(Message.of("ids", Tensor.of(new int[] {1, 2}))).block();

    assertThat(reply.tensor("ids").toIntArray()).containsExactly(1, 2);
    assertThat(reply.booleanValue("virtual")).isTrue();
    assertThat(reply.string("route")).isEqualTo("blocking");
  }

  @ParameterizedTest
  @CsvSource({"named", "stream"})
  void repliesAreStreamed(String route) {
    assertThat(
            client.route(route).stream(Message.of("n", 3)).map(r -> r.intValue("n")).toIterable())
        .containsExactly(0, 1, 2);
  }

  @Test
  void requestsAreStreamed() {
    Flux<Message> requests = Flux.range(0, 5).map(i -> Message.of("n", i));

    assertThat(client.route("count").call(requests).block().intValue("n")).isEqualTo(5);
  }

  @Test
  void batchesHaveTheSizeOfTheirProperty() {
    List<Message> replies =
        Flux.range(0, 3)
            .flatMapSequential(i -> client.route("batch").call(Message.of("n", i)))
            .collectList()
            .block();

    assertThat(replies).extracting(reply -> reply.intValue("n")).containsExactly(0, 1, 2);
    assertThat(replies).extracting(reply -> reply.intValue("size")).containsOnly(3);
  }

  @Test
  void aFullRouteRefusesAndAHangUpCancels() {
    AtomicBoolean hanging = app.bean(Model.class).hanging;
    Disposable first = client.route("hang").call(Message.of()).subscribe();
    Wait.until("the first call runs", hanging::get);

    assertEnds(Status.RESOURCE_EXHAUSTED, client.route("hang").call(Message.of()));
    first.dispose();
    Wait.until("the handler is cancelled", () -> !hanging.get());
  }

  @ParameterizedTest
  @CsvSource({
    "missing, NOT_FOUND",
    "named, INVALID_ARGUMENT",
    "stream, INVALID_ARGUMENT",
    "checked, UNKNOWN",
    "nothing, UNKNOWN",
    "reactive, UNIMPLEMENTED"
  })
  void whatAMethodThrowsDecidesTheStatus(String route, Status status) {
    assertEnds(status, client.route(route).call(Message.of()));
  }

  @Test
  void theAdviceOfAProxyRuns() {
    assertThat(client.route("advised").call(Message.of()).block().booleanValue("advice")).isTrue();
  }

  @Test
  void interceptorsAndPropertiesCoverTheRoutesOfCustomizers() {
    assertThat(client.route("echo").call(Message.of("n", 7)).block().intValue("n")).isEqualTo(7);
    assertEnds(
        Status.PERMISSION_DENIED, client.route("echo").header("banned", "yes").call(Message.of()));
    assertEnds(
        Status.RESOURCE_EXHAUSTED,
        client.route("echo").call(Message.of("large", Tensor.of(new byte[2 << 20]))));
  }
}
