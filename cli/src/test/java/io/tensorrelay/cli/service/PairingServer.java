package io.tensorrelay.cli.service;

import io.tensorrelay.Message;
import io.tensorrelay.RelayStats;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.HexFormat;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.LongStream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The server of [PairingSuite], as `pairing_server.py` is. Its arguments are a port, a device and
/// a transport.
final class PairingServer {
  private final AtomicInteger made = new AtomicInteger();
  private final AtomicInteger waiting = new AtomicInteger();
  private final AtomicInteger cancelled = new AtomicInteger();
  private volatile TensorServer server;
  private volatile TensorClient self;

  public static void main(String[] arguments) {
    new PairingServer().run("127.0.0.1:" + arguments[0], Device.parse(arguments[1]), arguments[2]);
  }

  private void run(String address, Device device, String transport) {
    server =
        TensorServer.builder()
            .listenOn(address)
            .id("worker")
            .device(device)
            .transport(transport)
            .maxMessageBytes(32 << 20)
            .route(
                "echo",
                call ->
                    call.usingRequests(request ->
                        Mono.just(request).doOnNext(_ -> call.trailer("landed", landed(request)))))
            .route("read", Route.unary(request -> Mono.just(read(request))))
            .route("count", call -> call.request().flatMapMany(this::count))
            .route(
                "total",
                call ->
                    call.requests()
                        .reduce(0L, (sum, request) -> sum + request.tensor("x").byteSize())
                        .doOnNext(_ -> made.incrementAndGet())
                        .map(sum -> text(sum)))
            .route("first", call -> call.requests().take(1))
            .route("fail", Route.blockingStream(PairingServer::fail))
            .route("wait", Route.blocking(this::await).maxCalls(1).queue(0))
            .route(
                "forward", Route.blocking(request -> self.route("context").call(request).block()))
            .route(
                "context",
                call ->
                    Mono.just(
                        text(
                            call.timeLeft().orElseThrow().toMinutes()
                                + " "
                                + call.headers().get("traceparent"))))
            .route("batch", Route.batched(3, Duration.ofHours(1), PairingServer::batch))
            .route("state", call -> call.request().then(server.stats()).map(this::state))
            .start()
            .block();
    self = TensorClient.builder().device(Device.cpu()).addresses(address).build();
    System.out.println("ready");
    server.closed().block();
  }

  private static String landed(Message request) {
    return request.has("x") ? request.tensor("x").device().toString() : "";
  }

  private static Message text(Object text) {
    return Message.of("text", text.toString());
  }

  private static Message read(Message request) {
    return text(
        List.of(
            request.string("name"),
            request.longValue("number") + 1,
            request.doubleValue("ratio") * 2,
            request.booleanValue("flag") ? "yes" : "no",
            HexFormat.of().formatHex(request.bytes("raw")),
            request.string("long").length(),
            LongStream.of(request.tensor("ids").toLongArray()).sum()));
  }

  private Flux<Message> count(Message request) {
    Duration pause = Duration.ofMillis(request.has("pause") ? request.longValue("pause") : 0);
    return Flux.range(0, request.intValue("count"))
        .concatMap(n -> Mono.delay(pause).thenReturn(n))
        .doOnNext(_ -> made.incrementAndGet())
        .map(PairingServer::text);
  }

  private static void fail(ServerCall call, Consumer<Message> replies) {
    String how = call.request().block().string("text");
    replies.accept(text(1));
    replies.accept(text(2));
    call.trailer("user", call.headers().getOrDefault("user", ""));
    switch (how) {
      case "status" -> throw Status.NOT_FOUND.error("no such café");
      case "memory" -> throw new OutOfMemoryError("private");
      default -> throw new IllegalStateException("private");
    }
  }

  private Message await(Message request) {
    waiting.incrementAndGet();
    try {
      new CountDownLatch(1).await();
    } catch (InterruptedException e) {
      cancelled.addAndGet(ServerCall.current().isCancelled() ? 1 : 0);
    } finally {
      waiting.decrementAndGet();
    }
    return request;
  }

  private static List<Message> batch(List<Message> requests) {
    return requests.stream()
        .map(request -> text(request.string("text") + " of " + requests.size()))
        .toList();
  }

  /// Its own call is left out.
  private Message state(RelayStats held) {
    return text(
        "made=%s waiting=%s cancelled=%s calls=%s held=%s"
            .formatted(
                made,
                waiting,
                cancelled,
                held.streams() - 1,
                held.tensorBytes() + held.outgoing() + held.incoming()));
  }
}
