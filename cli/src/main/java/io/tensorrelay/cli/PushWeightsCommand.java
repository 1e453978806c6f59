package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.reactive.safetensors.Manifest;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.weights.InferenceEngine;
import io.tensorrelay.reactive.weights.PauseMode;
import io.tensorrelay.reactive.weights.PushFailedException;
import io.tensorrelay.reactive.weights.PushPlan;
import io.tensorrelay.reactive.weights.WeightPush;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.ExitCode;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;
import picocli.CommandLine.ParentCommand;
import reactor.core.publisher.Sinks;

/// The `push-weights` command.
///
/// It exits with 1 after a failure, 130 after SIGINT and 143 after SIGTERM. A stop cannot end a
/// call into the driver, a name lookup or the opening of the model's files: if one holds the push
/// for 20 s after a signal, the command says that the states are not known, and exits. `--dry-run`
/// plans as if each server had one GPU.
@Command(
    name = "push-weights",
    description = "Pushes a safetensors model into running SGLang or vLLM servers.",
    footer =
        "TENSOR_RELAY_API_KEY goes with the requests as a bearer token, and"
            + " TENSOR_RELAY_ADMIN_KEY with those that change an SGLang server.",
    sortOptions = false)
final class PushWeightsCommand implements Callable<Integer> {
  private static final Duration REPORT_LIMIT = Duration.ofSeconds(20);

  @ParentCommand @Nullable Main main;

  @Parameters(
      paramLabel = "MODEL",
      description = "A safetensors file, a sharded model's index, or a folder that holds either.")
  Path model = Path.of("");

  @Option(names = "--engine", required = true, paramLabel = "NAME", description = "sglang or vllm.")
  InferenceEngine engine = InferenceEngine.SGLANG;

  @Option(
      names = "--server",
      required = true,
      arity = "1..*",
      paramLabel = "URL",
      description = "The servers, such as http://HOST:30000.")
  List<URI> servers = new ArrayList<>();

  @Option(
      names = "--dry-run",
      description = "Prints the buckets and the requests. It needs no GPU or server.")
  boolean dryRun;

  @Option(names = "--bucket", paramLabel = "SIZE", description = "By default 512MiB.")
  @Nullable String bucket;

  @Option(names = "--flatten", description = "SGLang: one broadcast for each bucket.")
  boolean flatten;

  @Option(names = "--join-barrier", description = "SGLang: for releases with a barrier on joining.")
  boolean joinBarrier;

  @Option(
      names = "--keep-embeddings",
      description = "SGLang: its cache of image and audio embeddings is off, or stays right.")
  boolean keepEmbeddings;

  @Option(
      names = "--check-link",
      description = "SGLang: sends four bytes before any server is paused.")
  boolean checkLink;

  @Option(
      names = "--plugin",
      description = "vLLM: it runs the tensor_relay back end, so no GPU or NCCL is needed here.")
  boolean plugin;

  @Option(
      names = "--pause",
      paramLabel = "MODE",
      description = "vLLM: abort (the default), wait for or keep the running requests.")
  PauseMode pause = PauseMode.ABORT;

  @Option(names = "--weight-version", paramLabel = "TEXT", description = "Labels the new weights.")
  @Nullable String version;

  @Option(
      names = "--rendezvous",
      paramLabel = "tcp://HOST:PORT",
      description =
          "An address of this host that the servers can dial. By default a free port on the"
              + " interface that leads to the first.")
  @Nullable InetSocketAddress rendezvous;

  @Option(names = "--device", paramLabel = "cuda:N", description = "By default cuda:0.")
  @Nullable Device device;

  @Option(
      names = "--timeout",
      paramLabel = "DURATION",
      description = "For each request and each broadcast. By default 5m.")
  @Nullable Duration timeout;

  @Option(
      names = "--nccl-library",
      paramLabel = "FILE",
      description = "The libnccl.so.2 to load, of the servers' version.")
  @Nullable Path ncclLibrary;

  @Mixin TrustOption network = new TrustOption();

