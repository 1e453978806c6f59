package io.tensorrelay.reactive.weights;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.internal.Timeouts;
import io.tensorrelay.reactive.engine.loop.Workers;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.FluxSink;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Pushes a safetensors model into running inference servers, by their own protocol. Not
/// thread-safe.
///
/// ```java
/// WeightPush.of(model, InferenceEngine.SGLANG).server(first).server(second).push().blockLast();
/// ```
public final class WeightPush {
  private static final Logger LOG = Loggers.getLogger(WeightPush.class);

  /// `URI` finds no host in a name with an underscore, as Docker Compose gives.
  private static final Pattern AUTHORITY = Pattern.compile("([\\w.-]+|\\[.+])(:[0-9]{0,5})?");

  private final Path model;
  private final InferenceEngine engine;
  private final List<URI> servers = new ArrayList<>();
  private long bucketBytes = 512 << 20;
  private boolean flatten;
  private boolean joinBarrier;
  private boolean keepEmbeddings;
  private boolean checkLink;
  private boolean plugin;
  private PauseMode pauseMode = PauseMode.ABORT;
  private @Nullable String version;
  private @Nullable String apiKey;
  private @Nullable String adminKey;
  private @Nullable InetSocketAddress rendezvous;
  private Duration timeout = Duration.ofMinutes(5);
  private Consumer<GroupBuilder> group = _ -> {};

  private WeightPush(Path model, InferenceEngine engine) {
    this.model = requireNonNull(model);
    this.engine = requireNonNull(engine);
  }

  /// A push of a safetensors file, a sharded model's index, or a folder that holds either.
  public static WeightPush of(Path model, InferenceEngine engine) {
    return new WeightPush(model, engine);
  }

  /// Adds a server, by the URL that its endpoints are under, such as `http://host:30000`.
  public WeightPush server(URI url) {
    String authority = Objects.requireNonNullElse(url.getRawAuthority(), "");
    if (authority.contains("@")) {
      throw new IllegalArgumentException("a server's URL cannot hold a user: give an API key");
    }
    if (!("http".equals(url.getScheme()) || "https".equals(url.getScheme()))
        || !AUTHORITY.matcher(authority).matches()
        || Endpoint.url(url).getPort() > 65_535
        || url.getRawQuery() != null
        || url.getRawFragment() != null) {
      throw new IllegalArgumentException(
          "'" + url + "' is not a server's URL, such as http://HOST:PORT");
    }
    URI base = URI.create(url.toString().replaceAll("/+$", ""));
    if (servers.contains(base)) {
      throw new IllegalArgumentException("server " + base + " is given twice");
    }
    servers.add(base);
    return this;
  }

  /// The size of a bucket, 512 MiB by default. Tensors go whole, and with those that a server fuses
  /// them with, so some make a larger bucket.
  public WeightPush bucketBytes(long bytes) {
    if (bytes < 1) {
      throw new IllegalArgumentException("a bucket's size must be positive, not " + bytes);
    }
    this.bucketBytes = bytes;
    return this;
  }

  /// Whether a bucket is one broadcast, as SGLang's `flattened_bucket`, and not one for each
  /// tensor. Leave it off for a release that lacks that format, which would ignore it.
  public WeightPush flatten(boolean flatten) {
    this.flatten = flatten;
    return this;
  }

  /// Whether the servers run a barrier on joining, as older releases of SGLang do.
  public WeightPush joinBarrier(boolean barrier) {
    this.joinBarrier = barrier;
    return this;
  }

  /// Whether SGLang may keep its cached embeddings of images and audio, which no request empties. A
  /// push to such a model needs this. It is right if the cache is off, or the encoder unchanged.
  public WeightPush keepEmbeddings(boolean keep) {
    this.keepEmbeddings = keep;
    return this;
  }

  /// Whether SGLang gets four bytes that change no weight before any server is paused, so that a
  /// link that cannot work pauses none. It takes them once its running requests have ended.
  ///
  /// SGLang holds new requests until then, so this is off by default. The bytes go under a name
  /// that no model has. A release with `/begin_weight_update` cannot be checked.
  public WeightPush checkLink(boolean check) {
    this.checkLink = check;
    return this;
  }

  /// Whether vLLM runs the `tensor_relay` back end of the Python package, in place of `nccl`. The
  /// push then needs no GPU, has no buckets, and takes its secret from `TENSOR_RELAY_SECRET`.
  public WeightPush plugin(boolean plugin) {
    this.plugin = plugin;
    return this;
  }

  /// By default, [PauseMode#ABORT].
  public WeightPush pauseMode(PauseMode mode) {
    this.pauseMode = requireNonNull(mode);
    return this;
  }

  /// The `weight_version` that the servers report once they have all the weights. A vLLM that does
  /// not know the field ignores it.
  public WeightPush version(String version) {
    this.version = requireNonNull(version);
    return this;
  }

  /// Goes as a bearer token with every request that takes no [#adminKey].
  public WeightPush apiKey(String key) {
    this.apiKey = checkKey(key);
    return this;
  }

  /// SGLang's `--admin-api-key`, for the requests that change a server.
  public WeightPush adminKey(String key) {
    this.adminKey = checkKey(key);
    return this;
  }

  private static String checkKey(String key) {
    if (!key.matches("[!-~]+")) {
      throw new IllegalArgumentException("an API key is printable ASCII, without spaces");
    }
    return key;
  }

