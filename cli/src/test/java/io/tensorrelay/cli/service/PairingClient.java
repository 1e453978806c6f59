package io.tensorrelay.cli.service;

import io.tensorrelay.Message;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.ClientCall;
import io.tensorrelay.service.StatusException;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// The client of [PairingSuite], as `pairing_client.py` is. Its arguments are a port, a transport
/// and a device.
///
/// Each line of its input is a call, and it prints a line for each when that has ended. Both are
/// URL queries.
final class PairingClient {
  private final TensorClient client;

  private PairingClient(TensorClient client) {
    this.client = client;
  }

  public static void main(String[] arguments) {
    try (TensorClient client =
        TensorClient.builder()
            .addresses("127.0.0.1:" + arguments[0])
            .transport(arguments[1])
            .device(Device.parse(arguments[2]))
            .build()) {
      for (String line; (line = IO.readln()) != null; ) {
        Map<String, String> order = Queries.read(line);
        Thread.ofVirtual()
            .start(() ->
                System.out.println(
                    "result " + Queries.write(new PairingClient(client).call(order))));
      }
    }
  }

  private Map<String, Object> call(Map<String, String> order) {
    Map<String, Object> result =
        new ConcurrentHashMap<>(Map.of("id", order.get("id"), "replies", 0, "same", 0));
    CompletableFuture<CallResult> ended = new CompletableFuture<>();
    ClientCall call = client.route(order.get("route")).onEnd(ended::complete);
    for (String name : List.of("user", "traceparent")) {
      call = order.containsKey(name) ? call.header(name, order.get(name)) : call;
    }
    call =
        order.containsKey("deadline")
            ? call.deadline(Duration.ofMillis(Long.parseLong(order.get("deadline"))))
            : call;
    Function<Message, Mono<Boolean>> note =
        reply ->
            Mono.fromSupplier(() -> note(order, reply, result))
                .subscribeOn(Schedulers.boundedElastic());
    Flux<Boolean> replies;
    if (order.containsKey("requests")) {
      replies =
          call.using(
              Flux.range(0, Integer.parseInt(order.get("requests")))
                  .map(n -> request(order, n))
                  .subscribeOn(Schedulers.boundedElastic()),
              note);
    } else {
      ClientCall single = call;
      replies =
          Flux.using(
              () -> request(order, 0),
              request ->
                  order.containsKey("plain")
                      ? single.stream(request).concatMap(note)
                      : single.using(request, note));
    }
    replies
        .take(Long.parseLong(order.getOrDefault("take", "1000000")))
        .onErrorComplete(StatusException.class)
        .blockLast();
    CallResult end = ended.join();
    result.putAll(
        Map.of("status", end.status(), "description", end.description(), "server", end.server()));
    end.trailers().forEach((name, value) -> result.put("trailer." + name, value));
    return result;
  }

  private boolean note(Map<String, String> order, Message reply, Map<String, Object> result) {
    int index = (int) result.get("replies");
    result.put("replies", index + 1);
    result.put("text", reply.attributes().getOrDefault("text", ""));
    result.put("device", reply.has("x") ? reply.tensor("x").device() : "");
    try (Message sent = request(order, index)) {
      if (contents(sent).equals(contents(reply))) {
        result.put("same", (int) result.get("same") + 1);
      }
    }
    return true;
  }

  private static Map<String, Object> contents(Message message) {
    Map<String, Object> contents = new HashMap<>(message.attributes());
    message
        .tensors()
        .forEach(
            tensor -> contents.put(tensor.name(), List.of(tensor.spec(), tensor.toByteBuffer())));
    return contents;
  }

  private Message request(Map<String, String> order, int index) {
    Message request = Message.of();
    for (String name : List.of("count", "pause")) {
      request =
          order.containsKey(name) ? request.with(name, Long.parseLong(order.get(name))) : request;
    }
    request = order.containsKey("text") ? request.with("text", order.get("text")) : request;
    if (order.containsKey("bytes")) {
      byte[] bytes = new byte[Integer.parseInt(order.get("bytes"))];
      new SplittableRandom(index).nextBytes(bytes);
      // Memory of the pool, and any other, take different paths.
      request =
          request.with(
              "x",
              index % 2 == 1 && !client.device().isGpu()
                  ? Tensor.of(bytes)
                  : client.copyOf(DType.UINT8, Shape.of(bytes.length), bytes));
    }
    return !order.containsKey("values")
        ? request
        : request
            .with("name", "é😀")
            .with("number", 1L << 60)
            .with("ratio", 0.25)
            .with("flag", true)
            .with("raw", new byte[] {0, -1})
            .with("long", "a".repeat(100_000))
            .with("ids", Tensor.of(new int[] {1, 2, 3}));
  }
}