  @Override
  public Integer call() {
    WeightPush push;
    PushPlan plan;
    try {
      push = configure();
      plan = push.plan();
    } catch (IllegalArgumentException | SafetensorsException e) {
      throw new BadInputException(e);
    }
    if (dryRun) {
      print(plan);
      return ExitCode.OK;
    }
    return run(push, plan);
  }

  private WeightPush configure() {
    if (plugin && (device != null || ncclLibrary != null || bucket != null)) {
      throw new IllegalArgumentException("--plugin takes no --device, --nccl-library or --bucket");
    }
    if (device != null && !device.isGpu()) {
      throw new IllegalArgumentException("the servers receive over NCCL, so --device is cuda:N");
    }
    WeightPush push =
        WeightPush.of(model, engine).flatten(flatten).joinBarrier(joinBarrier).pauseMode(pause);
    push.trustedNetwork(network.isTrusted());
    servers.forEach(push::server);
    Optional.ofNullable(bucket).map(Arguments::size).ifPresent(push::bucketBytes);
    push.keepEmbeddings(keepEmbeddings).checkLink(checkLink).plugin(plugin);
    Optional.ofNullable(version).ifPresent(push::version);
    Optional.ofNullable(rendezvous).ifPresent(push::rendezvous);
    Optional.ofNullable(timeout).ifPresent(push::timeout);
    Optional.ofNullable(System.getenv("TENSOR_RELAY_API_KEY"))
        .filter(key -> !key.isEmpty())
        .ifPresent(push::apiKey);
    Optional.ofNullable(System.getenv("TENSOR_RELAY_ADMIN_KEY"))
        .filter(key -> !key.isEmpty() && engine == InferenceEngine.SGLANG)
        .ifPresent(push::adminKey);
    return push.group(group -> {
      Optional.ofNullable(device).ifPresent(group::device);
      Optional.ofNullable(ncclLibrary)
          .ifPresent(file -> group.option(RelayBuilder.NCCL_LIBRARY, file.toString()));
    });
  }

  private static void print(PushPlan plan) {
    for (int i = 0; i < plan.buckets().size(); i++) {
      PushPlan.Bucket each = plan.buckets().get(i);
      int count = each.tensors().size();
      System.out.printf(
          "Bucket %d: %s in %d tensor%s, from %s%n",
          i + 1,
          Units.bytes(each.bytes()),
          count,
          count == 1 ? "" : "s",
          printable(each.tensors().getFirst().toString()));
    }
    System.out.println("Device memory: " + Units.bytes(plan.deviceBytes()));
    System.out.println("Requests, if each server has one GPU:");
    for (PushPlan.Request request : plan.requests()) {
      System.out.println((request.method() + " " + request.uri() + " " + request.body()).strip());
    }
  }

  /// A signal stops the push too, and the process stays until the servers' states are printed.
  private int run(WeightPush push, PushPlan plan) {
    Sinks.Empty<Void> signalled = Sinks.empty();
    requireNonNull(main)
        .exit
        .onSignal(
            signalled::tryEmitEmpty,
            REPORT_LIMIT,
            "the push did not stop within "
                + REPORT_LIMIT.toSeconds()
                + " s, so the servers' states are not known");
    Manifest manifest =
        new Manifest(
            plan.buckets().stream().flatMap(each -> each.tensors().stream()).toList(), null);
    try (Progress progress = new Progress(manifest)) {
      push.pushUntil(signalled.asMono())
          .doOnNext(step -> progress.advanceTo(step.bytes()))
          .blockLast();
      String count = servers.size() + (servers.size() == 1 ? " server" : " servers");
      progress.finish("Pushed", (plugin ? "tensor_relay to " : "nccl to ") + count);
      return ExitCode.OK;
    } catch (IllegalArgumentException e) {
      throw new BadInputException(e);
    } catch (PushFailedException e) {
      ("tensor-relay: " + e.getMessage())
          .lines()
          .map(PushWeightsCommand::printable)
          .forEach(System.err::println);
      if (requireNonNull(main).verbose) {
        e.printStackTrace(System.err);
      }
      return ExitCode.SOFTWARE;
    }
  }

  private static String printable(String text) {
    return text.replaceAll("\\p{Cc}+", " ");
  }
}
