package io.tensorrelay.benchmarks.suite;

import static io.tensorrelay.benchmarks.suite.Entry.FLOOR;
import static io.tensorrelay.benchmarks.suite.Entry.OURS;

import io.tensorrelay.benchmarks.cases.Subject;
import io.tensorrelay.benchmarks.floors.Floor;
import io.tensorrelay.benchmarks.harness.Case;
import io.tensorrelay.benchmarks.harness.Contender;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.benchmarks.harness.Sizes;
import io.tensorrelay.benchmarks.peers.Peer;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Every row of the table.
final class Rows {
  static final long KIB = 1 << 10;
  static final long MIB = 1 << 20;
  static final long GIB = 1 << 30;

  static final String SHM = "host shm";
  static final String TCP = "host tcp";
  static final String CUDA_IPC = "gpu cuda-ipc";
  static final String NCCL_SELF = "gpu nccl-self";
  static final String NCCL = "gpu nccl";
  static final String UPLOAD = "gpu host-to-device";

  static final String ALONE = "one 256MiB put";
  static final String CONTIGUOUS = "one contiguous copy";
  static final String PER_PAGE = "a copy per page";
  static final String STEADY = "a steady 64MiB";
  static final String SMALL_PUT = "a put of 4KiB";
  static final String POOLED = "from the pool";
  static final String TEN = "10 streams";

  private static final List<Long> SIZES =
      List.of(128L, 4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB, GIB);

  private record Rival(String label, Contender contender) {}

  private final Settings settings;
  private final List<Row> rows = new ArrayList<>();

  private Rows(Settings settings) {
    this.settings = settings;
  }

  static List<Row> all(Settings settings) {
    Rows rows = new Rows(settings);
    rows.addHost();
    rows.addGpu();
    rows.rows.addAll(GroupRows.all(settings));
    return rows.rows;
  }

  private void addHost() {
    Rival gloo = peer(Peer.Kind.GLOO);
    Rival aeron = peer(Peer.Kind.AERON);
    Rival rsocket = peer(Peer.Kind.RSOCKET);
    Rival shm = ours("shm", Device.cpu(), Device.cpu(), false);
    Rival memcpy = floor(Floor.SHM);
    sweep(SHM, Case.LATENCY, 128, GIB, shm, memcpy, gloo);
    sweep(SHM, Case.STREAM, 128, 16 * MIB, shm, memcpy, aeron);
    pages(SHM, 512, shm, memcpy);
    special(SHM, shm);
    trickle(shm, memcpy);
    varied(SHM, shm);
    lend(SHM, shm);
    // Long enough for the collector to have promoted the streams that the trial has just opened.
    Duration span = settings.duration().multipliedBy(5);
    Plan stream = plan(Case.STREAM, 4 * KIB).withSpans(span, span);
    Entry ten = new Entry(TEN, shm.contender(), stream.withStreams(10, 10));
    for (int sending : List.of(10, 10_000)) {
      Entry many = entry(shm, stream.withStreams(sending, 10_000));
      rows.add(
          new Row(
              SHM, "10000 open, " + sending + " sending", settings.rounds(), List.of(many, ten)));
    }

    Rival tcp = ours("tcp", Device.cpu(), Device.cpu(), false);
    Rival socket = floor(Floor.TCP);
    sweep(TCP, Case.LATENCY, 128, GIB, tcp, socket, gloo, rsocket);
    sweep(TCP, Case.STREAM, 128, 16 * MIB, tcp, socket, rsocket);
    special(TCP, tcp);
  }

  private void addGpu() {
    Rival ipc = ours("cuda-ipc", null, null, false);
    Rival copy = floor(Floor.CUDA_IPC);
    sweep(CUDA_IPC, Case.LATENCY, 128, GIB, ipc, copy, peer(Peer.Kind.MULTIPROCESSING));
    sweep(CUDA_IPC, Case.STREAM, 128, 16 * MIB, ipc, copy);
    sweep(CUDA_IPC, Case.KERNEL, 4 * KIB, 4 * KIB, ipc, copy);
    pages(CUDA_IPC, 32_768, ipc, copy);
    special(CUDA_IPC, ipc);
    lend(CUDA_IPC, ipc);
    varied(CUDA_IPC, ipc);
    wrapped(ipc);

    Rival self = ours("nccl", null, null, true);
    sweep(NCCL_SELF, Case.LATENCY, 4 * KIB, 4 * KIB, self, floor(Floor.NCCL_SELF));
    sweep(NCCL_SELF, Case.LATENCY, 256 * MIB, 256 * MIB, self, floor(Floor.NCCL_SELF));
    sweep(NCCL_SELF, Case.STREAM, 4 * KIB, 4 * KIB, self, floor(Floor.NCCL_SELF));
    sweep(NCCL, Case.LATENCY, MIB, GIB, ours("nccl", null, null, false), peer(Peer.Kind.NCCL));

    Rival upload = ours("shm", Device.cpu(), Device.cuda(0), false);
    Rival pinned = new Rival(FLOOR, new Floor(Floor.PINNED, Device.cuda(0), ""));
    sweep(UPLOAD, Case.LATENCY, 256 * MIB, 256 * MIB, upload, pinned);
  }

