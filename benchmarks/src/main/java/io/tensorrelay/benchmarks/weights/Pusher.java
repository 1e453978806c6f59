package io.tensorrelay.benchmarks.weights;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.benchmarks.harness.Figures;
import io.tensorrelay.benchmarks.weights.Side.Pass;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.groups.GroupBackend;
import io.tensorrelay.reactive.weights.staging.Pipeline;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.CopyQueue;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.DoubleSupplier;

/// The rank that measures: each of the three floors alone, and then the pipeline of a push.
public final class Pusher {
  private static final double TARGET = 0.8;
  private static final String DISK_ALONE = "disk, 1 thread";
  private static final String DISK_PARALLEL = "disk, " + Disk.MOST_THREADS + " threads";
  private static final String COPY = "pinned copy";
  private static final String LINK = "link";
  private static final String STAGING = "read and stage";
  private static final String PUSH = "read, stage and broadcast";

  private final Side side;
  private final Accelerator gpu;
  private final Pipeline pipeline;
  private final Disk disk;
  private final CopyQueue queue;
  private final MemorySegment pinned = Arena.global().allocate(Side.BUCKET_BYTES, 4096);

  private Pusher(Side side, Accelerator gpu, Pipeline pipeline, Disk disk) {
    this.side = side;
    this.gpu = gpu;
    this.pipeline = pipeline;
    this.disk = disk;
    this.queue = gpu.newCopyQueue();
  }

  public static void main(String[] args) {
    try (Side side = new Side(0, args)) {
      Accelerator gpu =
          requireNonNull(GroupBackend.open(GroupSettings.of(side.builder).placement(), true).gpu());
      try (Pipeline pipeline = new Pipeline(gpu, side.model, side.loads)) {
        new Pusher(side, gpu, pipeline, new Disk(Path.of(args[0]), side.model))
            .run(Integer.parseInt(args[3]));
      }
      side.announce(Pass.NOTHING_MORE);
    }
  }

  private void run(int rounds) {
    gpu.pin(pinned.address(), pinned.byteSize());
    // This pass is the warm-up too.
    var _ = together(Pass.CHECKED_TENSORS, () -> flow(true));
    System.out.printf(
        "%d bytes in %d tensors and %d buckets, over %s. Every byte arrived right.%n",
        side.model.manifest().byteSize(),
        side.model.manifest().tensors().size(),
        side.loads.size(),
        side.group.version());
    measure("Files in the page cache", rounds, () -> {});
    measure("Files dropped from the page cache before each pass", rounds, disk::evict);
  }

  private void measure(String title, int rounds, Runnable beforeReading) {
    Map<String, DoubleSupplier> passes = new LinkedHashMap<>();
    passes.put(DISK_ALONE, () -> rate(() -> disk.read(1)));
    passes.put(DISK_PARALLEL, () -> rate(() -> disk.read(Disk.MOST_THREADS)));
    passes.put(COPY, () -> rate(this::copy));
    passes.put(LINK, () -> together(Pass.WHOLE_BUCKETS, this::link));
    passes.put(STAGING, () -> rate(() -> flow(false)));
    passes.put(PUSH, () -> together(Pass.TENSORS, () -> flow(true)));
    Map<String, List<Double>> rates = new LinkedHashMap<>();
    for (int round = 0; round < rounds; round++) {
      passes.forEach((name, pass) -> {
        beforeReading.run();
        rates.computeIfAbsent(name, _ -> new ArrayList<>()).add(pass.getAsDouble());
      });
    }
    System.out.printf("%n%s: GB/s, the median and range of %d%n", title, rounds);
    rates.forEach((name, values) -> {
      values.sort(null);
      System.out.printf(
          Locale.ROOT,
          "  %-26s %6.2f  (%.2f to %.2f)%n",
          name,
          median(rates, name),
          values.getFirst(),
          values.getLast());
    });
    double local =
        Math.min(
            Math.max(median(rates, DISK_ALONE), median(rates, DISK_PARALLEL)), median(rates, COPY));
    double share = median(rates, PUSH) / Math.min(local, median(rates, LINK));
    System.out.printf(
        Locale.ROOT,
        "  The push has %.0f%% of the slowest of disk, pinned copy and link: the target of %.0f%%"
            + " is %s.%n  Reading and staging alone have %.0f%% of the slower of the first two.%n",
        100 * share,
        100 * TARGET,
        share >= TARGET ? "met" : "not met",
        100 * median(rates, STAGING) / local);
  }

  private static double median(Map<String, List<Double>> sorted, String name) {
    return Figures.median(requireNonNull(sorted.get(name)));
  }

  private double rate(Runnable pass) {
    long startNs = System.nanoTime();
    pass.run();
    return (double) side.model.manifest().byteSize() / (System.nanoTime() - startNs);
  }

  /// Times a pass from when both ranks are ready until both are done.
  private double together(Pass pass, Runnable sending) {
    side.announce(pass);
    side.group.barrier().block();
    return rate(() -> {
      sending.run();
      side.group.barrier().block();
    });
  }

  private void copy() {
    for (int i = 0; i < side.loads.size(); i++) {
      long extent = side.loads.get(i).extent();
      for (long at = 0; at < extent; at += pinned.byteSize()) {
        queue.copy(
            pipeline.buffer(i).address() + at,
            pinned.address(),
            Math.min(pinned.byteSize(), extent - at));
      }
    }
    long ticket = queue.submit();
    while (queue.finished() < ticket) {
      Thread.onSpinWait();
    }
  }

  private void link() {
    for (int i = 0; i < side.loads.size(); i++) {
      Shape extent = Shape.of(side.loads.get(i).extent());
      try (Tensor bucket = pipeline.buffer(i).view(DType.UINT8, extent, 0)) {
        side.group.broadcast(bucket, 0).block();
      }
    }
  }

  private void flow(boolean broadcasting) {
    pipeline.start();
    for (int i = 0; i < side.loads.size(); i++) {
      pipeline.staged(i).join();
      if (broadcasting) {
        pipeline.broadcast(i, side.group).block();
      }
      pipeline.recycle(i);
    }
  }
}
