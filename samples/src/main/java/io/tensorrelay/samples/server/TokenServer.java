package io.tensorrelay.samples.server;

import io.netty.channel.ChannelOption;
import io.tensorrelay.Message;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import java.net.InetSocketAddress;
import java.util.concurrent.atomic.AtomicLong;
import org.springframework.http.MediaType;
import org.springframework.http.codec.ServerSentEvent;
import org.springframework.http.server.reactive.ReactorHttpHandlerAdapter;
import org.springframework.web.reactive.function.BodyInserters;
import org.springframework.web.reactive.function.server.RouterFunctions;
import org.springframework.web.reactive.function.server.ServerRequest;
import org.springframework.web.reactive.function.server.ServerResponse;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.netty.DisposableServer;
import reactor.netty.http.server.HttpServer;
import tools.jackson.core.io.JsonStringEncoder;

/// An HTTP gateway to a pool of model workers. A client's socket is the demand of its call, and
/// closing it is the hang-up.
public final class TokenServer {
  // The kernel would let a worker run megabytes ahead of a client that has stopped reading.
  private static final int SEND_BUFFER_BYTES = 16 << 10;
  // Room for the longest prompt, percent-encoded.
  private static final int REQUEST_LINE_BYTES = 16 << 10;

  private final TensorClient workers;
  private final AtomicLong tokens = new AtomicLong();

  private TokenServer(TensorClient workers) {
    this.workers = workers;
  }

  public static DisposableServer listen(TensorClient workers, InetSocketAddress address) {
    TokenServer server = new TokenServer(workers);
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
    Message prompt;
    try {
      prompt = Prompt.from(request.queryParams().toSingleValueMap());
    } catch (IllegalArgumentException e) {
      return ServerResponse.badRequest().bodyValue(e.getMessage() + "\n");
    }
    Flux<ServerSentEvent<String>> events =
        workers.route("generate").stream(prompt)
            .doOnNext(_ -> tokens.incrementAndGet())
            .map(reply -> event("token", json("text", reply.string("text"))))
            .concatWithValues(event("done", "{}"))
            .onErrorResume(
                StatusException.class,
                e -> Mono.just(event("error", json("error", String.valueOf(e.getMessage())))));
    return ServerResponse.ok().body(BodyInserters.fromServerSentEvents(events));
  }

  private Mono<ServerResponse> stats() {
    return workers
        .stats()
        .map(held ->
            String.format(
                "{\"server\":{\"credits\":%s,\"transfers\":%s,\"streams\":%s,\"bytes\":%s,\"tokens\":%s}}\n",
                held.creditsInUse(),
                held.outgoing() + held.incoming(),
                held.streams(),
                held.tensorBytes(),
                tokens))
        .flatMap(ServerResponse.ok().contentType(MediaType.APPLICATION_JSON)::bodyValue);
  }

  private static ServerSentEvent<String> event(String name, String json) {
    return ServerSentEvent.builder(json).event(name).build();
  }

  private static String json(String name, String text) {
    StringBuilder json = new StringBuilder("{\"" + name + "\":\"");
    JsonStringEncoder.getInstance().quoteAsString(text, json);
    return json.append("\"}").toString();
  }
}
