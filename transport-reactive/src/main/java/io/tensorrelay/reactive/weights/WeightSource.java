package io.tensorrelay.reactive.weights;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.Message;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.service.Route;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.function.Consumer;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The routes from which the plug-in's workers fetch a model, and to which they report.
/// Thread-safe.
final class WeightSource {
  private static final long PIECE_BYTES = 8 << 20;
  private static final Duration LOOK_EVERY = Duration.ofMillis(5);

  /// A worker that has failed hangs up first, and then says why.
  private static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private record Reached(Server server, String step) {}

  private final SafetensorsReader model;
  private final String push;
  private final List<Server> servers;
  private final Consumer<Throwable> onFailure;
  private final Map<Reached, Integer> counts = new ConcurrentHashMap<>();
  private final Set<Server> leftOpen = ConcurrentHashMap.newKeySet();
  private volatile long movedAtNs;

  WeightSource(
      SafetensorsReader model, String push, List<Server> servers, Consumer<Throwable> onFailure) {
    this.model = model;
    this.push = push;
    this.servers = servers;
    this.onFailure = onFailure;
  }

  ServerBuilder addRoutes(ServerBuilder builder) {
    return builder
        .route("weights", Route.blockingStream(this::serve))
        .route("report", call -> call.request().map(report -> hear(serverOf(call), report)));
  }

  /// Whether an earlier push, whose pusher has gone, has left its update open.
  boolean isLeftOpen(Server server) {
    return leftOpen.contains(server);
  }

  /// Completes when every worker has reported the step. It fails if no bytes move for `limit`.
  Mono<Void> reached(String step, Duration limit, String hint) {
    movedAtNs = System.nanoTime();
    return Flux.interval(Duration.ZERO, LOOK_EVERY)
        .onBackpressureDrop()
        .takeUntil(_ -> servers.stream().allMatch(each -> hasReached(each, step, limit, hint)))
        .then();
  }

  private boolean hasReached(Server server, String step, Duration limit, String hint) {
    int count = counts.getOrDefault(new Reached(server, step), 0);
    if (count < server.ranks() && System.nanoTime() - movedAtNs > Timer.nanos(limit)) {
      throw server.failure(
          "%d of %d workers %s within %s%s"
              .formatted(count, server.ranks(), step, Timer.describe(Timer.nanos(limit)), hint));
    }
    return count >= server.ranks();
  }

  private void serve(ServerCall call, Consumer<Message> replies) throws InterruptedException {
    Server server = serverOf(call);
    counts.merge(new Reached(server, "connected"), 1, Integer::sum);
    try {
      List<TensorSpec> tensors = model.manifest().tensors();
      String manifest = Call.json(json -> Protocol.writeTensors(json, tensors, "dtypes"));
      replies.accept(Message.of("manifest", manifest));
      for (TensorSpec spec : tensors) {
        for (long offset = 0; offset < spec.byteSize(); offset += PIECE_BYTES) {
          replies.accept(Message.of("data", read(call, spec, offset)));
          movedAtNs = System.nanoTime();
        }
      }
      // The call stays open until the push is over, so each side sees the other go.
      new CountDownLatch(1).await();
    } catch (SafetensorsException e) {
      if (!call.isCancelled()) {
        onFailure.accept(e);
      }
      throw e;
    } finally {
      var _ =
          Mono.delay(LAST_WORDS)
              .subscribe(_ -> onFailure.accept(server.failure("a worker has gone")));
    }
  }

  private Tensor read(ServerCall call, TensorSpec spec, long offset) {
    Tensor piece =
        call.allocate(DType.UINT8, Shape.of(Math.min(PIECE_BYTES, spec.byteSize() - offset)));
    try {
      model.read(spec.name(), offset, piece);
      return piece;
    } catch (RuntimeException | Error e) {
      piece.close();
      throw e;
    }
  }

  private Message hear(Server server, Message report) {
    String step = report.string("step");
    String problem = report.string("problem");
    if (!problem.isEmpty()) {
      onFailure.accept(server.failure(problem.replaceAll("[\\s\\p{Cc}]+", " ")));
    } else {
      if (step.equals("received") && report.booleanValue("open")) {
        leftOpen.add(server);
      }
      counts.merge(new Reached(server, step), 1, Integer::sum);
    }
    return Message.of();
  }

  private Server serverOf(ServerCall call) {
    String given = call.headers().getOrDefault("push", "");
    String server = call.headers().getOrDefault("server", "");
    if (!MessageDigest.isEqual(given.getBytes(UTF_8), push.getBytes(UTF_8))
        || !server.matches("[0-9]{1,6}")
        || Integer.parseInt(server) >= servers.size()) {
      throw Status.PERMISSION_DENIED.error("this is another push");
    }
    return servers.get(Integer.parseInt(server));
  }
}
