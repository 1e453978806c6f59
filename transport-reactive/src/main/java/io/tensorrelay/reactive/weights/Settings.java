package io.tensorrelay.reactive.weights;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.weights.staging.Load;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.TensorSpec;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.EnumSet;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ExecutorService;
import java.util.function.Consumer;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// A [WeightPush]'s settings, checked.
record Settings(
    Path model,
    InferenceEngine engine,
    List<URI> servers,
    long bucketBytes,
    boolean flatten,
    boolean joinBarrier,
    boolean keepEmbeddings,
    boolean checkLink,
    boolean plugin,
    PauseMode pauseMode,
    @Nullable String version,
    @Nullable String apiKey,
    @Nullable String adminKey,
    @Nullable InetSocketAddress rendezvous,
    Duration timeout,
    Consumer<GroupBuilder> group) {

  private static final Set<DType> NAMED =
      EnumSet.of(
          DType.BOOL,
          DType.UINT8,
          DType.INT8,
          DType.INT16,
          DType.INT32,
          DType.INT64,
          DType.FLOAT16,
          DType.BFLOAT16,
          DType.FLOAT32,
          DType.FLOAT64,
          DType.FLOAT8_E4M3,
          DType.FLOAT8_E5M2,
          DType.FLOAT8_E8M0);

  Settings {
    if (servers.isEmpty()) {
      throw new IllegalArgumentException("give at least one server");
    }
    if (engine != InferenceEngine.SGLANG && (flatten || joinBarrier)) {
      throw new IllegalArgumentException(
          (flatten ? "flattened buckets are" : "the barrier on joining is") + " only for SGLang");
    }
    if (engine != InferenceEngine.SGLANG && keepEmbeddings) {
      throw new IllegalArgumentException("keeping embeddings is only for SGLang");
    }
    if (engine != InferenceEngine.SGLANG && (checkLink || adminKey != null)) {
      throw new IllegalArgumentException(
          (checkLink ? "checking the link" : "an admin key") + " is only for SGLang");
    }
    if (engine != InferenceEngine.VLLM && plugin) {
      throw new IllegalArgumentException("the plug-in is only for vLLM");
    }
    if (engine != InferenceEngine.VLLM && pauseMode != PauseMode.ABORT) {
      throw new IllegalArgumentException("pause mode " + pauseMode + " is only for vLLM");
    }
  }

  /// Each push has its own, since a server may still hold the group of one that failed.
  static String newGroupName() {
    return "tensor_relay_" + UUID.randomUUID().toString().substring(0, 8);
  }

  Protocol protocol(String groupName) {
    return switch (engine) {
      case SGLANG -> new Sglang(groupName, flatten, keepEmbeddings, version);
      case VLLM -> new Vllm(pauseMode, version);
    };
  }

  GroupBuilder groupBuilder() {
    GroupBuilder builder = Group.builder().timeout(timeout);
    group.accept(builder);
    return builder.rank(0).worldSize(1);
  }

  boolean trustsNetwork() {
    return GroupSettings.of(groupBuilder()).linkSettings().access().trustedNetwork();
  }

  /// @param requests virtual threads
  List<Server> connect(ExecutorService requests, Protocol protocol) {
    return servers.stream()
        .map(uri -> new Server(new Endpoint(requests, uri, this::keyFor, timeout), protocol))
        .toList();
  }

  private @Nullable String keyFor(Call call) {
    return adminKey != null && Sglang.isForAdmins(call) ? adminKey : apiKey;
  }

  static String address(String host, int port) {
    return (host.contains(":") ? "[" + host + "]" : host) + ":" + port;
  }

  /// Where this host listens for the workers.
  InetSocketAddress ownAddress() {
    return rendezvous != null ? rendezvous : facing(servers.getFirst());
  }

  /// The same, checked for being one that they can dial.
  InetSocketAddress dialledAddress() {
    InetSocketAddress address = ownAddress();
    InetAddress resolved = new InetSocketAddress(address.getHostString(), 0).getAddress();
    if (resolved != null && resolved.isAnyLocalAddress()) {
      throw new IllegalArgumentException(
          "the servers cannot dial " + address.getHostString() + ": give an address of this host");
    }
    return address;
  }

  /// A free port on the interface that leads to a server. Connecting UDP sends nothing.
  private static InetSocketAddress facing(URI server) {
    try (DatagramSocket probe = new DatagramSocket()) {
      probe.connect(
          new InetSocketAddress(InetAddress.getByName(Endpoint.url(server).getHost()), 9));
      return new InetSocketAddress(probe.getLocalAddress().getHostAddress(), 0);
    } catch (IOException e) {
      throw new UncheckedIOException("no route to " + server + ": give a rendezvous address", e);
    }
  }

  void checkReceivable(Manifest manifest, Predicate<DType> carried) {
    if (manifest.byteSize() == 0) {
      throw new IllegalArgumentException(model + " holds no weights");
    }
    for (TensorSpec spec : manifest.tensors()) {
      if (!NAMED.contains(spec.dtype())) {
        throw new IllegalArgumentException(model + ": the servers cannot receive " + spec);
      }
      if (!carried.test(spec.dtype())) {
        throw new IllegalArgumentException(
            model
                + ": the servers cannot receive "
                + spec
                + (engine == InferenceEngine.SGLANG ? ", except in a flattened bucket" : ""));
      }
    }
  }

  /// Checks that the servers can receive the model, and cuts it into buckets.
  List<Load> pack(Manifest manifest, Protocol protocol) {
    checkReceivable(manifest, protocol::carries);
    String gap = Fusions.gapIn(manifest.tensors(), engine);
    if (gap == null && engine == InferenceEngine.VLLM) {
      gap = ModelConfig.beside(model).gapIn(manifest.tensors());
    }
    if (gap != null) {
      throw new IllegalArgumentException(
          model
              + " holds "
              + gap
              + ", and the servers can load those only together: add it to the model");
    }
    return Load.pack(Fusions.bundle(manifest.tensors()), bucketBytes, flatten);
  }

  @Override
  public String toString() {
    return model + " to " + servers;
  }
}
