package io.tensorrelay.spring;

import static org.assertj.core.api.Assertions.assertThat;

import brave.Span;
import brave.handler.MutableSpan;
import brave.handler.SpanHandler;
import brave.propagation.TraceContext;
import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.TensorClient;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.slf4j.MDC;
import org.springframework.context.annotation.Bean;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;
import reactor.core.publisher.Hooks;
import reactor.core.publisher.Mono;

/// An HTTP request that goes through each kind of handler is one trace, with a real tracer.
@Tag("slow")
class TracingTest {
  private static final String TRACE = "11112222333344445555666677778888";
  private static final String CALLER = "aaaabbbbccccdddd";

  static class Spans extends SpanHandler {
    final List<MutableSpan> ended = new CopyOnWriteArrayList<>();

    @Override
    public boolean end(TraceContext context, MutableSpan span, Cause cause) {
      return ended.add(span);
    }
  }

  @RestController
  static class Chain {
    private final TensorClient self;

    Chain(TensorClient self) {
      this.self = self;
    }

    @GetMapping("/chain")
    Mono<String> chain() {
      return self.route("reactive").call(Message.of()).map(reply -> reply.string("logged"));
    }

    @TensorRoute
    Mono<Message> reactive(Message request) {
      return self.route("custom").call(request);
    }

    @Bean
    ServerCustomizer custom() {
      return builder ->
          builder.route("custom", Route.blocking(in -> self.route("blocking").call(in).block()));
    }

    @TensorRoute
    Message blocking(Message request) {
      return self.route("last").call(request.with("logged", MDC.get("traceId"))).block();
    }

    @TensorRoute
    Message last(Message request) {
      return request;
    }

    @Bean
    static Spans spans() {
      return new Spans();
    }
  }

  @AfterEach
  void restoreReactor() {
    Hooks.disableAutomaticContextPropagation();
  }

  @ParameterizedTest
  @ValueSource(strings = {"limited", "auto"})
  void eachSpanIsTheChildOfTheOneBefore(String propagation) {
    String address = "127.0.0.1:" + Ports.free();
    try (App app =
        App.startWeb(
            Chain.class,
            "spring.reactor.context-propagation=" + propagation,
            "management.tracing.sampling.probability=1",
            "tensorrelay.server.listen-on=" + address,
            "tensorrelay.clients.self.addresses=" + address)) {
      TensorClient self = app.bean(TensorClient.class);
      Wait.until("it is ready", () -> self.health().block().getFirst().isReady());

      assertThat(app.get("/chain", "traceparent", "00-" + TRACE + "-" + CALLER + "-01").body())
          .isEqualTo(TRACE);

      List<MutableSpan> spans = app.bean(Spans.class).ended;
      Wait.untilAsserted(() -> assertThat(spans).hasSize(9));
      assertThat(spans).extracting(MutableSpan::traceId).containsOnly(TRACE);
      assertThat(descendants(CALLER, spans))
          .containsExactly(
              "SERVER http get /chain",
              "CLIENT reactive",
              "SERVER reactive",
              "CLIENT custom",
              "SERVER custom",
              "CLIENT blocking",
              "SERVER blocking",
              "CLIENT last",
              "SERVER last");
    }
  }

  /// Follows the first child of each span.
  private static List<String> descendants(String id, List<MutableSpan> spans) {
    List<String> line = new ArrayList<>();
    spans.stream()
        .filter(span -> id.equals(span.parentId()))
        .findFirst()
        .ifPresent(child -> {
          Span.Kind kind = child.kind();
          line.add(kind + " " + child.name());
          line.addAll(descendants(child.id(), spans));
        });
    return line;
  }
}
