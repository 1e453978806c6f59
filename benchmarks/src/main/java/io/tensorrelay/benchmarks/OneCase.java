package io.tensorrelay.benchmarks;

import static io.tensorrelay.benchmarks.harness.Commands.require;

import io.tensorrelay.Transport;
import io.tensorrelay.benchmarks.calls.CallsBench;
import io.tensorrelay.benchmarks.cases.Subject;
import io.tensorrelay.benchmarks.decode.DecodeBench;
import io.tensorrelay.benchmarks.floors.Floor;
import io.tensorrelay.benchmarks.floors.Perftest;
import io.tensorrelay.benchmarks.groups.GroupSubject;
import io.tensorrelay.benchmarks.groups.SignalSubject;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Commands;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.harness.Machine;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Python;
import io.tensorrelay.benchmarks.harness.Session;
import io.tensorrelay.benchmarks.harness.Sizes;
import io.tensorrelay.benchmarks.links.LinksBench;
import io.tensorrelay.benchmarks.suite.Settings;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/// The options that describe a single case, and the run of it.
final class OneCase {
  private static final List<String> TRANSPORTS =
      List.of(Transport.AUTO, "shm", "tcp", "ucx", "cuda-ipc", "nccl");
  private static final int MAX_STREAMS = 16_000;
  private static final int MAX_RANKS = 64;
  private static final long MAX_COLLECTIVE_BYTES = 1 << 30;
  private static final int MAX_PAUSE_MS = 10_000;
  private static final int MAX_PAGES = 1 << 24;

  @Option(
      names = "--transport",
      paramLabel = "NAME",
      description =
          "auto (the default), shm, tcp, ucx, cuda-ipc or nccl. For a collective, nccl or host.")
  String transport = Transport.AUTO;

  @Option(
      names = "--case",
      paramLabel = "CASE",
      description = "${COMPLETION-CANDIDATES}. By default latency.")
  Case kind = Case.LATENCY;

  @Option(
      names = "--bytes",
      paramLabel = "N",
      description =
          "The size of a tensor or page, such as 16MiB. By default 4096; for pages 32KiB, for beside 256MiB, for varied at most 128MiB, and for calls and decode 8KiB. For long-link 1MiB.")
  @Nullable String bytes;

  @Option(names = "--pages", paramLabel = "N", description = "Pages in a put; by default 4096.")
  @Nullable Integer pages;

  @Option(
      names = "--streams",
      paramLabel = "N",
      description =
          "Named streams that send at once, or calls; by default 1, or 256 calls, or 32 for decode.")
  @Nullable Integer streams;

  @Option(
      names = "--pause",
      paramLabel = "MS",
      description = "Before each put of parked; by default 120.")
  @Nullable Integer pauseMs;

  @Option(names = "--open", paramLabel = "N", description = "Open streams, with those that send.")
  @Nullable Integer open;

  @Option(
      names = "--device",
      paramLabel = "DEVICE",
      description =
          "cpu or cuda:N. By default cpu for shm, tcp and ucx, and otherwise a GPU if any.")
  @Nullable String device;

  @Option(
      names = "--land-on",
      paramLabel = "DEVICE",
      description = "The receiver's, if it differs. For decode, by default cpu.")
  @Nullable String landing;

  @Option(names = "--self", description = "One process sends to itself.")
  boolean self;

  @Option(
      names = "--floor",
      description = "Also measures native code, or for ucx its ucx_perftest.")
  boolean floor;

  @Option(names = "--ranks", paramLabel = "N", description = "Of a collective; by default 2.")
  @Nullable Integer ranks;

  @Option(names = "--peers", paramLabel = "N", description = "Of idle-peers; by default 1000.")
  @Nullable Integer peers;

  @Option(names = "--unchecked", description = "A group that does not compare its collectives.")
  boolean unchecked;

  @Option(
      names = "--named-streams",
      description = "Calls as streams of a relay, and not of services.")
  boolean namedStreams;