  /// Where this host serves the store that the servers' workers dial. Port 0 takes a free one. By
  /// default, a free port on the interface that leads to the first server.
  public WeightPush rendezvous(InetSocketAddress address) {
    this.rendezvous = requireNonNull(address);
    return this;
  }

  /// Declares that whoever can reach this host may take the weights, or send the servers others.
  /// The servers know no secret, so off loopback a push needs this.
  public WeightPush trustedNetwork(boolean trusted) {
    return group(builder -> builder.trustedNetwork(trusted));
  }

  /// The deadline of each request and each broadcast, 5 minutes by default.
  public WeightPush timeout(Duration timeout) {
    if (!timeout.isPositive()) {
      throw new IllegalArgumentException("timeout must be positive, not " + timeout);
    }
    this.timeout = Timeouts.capped(timeout);
    return this;
  }

  /// Sets the group's device, back end and options, such as the NCCL library. The push itself sets
  /// who meets whom, and where.
  public WeightPush group(Consumer<GroupBuilder> settings) {
    this.group = group.andThen(settings);
    return this;
  }

  /// Checks the model and says what [#push()] would do. It blocks on the files, and needs no GPU or
  /// server.
  ///
  /// Tensors may be `bool`, `uint8`, `int8`, `int32`, `int64`, `float16`, `bfloat16`, `float32`,
  /// `float64`, `float8_e4m3fn` or `float8_e5m2`, and with [#flatten] also `int16` and
  /// `float8_e8m0fnu`.
  ///
  /// A model is refused if it holds some of the modules that the engine fuses and not the others.
  /// For vLLM, so is a bias or scale without its weight, an FP8 weight without a scale, and a gap
  /// among a layer's experts. A layer that has its norms may be of an architecture that lacks a
  /// module, such as `gate_proj`. A `config.json` beside the model also shows absent last experts
  /// and attention biases. Other gaps may not show, so give vLLM whole layers.
  ///
  /// @throws io.tensorrelay.reactive.safetensors.SafetensorsException if the files are not sound
  /// @throws IllegalArgumentException if the settings, or the model's tensors, will not do
  public PushPlan plan() {
    return DryRun.of(settings());
  }

  /// On subscription, pushes the model. It never blocks, and signals on a thread that may. Progress
  /// is buffered, so a slow subscriber keeps no server paused.
  ///
  /// It first fails as [#plan()] does, or for want of a GPU or its memory. After
  /// [PushProgress.Stage#CHECKED], every failure is a [PushFailedException]. A failure or a cancel
  /// aborts the broadcast and resumes no server; a cancel logs their states.
  public Flux<PushProgress> push() {
    return pushUntil(Mono.never());
  }

  /// As [#push()], but any signal of `stop` ends it as a failure does, with the servers' states.
  /// `stop` is subscribed to as the push starts.
  public Flux<PushProgress> pushUntil(Publisher<?> stop) {
    try {
      Settings read = settings();
      return Flux.defer(() -> attempt(read, stop));
    } catch (IllegalArgumentException e) {
      return Flux.error(e);
    }
  }

  /// A failure is signalled or else logged, also one that a cancel finds behind untaken progress.
  private static Flux<PushProgress> attempt(Settings settings, Publisher<?> stop) {
    CompletableFuture<Throwable> failure = new CompletableFuture<>();
    CompletableFuture<Boolean> signalled = new CompletableFuture<>();
    var _ = failure.thenAcceptBoth(signalled, WeightPush::logUnlessSignalled);
    return Flux.<PushProgress>create(sink -> start(settings, stop, sink, failure))
        .publishOn(Schedulers.boundedElastic())
        // Fused, doOnError would throw an Error of the JVM at the scheduler and signal nothing.
        .hide()
        // The scheduler's own error, for a rejected task, cancels the push.
        .doOnError(error -> signalled.complete(error.equals(failure.getNow(null))))
        .doOnCancel(() -> signalled.complete(false));
  }

  private static void logUnlessSignalled(Throwable failure, boolean signalled) {
    if (signalled) {
      return;
    }
    if (failure instanceof PushFailedException) {
      LOG.warn("{}", failure.getMessage());
    } else {
      LOG.warn("A cancelled push failed", failure);
    }
  }

  private static void start(
      Settings settings,
      Publisher<?> stop,
      FluxSink<PushProgress> sink,
      CompletableFuture<Throwable> failure) {
    Steps steps = new Steps();
    Runnable push =
        settings.plugin()
            ? new PluginPush(settings, steps, sink::next)::run
            : new Push(settings, steps, sink::next)::run;
    sink.onCancel(() -> steps.stop("the push was cancelled"));
    Runnable stopped = () -> steps.stop("the push was stopped");
    Disposable stopping = Mono.from(stop).onErrorComplete().subscribe(null, null, stopped);
    Workers.THREADS.execute(() -> {
      try {
        push.run();
        sink.complete();
      } catch (Throwable e) {
        failure.complete(e);
        if (!sink.isCancelled()) {
          sink.error(e);
        }
      } finally {
        stopping.dispose();
      }
    });
  }

  private Settings settings() {
    return new Settings(
        model,
        engine,
        List.copyOf(servers),
        bucketBytes,
        flatten,
        joinBarrier,
        keepEmbeddings,
        checkLink,
        plugin,
        pauseMode,
        version,
        apiKey,
        adminKey,
        rendezvous,
        timeout,
        group);
  }
}