  private void sweep(String route, Case kind, long from, long to, Rival... rivals) {
    for (long bytes : SIZES) {
      if (bytes >= from && bytes <= to) {
        // Through the host, a round at the largest size takes as long as all the other sizes.
        int rounds = bytes == GIB && !route.equals(CUDA_IPC) ? 1 : settings.rounds();
        List<Entry> entries =
            Stream.of(rivals).map(each -> entry(each, plan(kind, bytes))).toList();
        rows.add(new Row(route, kind + " " + Sizes.format(bytes), rounds, entries));
      }
    }
  }

  private void pages(String route, int count, Rival ours, Rival floor) {
    Plan pages = plan(Case.PAGES, 32 * KIB).withPages(count);
    List<Entry> entries =
        List.of(
            entry(ours, pages),
            new Entry(CONTIGUOUS, floor.contender(), plan(Case.LATENCY, pages.transferBytes())),
            new Entry(PER_PAGE, floor.contender(), pages));
    rows.add(new Row(route, "pages " + count + "x32KiB", settings.rounds(), entries));
  }

  private void trickle(Rival ours, Rival floor) {
    for (int pauseMs : List.of(5, 20, 150)) {
      // Long enough for a few puts, and for the kernel's count of CPU time in ticks of 10 ms.
      Plan plan =
          plan(Case.PARKED, 8 * KIB)
              .withPause(Duration.ofMillis(pauseMs))
              .withSpans(settings.warmup().multipliedBy(4), settings.duration().multipliedBy(8));
      List<Entry> entries = List.of(entry(ours, plan), entry(floor, plan));
      rows.add(new Row(SHM, "every " + pauseMs + " ms", settings.rounds(), entries));
    }
  }

  private void lend(String route, Rival ours) {
    Entry small = new Entry(SMALL_PUT, ours.contender(), plan(Case.LATENCY, 4 * KIB));
    Entry loan = entry(ours, plan(Case.LEND, 256 * MIB));
    rows.add(new Row(route, "lend 256MiB", settings.rounds(), List.of(loan, small)));
  }

  private void wrapped(Rival ours) {
    for (long bytes : List.of(8 * KIB, 16 * MIB)) {
      Entry pooled = new Entry(POOLED, ours.contender(), plan(Case.BLOCK, bytes));
      Entry wrapped = entry(ours, plan(Case.WRAPPED, bytes));
      rows.add(
          new Row(
              CUDA_IPC,
              "wrapped " + Sizes.format(bytes),
              settings.rounds(),
              List.of(wrapped, pooled)));
    }
  }

  private void varied(String route, Rival ours) {
    Duration span = settings.duration().multipliedBy(8);
    Entry steady =
        new Entry(STEADY, ours.contender(), plan(Case.BLOCK, 64 * MIB).withSpans(span, span));
    Entry varied = entry(ours, plan(Case.VARIED, 128 * MIB).withSpans(span, span));
    rows.add(new Row(route, "varied up to 128MiB", settings.rounds(), List.of(varied, steady)));
  }

  /// The rows that show TensorRelay under other conditions.
  private void special(String route, Rival ours) {
    Entry chained = new Entry("chained", ours.contender(), plan(Case.LATENCY, 4 * KIB));
    Duration span = settings.duration();
    // Each put to a parked relay follows a long pause.
    Plan parked = plan(Case.PARKED, 4 * KIB).withSpans(settings.warmup(), span.multipliedBy(4));
    for (Plan plan : List.of(plan(Case.BLOCK, 4 * KIB), parked)) {
      List<Entry> entries = List.of(entry(ours, plan), chained);
      rows.add(new Row(route, plan.kind() + " 4KiB", settings.rounds(), entries));
    }
    Plan beside = plan(Case.BESIDE, 256 * MIB).withSpans(settings.warmup(), span.multipliedBy(3));
    Entry alone = new Entry(ALONE, ours.contender(), plan(Case.LATENCY, 256 * MIB));
    rows.add(
        new Row(
            route, "128B beside 256MiB", settings.rounds(), List.of(entry(ours, beside), alone)));
    // The kernel counts CPU time in ticks of 10 ms, so this needs one long span.
    Plan idle = plan(Case.IDLE, 128).withSpans(span.multipliedBy(2), span.multipliedBy(12));
    rows.add(new Row(route, "idle", 1, List.of(entry(ours, idle))));
  }

  private Plan plan(Case kind, long bytes) {
    return Plan.of(kind, bytes, settings.warmup(), settings.duration(), settings.seed());
  }

  private static Entry entry(Rival rival, Plan plan) {
    return new Entry(rival.label(), rival.contender(), plan);
  }

  private Rival ours(String transport, @Nullable Device from, @Nullable Device to, boolean self) {
    return new Rival(
        OURS, new Subject(transport, from, to, self, settings.idle(), settings.ncclLibrary()));
  }

  private Rival floor(String source) {
    return new Rival(FLOOR, new Floor(source, null, settings.ncclLibrary()));
  }

  private Rival peer(Peer.Kind kind) {
    return new Rival(kind.title(), new Peer(kind, settings.python()));
  }
}
