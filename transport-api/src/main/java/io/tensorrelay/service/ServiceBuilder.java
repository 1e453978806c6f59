package io.tensorrelay.service;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.launch.Checks;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.tensor.Device;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import javax.net.ssl.SSLContext;

/// The settings that servers and clients share. Not thread-safe.
public abstract sealed class ServiceBuilder<B extends ServiceBuilder<B>>
    permits ServerBuilder, ClientBuilder {
  static final int MAX_ROUTE_CHARS = 256;

  /// A relay has the same settings, with the same checks.
  final RelayBuilder engine =
      Relay.builder()
          .rank(0)
          .worldSize(1)
          .engineId(
              System.getenv().getOrDefault("HOSTNAME", "jvm") + "-" + ProcessHandle.current().pid())
          .maxMessageBytes(4L << 30)
          .connectTimeout(Duration.ofSeconds(10))
          .idleStrategy(IdleStrategy.PARK);

  ServiceBuilder() {}

  abstract B self();

  /// Names it to its peers. By default the variable `HOSTNAME`, and the process's id.
  public B id(String id) {
    engine.engineId(Checks.label("id", id, 256));
    return self();
  }

  /// The secret that both sides must prove. By default `TENSOR_RELAY_SECRET`.
  public B secret(String secret) {
    engine.secret(secret);
    return self();
  }

  /// Speaks TLS. A client checks the server's certificate against the host that it was given.
  public B tls(SSLContext context) {
    engine.tls(context);
    return self();
  }

  /// `auto` (the default), or `cuda-ipc`, `nccl`, `shm`, `tcp` or `ucx`, which then never falls
  /// back.
  ///
  /// `auto` never takes `nccl`, since a communicator holds GPU memory while it is idle. Nor does it
  /// take `ucx`, which the server has to name.
  public B transport(String name) {
    engine.transport(name);
    return self();
  }

  /// See [RelayBuilder#device]. Unlike a relay, it uses a GPU only if this, [#landOn], the
  /// transport or a back end names one. Without that it still receives the tensors of a GPU, on the
  /// host.
  public B device(Device device) {
    engine.device(device);
    return self();
  }

  /// Where leased tensors land. By default, host tensors on the host and others on its device.
  public B landOn(Device device) {
    engine.landOn(device);
    return self();
  }

  /// See [RelayBuilder#sharedMemoryDirectory].
  public B sharedMemoryDirectory(Path directory) {
    engine.sharedMemoryDirectory(directory);
    return self();
  }

  /// See [RelayBuilder#backend].
  public B backend(Backend backend) {
    engine.backend(backend);
    return self();
  }

  /// See [RelayBuilder#option].
  public B option(String key, String value) {
    engine.option(key, value);
    return self();
  }

  /// The largest message that it accepts, 4 GiB by default.
  public B maxMessageBytes(long bytes) {
    engine.maxMessageBytes(bytes);
    return self();
  }

  /// How long a connection may take to become a link, 10 s by default.
  public B connectTimeout(Duration timeout) {
    engine.connectTimeout(timeout);
    return self();
  }

  /// How long a peer may be silent before it counts as lost, 15 s by default. Give both sides the
  /// same.
  public B peerTimeout(Duration timeout) {
    engine.peerTimeout(timeout);
    return self();
  }

  /// What its thread does when it has no work. By default it parks.
  public B idleStrategy(IdleStrategy strategy) {
    engine.idleStrategy(strategy);
    return self();
  }

  /// Reads variables from this map in place of the process's environment.
  public B environment(Map<String, String> variables) {
    engine.environment(variables);
    return self();
  }
}