  /// Checks the options, and returns what runs them.
  Callable<Report> prepare(Settings settings) {
    require(!namedStreams, "--named-streams needs --case calls or decode");
    if (kind.isCollective()) {
      return prepareGroup(settings);
    }
    require(ranks == null && !unchecked, "--ranks and --unchecked need a collective's --case");
    if (kind.isSymmetric()) {
      return prepareSignals(settings);
    }
    Commands.requireTransport(transport, TRANSPORTS);
    Plan plan = plan(settings);
    boolean onHost = List.of("shm", "tcp", "ucx").contains(transport);
    Device from = device != null ? Device.parse(device) : onHost ? Device.cpu() : null;
    Device to = landing != null ? Device.parse(landing) : from;
    require(landing == null || (from != null && !self), "--land-on needs --device, and no --self");
    require(
        !self || kind == Case.LATENCY || (kind == Case.STREAM && plan.open() == 1),
        "--self needs --case latency, or stream with one stream");
    require(
        (kind != Case.KERNEL && kind != Case.WRAPPED) || from == null || from.isGpu(),
        "--case " + kind + " needs a GPU");
    require(kind != Case.VARIED || landing == null, "--case varied takes no --land-on");
    Subject subject =
        new Subject(transport, from, to, self, settings.idle(), settings.ncclLibrary());
    Contender program = floor ? floorOf(from, to, settings) : null;
    // Native code has nothing to compile, only pages and clocks to warm.
    Plan brief =
        plan.withSpans(
            Collections.min(List.of(plan.warmup(), Duration.ofMillis(500))), plan.duration());
    return () ->
        new Report(plan, measure(subject, plan), program == null ? null : measure(program, brief));
  }

  CallsBench prepareCalls(Settings settings, Python python) {
    return new CallsBench(
        planCalls(settings, CallsBench.USUAL_CALLS), transport, namedStreams, python);
  }

  DecodeBench prepareDecode(Settings settings, Python python) {
    Device to = landing != null ? Device.parse(landing) : Device.cpu();
    return new DecodeBench(
        planCalls(settings, DecodeBench.USUAL_ROWS), transport, namedStreams, to, python);
  }

  LinksBench prepareLinks(Settings settings) {
    long size = Sizes.parse(bytes != null ? bytes : kind == Case.LONG_LINK ? "1MiB" : "4096");
    return new LinksBench(
        Plan.of(kind, size, settings.warmup(), settings.duration(), settings.seed()),
        transport,
        peers != null ? peers : LinksBench.USUAL_PEERS,
        settings.rounds());
  }

  private Plan planCalls(Settings settings, int usualCalls) {
    int calls = streams != null ? streams : usualCalls;
    long size = Sizes.parse(bytes != null ? bytes : CallsBench.USUAL_BYTES);
    return Plan.of(kind, size, settings.warmup(), settings.duration(), settings.seed())
        .withStreams(calls, calls);
  }

  private Callable<Report> prepareGroup(Settings settings) {
    int size = ranks != null ? ranks : 2;
    String backend =
        !transport.equals(Transport.AUTO) ? transport : Machine.gpus() > 0 ? "nccl" : "host";
    Plan plan = plan(settings);
    require(
        backend.equals("nccl") || backend.equals("host"),
        "a collective's --transport is nccl or host");
    require(size >= 1 && size <= MAX_RANKS, "--ranks must be from 1 to " + MAX_RANKS);
    require(
        device == null && landing == null && !self,
        "a collective takes no --device, --land-on or --self");
    require(
        plan.bytes() >= (long) Float.BYTES * size && plan.bytes() <= MAX_COLLECTIVE_BYTES,
        "a collective's --bytes must hold a float for each rank, and be at most 1GiB");
    require(
        !floor || (size == 1 && backend.equals("nccl")),
        "there is a floor only for one rank on nccl");
    Contender subject =
        new GroupSubject(backend, size, !unchecked, settings.idle(), settings.ncclLibrary());
    Floor program = floor ? new Floor(Floor.NCCL_COLLECTIVE, null, settings.ncclLibrary()) : null;
    return () ->
        new Report(plan, measure(subject, plan), program == null ? null : measure(program, plan));
  }

