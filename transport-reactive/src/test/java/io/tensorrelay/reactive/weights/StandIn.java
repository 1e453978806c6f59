package io.tensorrelay.reactive.weights;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.reactive.model.ModelCollectives;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Supplier;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import tools.jackson.core.JsonParser;
import tools.jackson.core.JsonToken;
import tools.jackson.core.ObjectReadContext;

/// A server of either engine, whose workers are ranks on the model of a GPU.
final class StandIn implements AutoCloseable {
  record Answer(int status, String body) {}

  final List<PushPlan.Request> requests = new CopyOnWriteArrayList<>();

  /// By path. One that gives null leaves the request to the usual handler.
  final Map<String, Supplier<Answer>> overrides = new ConcurrentHashMap<>();

  /// What each worker has received.
  final List<Map<TensorSpec, byte[]>> weights = new ArrayList<>();

  final Set<Integer> clientPorts = ConcurrentHashMap.newKeySet();

  /// By path, the last that came.
  final Map<String, String> keys = new ConcurrentHashMap<>();

  volatile Map<String, String> environment = Map.of();
  volatile boolean refusesProbes;
  volatile boolean paused;
  volatile boolean updating;
  volatile boolean barrierOnJoining;
  volatile String authorization;
  volatile Object version;

  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final HttpServer http;
  private volatile List<Group> workers = List.of();

