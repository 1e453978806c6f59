package io.tensorrelay.benchmarks.cases;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.benchmarks.harness.Costs;
import io.tensorrelay.benchmarks.harness.Metric;
import io.tensorrelay.benchmarks.harness.Payload;
import io.tensorrelay.benchmarks.harness.Plan;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import reactor.core.publisher.Mono;

/// Puts of random distinct pages, into other such pages. Each pool is twice what one put moves, and
/// both sides call `select` inside the timed span.
final class PagesCase implements AutoCloseable {
  private final Trial trial;
  private final Plan plan;
  private final Tensor memory;
  private final PagePool pool;
  private final int[][] sources;
  private final int[][] destinations;
  private long received;

  private PagesCase(Trial trial) {
    this.trial = trial;
    this.plan = trial.plan();
    this.memory = trial.relay().allocate(DType.UINT8, Shape.of(2L * plan.pages(), plan.bytes()));
    this.pool = PagePool.of(memory);
    // Counts without a common factor, so that a destination does not get the same page again.
    Random random = new Random(plan.seed());
    this.sources = selections(4, random);
    this.destinations = selections(3, random);
  }

  private int[][] selections(int count, Random random) {
    List<Integer> all = new ArrayList<>(IntStream.range(0, pool.pages()).boxed().toList());
    int[][] selections = new int[count][];
    for (int i = 0; i < count; i++) {
      Collections.shuffle(all, random);
      selections[i] = all.stream().limit(plan.pages()).mapToInt(Integer::intValue).toArray();
    }
    return selections;
  }

  private static int[] pick(int[][] selections, long transfer) {
    return selections[(int) (transfer % selections.length)];
  }

  static String send(Trial trial, TensorSink sink) {
    try (PagesCase side = new PagesCase(trial)) {
      var _ = Payload.fill(side.memory, side.plan.seed());
      return LatencyCase.run(
          side.plan, side::rewrite, pages -> Mono.using(() -> side.pool.select(pages), sink::put));
    }
  }

  private int[] rewrite(long transfer) {
    int[] pages = pick(sources, transfer);
    for (int i = 0; !trial.fromGpu() && i < pages.length; i++) {
      Payload.stamp(hostPage(pages[i]), key(transfer, i));
    }
    return pages;
  }

  static String receive(Trial trial, TensorSource source) {
    try (PagesCase side = new PagesCase(trial)) {
      if (!side.memory.device().isGpu()) {
        // Page faults are no part of a transfer.
        side.memory.segment().fill((byte) 0);
      }
      long heap = Costs.heapBytes();
      source.offers().concatMap(side::fetch, 8).blockLast();
      heap = Costs.heapBytes() - heap;
      side.checkLast();
      return Metric.RECEIVER_HEAP_BYTES + "=" + (double) heap / side.received;
    }
  }

  private Mono<Completion> fetch(Offer offer) {
    long transfer = received++;
    int[] pages = pick(destinations, transfer);
    return Mono.using(() -> pool.select(pages), into -> trial.relay().get(offer, into))
        .doOnNext(_ -> {
          for (int i = 0; !trial.fromGpu() && !memory.device().isGpu() && i < pages.length; i++) {
            Payload.checkStamp(hostPage(pages[i]), key(transfer, i));
          }
        });
  }

  private void checkLast() {
    long transfer = received - 1;
    int[] from = pick(sources, transfer);
    int[] to = pick(destinations, transfer);
    for (int i = 0; i < to.length; i++) {
      try (Tensor page = memory.slice(to[i], to[i] + 1L)) {
        if (trial.fromGpu()) {
          Payload.check(page, plan.seed(), from[i] * plan.bytes());
        } else {
          Payload.checkWholeStamp(page, key(transfer, i));
        }
      }
    }
  }

  private MemorySegment hostPage(int page) {
    return memory.segment().asSlice(page * plan.bytes(), plan.bytes());
  }

  private long key(long transfer, int position) {
    return trial.key(position, transfer);
  }

  @Override
  public void close() {
    pool.close();
    memory.close();
  }
}
