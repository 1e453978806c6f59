package io.tensorrelay.spring;

import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.observation.transport.Kind;
import io.micrometer.observation.transport.ReceiverContext;
import io.micrometer.observation.transport.SenderContext;
import io.tensorrelay.Message;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.Handler;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.ServerCall;
import java.util.HashMap;
import java.util.Map;
import java.util.NoSuchElementException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.util.context.ContextView;

/// Makes an observation of each call on both sides. A tracer's handlers carry its span from the
/// client to the server in the call's headers. Thread-safe.
final class CallObservations {
  /// Where Spring and Reactor keep the current observation in a `Context`.
  private static final String CONTEXT_KEY = "micrometer.observation";

  private final ObservationRegistry registry;

  /// For blocking handlers, which have no `Context`.
  private final Map<ServerCall, Observation> serving = new ConcurrentHashMap<>();

  CallObservations(ObservationRegistry registry) {
    this.registry = registry;
  }

  void observe(ServerBuilder server) {
    if (!registry.isNoop()) {
      server.intercept(this::serve);
    }
  }

  void observe(String name, ClientBuilder client) {
    if (!registry.isNoop()) {
      client.intercept(
          (call, requests) -> Flux.deferContextual(context -> call(name, call, requests, context)));
    }
  }

  /// Makes the call's observation the current one on the thread of a blocking handler.
  Route.BlockingStream inScope(Route.BlockingStream handler) {
    return (call, replies) ->
        serving
            .getOrDefault(call, Observation.NOOP)
            .scopedChecked(() -> {
              handler.handle(call, replies);
            });
  }

  private Publisher<Message> serve(ServerCall call, Handler next) {
    ReceiverContext<ServerCall> receiver =
        new ReceiverContext<>((carrier, key) -> carrier.headers().get(key), Kind.SERVER);
    receiver.setCarrier(call);
    Observation observation =
        create("tensorrelay.server.requests", call.route(), receiver)
            .parentObservation(null)
            .highCardinalityKeyValue("client", call.client());
    return during(
        observation,
        () ->
            Flux.using(
                () -> {
                  serving.put(call, observation);
                  return call;
                },
                next::handle,
                serving::remove));
  }

  private Flux<Message> call(
      String client, ClientCall call, Flux<Message> requests, ContextView context) {
    Map<String, String> headers = new HashMap<>();
    SenderContext<Map<String, String>> sender =
        new SenderContext<>((_, key, value) -> headers.put(key, value), Kind.CLIENT);
    sender.setCarrier(headers);
    Observation observation =
        create("tensorrelay.client.requests", call.route(), sender)
            .parentObservation(parent(context))
            .lowCardinalityKeyValue("client", client);
    return during(
        observation,
        () -> {
          ClientCall traced =
              call.onEnd(result -> observation.highCardinalityKeyValue("server", result.server()));
          for (Map.Entry<String, String> header : headers.entrySet()) {
            traced = traced.header(header.getKey(), header.getValue());
          }
          return traced.stream(requests);
        });
  }

  private @Nullable Observation parent(ContextView context) {
    Observation parent = context.getOrDefault(CONTEXT_KEY, registry.getCurrentObservation());
    if (parent != null || serving.isEmpty() || !Thread.currentThread().isVirtual()) {
      return parent;
    }
    // A blocking route that a customizer has added runs in no scope.
    try {
      return serving.get(ServerCall.current());
    } catch (NoSuchElementException notInAHandler) {
      return null;
    }
  }

  private Observation create(String name, String route, Observation.Context context) {
    return Observation.createNotStarted(name, () -> context, registry)
        .contextualName(route)
        .lowCardinalityKeyValue("route", route);
  }

  /// Starts `observation` on subscription, and stops it before the subscriber hears of the end.
  private static Flux<Message> during(
      Observation observation, Supplier<Publisher<Message>> replies) {
    return Flux.using(
        // The outcome stays as it is unless the replies end.
        () -> observation.start().lowCardinalityKeyValue("outcome", "CANCELLED"),
        _ ->
            Flux.defer(replies)
                .doOnComplete(() -> observation.lowCardinalityKeyValue("outcome", "OK"))
                // Not doOnError, which throws what Reactor takes for fatal.
                .onErrorMap(error -> {
                  observation.lowCardinalityKeyValue("outcome", "ERROR").error(error);
                  return error;
                })
                .contextWrite(context -> context.put(CONTEXT_KEY, observation)),
        Observation::stop);
  }
}
