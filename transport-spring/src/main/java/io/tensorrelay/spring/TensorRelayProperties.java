package io.tensorrelay.spring;

import io.tensorrelay.IdleStrategy;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.unit.DataSize;

/// An unknown property is an error, since a misspelt `ssl-bundle` would turn TLS off unnoticed.
///
/// @param clients The clients, each of which becomes a TensorClient bean of its name.
@ConfigurationProperties(prefix = "tensorrelay", ignoreUnknownFields = false)
record TensorRelayProperties(
    @DefaultValue Server server, @DefaultValue Map<String, Client> clients) {

  /// IDEs show the text of these parameters.
  ///
  /// @param enabled Whether to serve the application's routes.
  /// @param listenOn HOST:PORT, by default 127.0.0.1:7700. Port 0 takes a free one.
  /// @param trustedNetwork Whether anyone who can reach this host may call.
  /// @param requireClientCertificates Whether a client needs a certificate that the bundle trusts.
  /// @param drainTimeout How long running calls have at shutdown, by default 25s.
  /// @param routes The limits of annotated routes, by name.
  /// @param id The server's name to its clients.
  /// @param secret What both sides must prove, by default the variable TENSOR_RELAY_SECRET.
  /// @param sslBundle The SSL bundle for TLS.
  /// @param transport One of auto, cuda-ipc, nccl, shm, tcp and ucx.
  /// @param device Either cpu or cuda:N.
  /// @param landOn The device on which leased tensors land.
  /// @param sharedMemoryDirectory The folder for shared memory.
  /// @param options The back end's options.
  /// @param maxMessageSize The largest message that it accepts, by default 4GB.
  /// @param connectTimeout How long a connection may take to become a link, by default 10s.
  /// @param peerTimeout How long a client may be silent, by default 15s.
  /// @param idleStrategy What its thread does without work, by default park.
  record Server(
      @DefaultValue("true") boolean enabled,
      @Nullable String listenOn,
      @Nullable Boolean trustedNetwork,
      @Nullable Boolean requireClientCertificates,
      @Nullable Duration drainTimeout,
      @DefaultValue Map<String, Limits> routes,
      @Nullable String id,
      @Nullable String secret,
      @Nullable String sslBundle,
      @Nullable String transport,
      @Nullable String device,
      @Nullable String landOn,
      @Nullable String sharedMemoryDirectory,
      @Nullable Map<String, String> options,
      @Nullable DataSize maxMessageSize,
      @Nullable Duration connectTimeout,
      @Nullable Duration peerTimeout,
      @Nullable IdleStrategy idleStrategy)
      implements LinkProperties {
    /// Leaves the secret out.
    @Override
    public String toString() {
      return "Server[listenOn=" + listenOn + "]";
    }
  }

  record Limits(
      @Nullable Integer maxCalls,
      @Nullable Integer queue,
      @Nullable Integer batchSize,
      @Nullable Duration batchDelay) {
    static final Limits DEFAULT = new Limits(null, null, null, null);
  }

  record Client(
      @Nullable List<String> addresses,
      @Nullable Duration deadline,
      @Nullable String id,
      @Nullable String secret,
      @Nullable String sslBundle,
      @Nullable String transport,
      @Nullable String device,
      @Nullable String landOn,
      @Nullable String sharedMemoryDirectory,
      @Nullable Map<String, String> options,
      @Nullable DataSize maxMessageSize,
      @Nullable Duration connectTimeout,
      @Nullable Duration peerTimeout,
      @Nullable IdleStrategy idleStrategy)
      implements LinkProperties {
    /// Leaves the secret out.
    @Override
    public String toString() {
      return "Client[addresses=" + addresses + "]";
    }
  }
}
