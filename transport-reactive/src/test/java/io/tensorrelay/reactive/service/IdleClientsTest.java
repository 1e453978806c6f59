package io.tensorrelay.reactive.service;

import static io.tensorrelay.reactive.service.Statuses.EMPTY;

import io.tensorrelay.Message;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.service.ClientBuilder;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// What clients that do nothing cost their server.
@Tag("slow")
@Timeout(180)
class IdleClientsTest {
  private static final int CLIENTS = 200;

  @TempDir Path folder;

  /// A server, which answers `cost` with its threads, and its bytes on the heap, off it and in
  /// shared memory.
  public static void main(String[] arguments) {
    Path shared = Path.of(arguments[0]);
    TensorServer server =
        Loopback.server()
            .sharedMemoryDirectory(shared)
            .route("cost", Route.blocking(_ -> cost()))
            .start()
            .block();
    System.out.println("port " + server.address().getPort());
    server.closed().block();
  }

  private static Message cost() {
    System.gc();
    long heap = ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getUsed();
    long direct =
        ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
            .mapToLong(BufferPoolMXBean::getMemoryUsed)
            .sum();
    return Message.of("threads", ManagementFactory.getThreadMXBean().getThreadCount())
        .with("bytes", heap + direct);
  }

  @Test
  void eachCostsNoThreadAndUnder256KiBAfterItHasBeenBusy() throws Exception {
    Path shared = Files.createDirectory(folder.resolve("shm"));
    try (Spawned server =
            new Spawned(folder, Map.of(), Spawned.java(IdleClientsTest.class, shared));
        Loopback all = new Loopback()) {
      Pair.await(() -> !server.lines("port ").isEmpty(), () -> "not started");
      ClientBuilder builder =
          TensorClient.builder()
              .environment(Map.of())
              .sharedMemoryDirectory(shared)
              .transport("shm")
              .addresses("127.0.0.1:" + server.lines("port ").getFirst());
      Mono<Message> cost = all.build(builder).route("cost").call(EMPTY);
      Message before = cost.block();
      Message small = Message.of("x", Tensor.zeros(DType.UINT8, Shape.of(32 << 10)));
      Message large = Message.of("x", Tensor.zeros(DType.UINT8, Shape.of(100_000)));

      for (int n = 0; n < CLIENTS; n++) {
        TensorClient client = all.build(builder);
        Flux.range(0, 32).flatMap(_ -> client.route("echo").call(small)).blockLast();
        client.route(n % 2 == 0 ? "leased" : "echo").call(large).block();
      }

      Pair.await(
          () -> Stream.of(shared.toFile().listFiles()).allMatch(inner -> inner.list().length == 1),
          () -> "shared memory is held");
      Pair.await(
          () -> {
            Message now = cost.block();
            return now.longValue("bytes") - before.longValue("bytes") < CLIENTS * (256L << 10)
                && now.longValue("threads") < before.longValue("threads") + 10;
          },
          () -> before.preview() + " has become " + cost.block().preview());
    }
  }
}
