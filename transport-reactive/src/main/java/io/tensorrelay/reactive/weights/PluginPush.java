package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.Steps.tidy;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.reactive.safetensors.SafetensorsReader;
import io.tensorrelay.reactive.weights.PushProgress.Stage;
import io.tensorrelay.service.ServerBuilder;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Consumer;
import java.util.function.Function;
import reactor.core.publisher.Mono;

/// One push to vLLM's `tensor_relay` back end, on a thread of its own. No server is paused until
/// every worker of every server holds all the weights and has found that they fit.
final class PluginPush {
  /// Longer than a worker tries to connect.
  private static final Duration JOIN_LIMIT = Duration.ofSeconds(20);

  private static final Duration PARTING_LIMIT = Duration.ofSeconds(5);

  private final Settings settings;
  private final Steps steps;
  private final Consumer<PushProgress> progress;
  private final Plugin plugin = Plugin.ofNewPush();
  private List<Server> servers = List.of();
  private long totalBytes;

  PluginPush(Settings settings, Steps steps, Consumer<PushProgress> progress) {
    this.settings = settings;
    this.steps = steps;
    this.progress = progress;
  }

  /// Blocks.
  void run() {
    SafetensorsReader model = SafetensorsReader.open(settings.model());
    ExecutorService requests = Executors.newVirtualThreadPerTaskExecutor();
    try {
      settings.checkReceivable(model.manifest(), _ -> true);
      totalBytes = model.manifest().byteSize();
      servers = settings.connect(requests, settings.protocol(""));
      WeightSource source = new WeightSource(model, plugin.push(), servers, steps::fail);
      InetSocketAddress address = settings.dialledAddress();
      TensorServer service = requireNonNull(source.addRoutes(service(address)).start().block());
      try {
        report(Stage.CHECKED, 0);
        deliver(source, address.getHostString(), service.address().getPort());
        swap(source);
      } catch (RuntimeException | Error e) {
        tidy(() ->
            Mono.when(servers.stream().map(Server::abandon).toList()).take(PARTING_LIMIT).block());
        throw new PushFailedException(e, servers.stream().map(Server::report).toList());
      } finally {
        tidy(() -> service.drain(Duration.ZERO).take(PARTING_LIMIT).block());
      }
    } finally {
      tidy(requests::shutdownNow);
      tidy(() -> Push.close(model));
    }
  }

  private ServerBuilder service(InetSocketAddress address) {
    return TensorServer.builder()
        .listenOn(Settings.address(address.getHostString(), address.getPort()))
        .device(Device.cpu())
        .trustedNetwork(settings.trustsNetwork())
        .drainOnShutdown(false);
  }

  private void deliver(WeightSource source, String host, int port) {
    onAll(Server::describe);
    onAll(server -> server.invite(plugin.invite(host, port, servers.indexOf(server))));
    String hint =
        ": they must reach %s, and have the same %s"
            .formatted(Settings.address(host, port), RelayBuilder.SECRET_VARIABLE);
    Duration timeout = settings.timeout();
    await(
        source.reached(
            "connected", timeout.compareTo(JOIN_LIMIT) < 0 ? timeout : JOIN_LIMIT, hint));
    await(source.reached("received", timeout, ""));
    onAll(server -> server.open(source.isLeftOpen(server)));
    onAll(server -> server.tell(plugin.check()));
    await(source.reached("checked", timeout, ""));
    report(Stage.JOINED, 0);
  }

  private void swap(WeightSource source) {
    onAll(Server::pause);
    report(Stage.PAUSED, 0);
    onAll(server -> server.load(plugin.load()));
    await(source.reached("loaded", settings.timeout(), ""));
    report(Stage.LOADED, 1);
    onAll(Server::end);
    onAll(Server::resume);
    report(Stage.RESUMED, 1);
  }

  private void onAll(Function<Server, Mono<?>> step) {
    steps.onAll(servers, step);
  }

  private void await(Mono<Void> step) {
    CompletableFuture<?> started = step.toFuture();
    try {
      steps.await(started);
    } finally {
      started.cancel(false);
    }
  }

  private void report(Stage stage, int loaded) {
    progress.accept(new PushProgress(stage, loaded, 1, loaded * totalBytes, totalBytes));
  }
}