  StandIn(int gpus) {
    for (int i = 0; i < gpus; i++) {
      weights.add(new ConcurrentHashMap<>());
    }
    try {
      http = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    http.createContext("/", this::serve);
    http.setExecutor(threads);
    http.start();
  }

  URI url() {
    return URI.create("http://127.0.0.1:" + http.getAddress().getPort());
  }

  List<String> paths() {
    return requests.stream().map(request -> request.uri().getPath()).toList();
  }

  private void serve(HttpExchange exchange) throws IOException {
    String body = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
    URI target = exchange.getRequestURI();
    requests.add(new PushPlan.Request(exchange.getRequestMethod(), url().resolve(target), body));
    clientPorts.add(exchange.getRemoteAddress().getPort());
    authorization = exchange.getRequestHeaders().getFirst("Authorization");
    keys.put(target.getPath(), String.valueOf(authorization));
    Answer answer = overrides.getOrDefault(target.getPath(), () -> null).get();
    try {
      answer = answer != null ? answer : handle(target.getPath(), parse(body));
    } catch (RuntimeException | AssertionError e) {
      answer = new Answer(500, e.toString());
    }
    byte[] bytes = answer.body.getBytes(UTF_8);
    exchange.sendResponseHeaders(answer.status, bytes.length);
    exchange.getResponseBody().write(bytes);
    exchange.close();
  }

  private Answer handle(String path, Map<?, ?> body) {
    version = body.containsKey("weight_version") ? body.get("weight_version") : version;
    switch (path) {
      case "/server_info", "/get_server_info" -> {
        return new Answer(200, "{\"x\":{\"tp_size\":9},\"tp_size\":" + weights.size() + "}");
      }
      case "/model_info" -> {
        return new Answer(200, "{\"has_image_understanding\":false}");
      }
      case "/get_world_size" -> {
        return new Answer(200, "{\"world_size\":" + weights.size() + "}");
      }
      case "/flush_cache" -> {
        return new Answer(200, "Cache flushed.");
      }
      case "/init_weights_update_group" -> join(body, Peers.PYTORCH_CUSTOM);
      case "/init_weight_transfer_engine" -> join((Map<?, ?>) body.get("init_info"), Peers.VLLM);
      case "/pause_generation", "/pause" -> paused = true;
      case "/begin_weight_update", "/start_weight_update" -> {
        assertThat(updating).as("an update is open").isFalse();
        updating = true;
      }
      case "/update_weights_from_distributed" -> {
        if (List.of(Sglang.PROBE.name()).equals(body.get("names"))) {
          return takeProbe();
        }
        receive(body, "dtypes");
      }
      case "/update_weights" -> receive((Map<?, ?>) body.get("update_info"), "dtype_names");
      case "/end_weight_update", "/finish_weight_update" -> updating = false;
      case "/continue_generation", "/resume" -> paused = false;
      case "/destroy_weights_update_group" -> leave();
      default -> {
        return new Answer(404, "{\"detail\":\"Not Found\"}");
      }
    }
    return new Answer(200, "{\"success\":true}");
  }

  private void join(Map<?, ?> invitation, Peers peers) {
    leave();
    workers =
        Flux.range((Integer) invitation.get("rank_offset"), weights.size())
            .flatMapSequential(rank -> {
              GroupBuilder builder = Group.builder().environment(environment);
              ModelCollectives.use(builder);
              return builder
                  .peers(peers)
                  .name(peers == Peers.VLLM ? "any" : (String) invitation.get("group_name"))
                  .rendezvous(
                      "tcp://"
                          + invitation.get("master_address")
                          + ":"
                          + invitation.get("master_port"))
                  .rank(rank)
                  .worldSize((Integer) invitation.get("world_size"))
                  .join();
            })
            .collectList()
            .block();
    if (barrierOnJoining) {
      Flux.fromIterable(workers).flatMap(Group::barrier).blockLast();
    }
  }

  private Answer takeProbe() {
    assertThat(paused).as("paused").isFalse();
    Flux.fromIterable(workers)
        .flatMap(group ->
            Mono.using(
                () -> group.allocate(DType.FLOAT32, Shape.of(1)), own -> group.broadcast(own, 0)))
        .blockLast();
    return refusesProbes
        ? new Answer(400, "{\"success\":false,\"message\":\"'" + Sglang.PROBE.name() + "'\"}")
        : new Answer(200, "{\"success\":true}");
  }

  private void receive(Map<?, ?> update, String dtypes) {
    assertThat(paused).as("paused").isTrue();
    List<TensorSpec> specs = new ArrayList<>();
    for (Object name : (List<?>) update.get("names")) {
      List<?> dims = (List<?>) ((List<?>) update.get("shapes")).get(specs.size());
      specs.add(
          new TensorSpec(
              (String) name,
              DType.parse((String) ((List<?>) update.get(dtypes)).get(specs.size())),
              Shape.of(dims.stream().mapToLong(dim -> (Integer) dim).toArray())));
    }
    boolean flat = "flattened_bucket".equals(update.get("load_format"));
    List<Runnable> loads = new CopyOnWriteArrayList<>();
    Flux.range(0, workers.size())
        .flatMap(worker -> receive(worker, specs, flat, loads))
        .blockLast();
    loads.forEach(Runnable::run);
  }

  /// Each tensor is a view, which refuses an offset that does not suit its elements.
  private Mono<Void> receive(
      int worker, List<TensorSpec> specs, boolean flat, List<Runnable> loads) {
    Group group = workers.get(worker);
    Tensor bucket =
        group.allocate(DType.UINT8, Shape.of(specs.stream().mapToLong(s -> room(s, flat)).sum()));
    Map<TensorSpec, Tensor> views = new HashMap<>();
    long offset = 0;
    for (TensorSpec spec : specs) {
      views.put(spec, bucket.view(spec.dtype(), spec.shape(), offset));
      offset += room(spec, flat);
    }
    Runnable free =
        () -> {
          views.values().forEach(Tensor::close);
          bucket.close();
        };
    loads.add(() -> {
      views.forEach((spec, view) -> weights.get(worker).put(spec, view.toByteArray()));
      free.run();
    });
    Mono<Void> receiving =
        flat
            ? group.broadcast(bucket, 0)
            : Flux.fromIterable(specs).flatMap(spec -> group.broadcast(views.get(spec), 0)).then();
    return receiving.doOnError(_ -> free.run()).doOnCancel(free);
  }

  private static long room(TensorSpec spec, boolean flat) {
    return flat ? spec.byteSize() : Math.ceilDiv(spec.byteSize(), 8) * 8;
  }

  private static Map<?, ?> parse(String body) {
    try (JsonParser json = Call.JSON.createParser(ObjectReadContext.empty(), body)) {
      return json.nextToken() == null ? Map.of() : (Map<?, ?>) value(json);
    }
  }

  private static Object value(JsonParser json) {
    return switch (json.currentToken()) {
      case START_OBJECT -> {
        Map<String, Object> object = new HashMap<>();
        for (String name = json.nextName(); name != null; name = json.nextName()) {
          json.nextToken();
          object.put(name, value(json));
        }
        yield object;
      }
      case START_ARRAY -> {
        List<Object> array = new ArrayList<>();
        while (json.nextToken() != JsonToken.END_ARRAY) {
          array.add(value(json));
        }
        yield array;
      }
      case VALUE_NUMBER_INT -> json.getIntValue();
      default -> json.getString();
    };
  }

  private void leave() {
    workers.forEach(group -> group.shutdown("the server has left"));
    workers = List.of();
  }

  /// Drops its connections and its group, as a killed process does.
  @Override
  public void close() {
    http.stop(0);
    leave();
    threads.shutdown();
  }
}