  private Callable<Report> prepareSignals(Settings settings) {
    String provider =
        !transport.equals(Transport.AUTO) ? transport : Machine.gpus() > 0 ? "cuda-ipc" : "shm";
    Plan plan = plan(settings);
    require(
        provider.equals("shm") || provider.equals("cuda-ipc"),
        "a signal's --transport is shm or cuda-ipc");
    require(
        device == null && landing == null && !self,
        "a signal takes no --device, --land-on or --self");
    require(!floor || provider.equals("cuda-ipc"), "there is a floor only for signals on cuda-ipc");
    Contender subject = new SignalSubject(provider, settings.idle());
    Floor program = floor ? new Floor(Floor.SIGNAL, null, "") : null;
    return () ->
        new Report(plan, measure(subject, plan), program == null ? null : measure(program, plan));
  }

  private Plan plan(Settings settings) {
    int sending = streams != null ? streams : 1;
    int all = open != null ? open : sending;
    require(
        sending >= 1 && all >= sending && all <= MAX_STREAMS,
        "--streams must be from 1 to --open, and that at most " + MAX_STREAMS);
    require(all == 1 || kind == Case.STREAM, "--streams and --open need --case stream");
    require(pages == null || kind == Case.PAGES, "--pages needs --case pages");
    require(
        pauseMs == null || (kind == Case.PARKED && pauseMs >= 1 && pauseMs <= MAX_PAUSE_MS),
        "--pause needs --case parked, and must be from 1 to " + MAX_PAUSE_MS);
    String usual =
        switch (kind) {
          case PAGES -> "32KiB";
          case BESIDE -> "256MiB";
          case VARIED -> "128MiB";
          default -> "4096";
        };
    long size = Sizes.parse(bytes != null ? bytes : usual);
    int count = pages != null ? pages : kind == Case.PAGES ? 4096 : 1;
    require(
        count >= 1 && count <= MAX_PAGES && size <= Sizes.MAX_BYTES / count,
        "--pages must be from 1 to " + MAX_PAGES + ", and at most 1024GiB in all");
    Plan plan =
        Plan.of(kind, size, settings.warmup(), settings.duration(), settings.seed())
            .withPages(count)
            .withStreams(sending, all);
    return pauseMs == null ? plan : plan.withPause(Duration.ofMillis(pauseMs));
  }

  /// The floor that moves the same memory in the same case.
  private Contender floorOf(@Nullable Device from, @Nullable Device to, Settings settings) {
    boolean plain = kind == Case.LATENCY || kind == Case.STREAM;
    boolean paged = plain || kind == Case.PAGES;
    String route = (self ? "self " : "") + transport + " " + memory(from) + " " + memory(to);
    if (plain && (route.equals("ucx host host") || route.equals("ucx gpu gpu"))) {
      return new Perftest(route.endsWith("gpu"));
    }
    String source =
        switch (route) {
          case "shm host host" -> paged || kind == Case.PARKED ? Floor.SHM : "";
          case "tcp host host" -> plain ? Floor.TCP : "";
          case "shm host gpu" -> plain ? Floor.PINNED : "";
          case "cuda-ipc gpu gpu" -> paged || kind == Case.KERNEL ? Floor.CUDA_IPC : "";
          case "self nccl gpu gpu" -> Floor.NCCL_SELF;
          default -> "";
        };
    require(!source.isEmpty(), "there is no floor for this transport, case and device");
    return new Floor(source, to, settings.ncclLibrary());
  }

  private static String memory(@Nullable Device device) {
    return device == null || device.isGpu() ? "gpu" : "host";
  }

  private static Figures measure(Contender contender, Plan plan)
      throws IOException, InterruptedException {
    try (Session session = Session.start(contender)) {
      return session.run(plan);
    }
  }
}
