package io.tensorrelay.samples.server;

import static java.util.stream.Collectors.joining;

import io.netty.channel.ChannelOption;
import io.tensorrelay.Discards;
import io.tensorrelay.Relay;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.tensor.Tensor;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.http.MediaType;
import org.springframework.http.codec.ServerSentEvent;
import org.springframework.http.server.reactive.ReactorHttpHandlerAdapter;
import org.springframework.http.server.reactive.ServerHttpRequestDecorator;
import org.springframework.web.reactive.function.BodyInserters;
import org.springframework.web.reactive.function.server.RouterFunctions;
import org.springframework.web.reactive.function.server.ServerRequest;
import org.springframework.web.reactive.function.server.ServerResponse;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.netty.DisposableServer;
import reactor.netty.http.server.HttpServer;
import reactor.netty.http.server.HttpServerRequest;
import tools.jackson.core.io.JsonStringEncoder;

/// The HTTP side. A client's socket is the demand of its request, and closing it is the cancel.
public final class TokenServer {
  // The kernel would let a producer run megabytes ahead of a client that has stopped reading.
  private static final int SEND_BUFFER_BYTES = 16 << 10;
  // Room for the longest prompt, percent-encoded.
  private static final int REQUEST_LINE_BYTES = 16 << 10;
  private static final int EVENTS_AHEAD = 32;

  private final Relay relay;
  private final AtomicLong tokens = new AtomicLong();

  private TokenServer(Relay relay) {
    this.relay = relay;
  }

  public static DisposableServer listen(Relay relay, InetSocketAddress address) {
    TokenServer server = new TokenServer(relay);
    var routes =
        RouterFunctions.route()
            .GET("/generate", server::generate)
            .GET("/stats", _ -> server.stats())
            .build();
    return HttpServer.create()
        .host(address.getHostString())
        .port(address.getPort())
        .childOption(ChannelOption.SO_SNDBUF, SEND_BUFFER_BYTES)
        .httpRequestDecoder(decoder -> decoder.maxInitialLineLength(REQUEST_LINE_BYTES))
        .handle(new ReactorHttpHandlerAdapter(RouterFunctions.toHttpHandler(routes)))
        .bindNow();
  }

  private Mono<ServerResponse> generate(ServerRequest request) {
    Prompt prompt;
    try {
      prompt = Prompt.from(request.queryParams().toSingleValueMap());
    } catch (IllegalArgumentException e) {
      return ServerResponse.badRequest().bodyValue(e.getMessage() + "\n");
    }
    // The client's port lets it find its request in the logs.
    String name =
        request.remoteAddress().map(InetSocketAddress::getPort).orElse(0) + "-" + UUID.randomUUID();
    Flux<ServerSentEvent<String>> events =
        Stage.HEAD
            .ask(relay, name, prompt)
            .doFinally(_ -> RequestLog.stopped("server", name))
            .map(this::toEvent)
            .transform(Discards::close)
            .concatWithValues(event("done", "{}"))
            .onErrorResume(RelayException.class, e -> Mono.just(event("error", toJson(e))))
            .publishOn(eventLoopOf(request), EVENTS_AHEAD);
    return ServerResponse.ok().body(BodyInserters.fromServerSentEvents(events));
  }

  /// Reactor Netty writes each event through a `concatWith`, which can lose a request that races
  /// with an element from another thread. The response would then stall for good.
  private static Scheduler eventLoopOf(ServerRequest request) {
    HttpServerRequest http =
        ServerHttpRequestDecorator.getNativeRequest(request.exchange().getRequest());
    List<Executor> loop = new ArrayList<>(1);
    http.withConnection(connection -> loop.add(connection.channel().eventLoop()));
    return Schedulers.fromExecutor(loop.getFirst());
  }

  private ServerSentEvent<String> toEvent(Tensor token) {
    try (token) {
      tokens.incrementAndGet();
      return event("token", "{\"text\":" + quote(Character.toString(token.toIntArray()[0])) + "}");
    }
  }

  private Mono<ServerResponse> stats() {
    Mono<String> own =
        relay.stats().map(stats -> "\"server\":" + toJson(Stage.describe(stats, 0, tokens.get())));
    Flux<String> stages =
        Flux.just(Stage.values())
            .concatMap(stage ->
                stage
                    .askForStats(relay, UUID.randomUUID().toString())
                    .map(TokenServer::toJson)
                    .onErrorResume(RelayException.class, e -> Mono.just(toJson(e)))
                    .map(json -> "\"" + stage + "\":" + json));
    return own.concatWith(stages)
        .collect(joining(",", "{", "}\n"))
        .flatMap(ServerResponse.ok().contentType(MediaType.APPLICATION_JSON)::bodyValue);
  }

  private static ServerSentEvent<String> event(String name, String json) {
    return ServerSentEvent.builder(json).event(name).build();
  }

  private static String toJson(Map<String, String> counts) {
    return new TreeMap<>(counts)
        .entrySet().stream()
            .map(count -> quote(count.getKey()) + ":" + Long.parseLong(count.getValue()))
            .collect(joining(",", "{", "}"));
  }

  private static String toJson(RelayException error) {
    return "{\"error\":" + quote(String.valueOf(error.getMessage())) + "}";
  }

  private static String quote(String text) {
    StringBuilder json = new StringBuilder("\"");
    JsonStringEncoder.getInstance().quoteAsString(text, json);
    return json.append('"').toString();
  }
}
