package io.tensorrelay.reactive.groups.symmetric;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.SymmetricHeap;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// One symmetric allocation as this process sees it: a tensor over each rank's part, where it can
/// reach that. Thread-safe.
///
/// Memory is allocated in the group's order, with every step that can fail agreed by all ranks
/// before a collective call. The group's loop then posts its copies and stream memory operations
/// directly, each with a ticket.
final class SymmetricAllocation {
  private static final long ZERO_BYTES = 4 << 20;

  private final SymmetricHeap.Segment segment;
  private final long bytes;
  private final Map<Integer, Span> spans = new HashMap<>();
  private final Map<Integer, Tensor> roots = new HashMap<>();

  /// The same bytes under leases of their own, for reading signals whatever else is going on.
  private final Map<Integer, Tensor> probes = new HashMap<>();

  private final List<CompletableFuture<Void>> unused = new ArrayList<>();

  /// Wraps a segment that is on `gpu`, unless it is of shared files.
  SymmetricAllocation(
      SymmetricHeap.Segment segment, long bytes, int size, @Nullable Accelerator gpu) {
    this.segment = segment;
    this.bytes = bytes;
    for (int rank = 0; rank < size; rank++) {
      if (segment.address(rank) != 0) {
        Region region =
            segment instanceof SharedHeap.Files files
                ? requireNonNull(files.region(rank))
                : new Region(requireNonNull(gpu).device(), segment.address(rank), bytes, gpu);
        Span whole = new Span(region, 0, bytes);
        spans.put(rank, whole);
        TensorSpec spec = TensorSpec.of(DType.UINT8, Shape.of(bytes));
        CompletableFuture<Void> released = new CompletableFuture<>();
        unused.add(released);
        roots.put(rank, Tensors.in(whole, spec, () -> released.complete(null)));
        probes.put(rank, Tensors.in(whole, spec, () -> {}));
      }
    }
  }

  SymmetricHeap.Segment segment() {
    return segment;
  }

  long bytes() {
    return bytes;
  }

  boolean reaches(int rank) {
    return spans.containsKey(rank);
  }

  boolean holds(Region region) {
    return spans.values().stream().anyMatch(span -> span.region().equals(region));
  }

  Span whole(int rank) {
    Span span = spans.get(rank);
    if (span == null) {
      throw new IllegalStateException(
          "this rank cannot map rank "
              + rank
              + "'s symmetric memory: use the group's collectives instead");
    }
    return span;
  }

  Tensor view(int rank, DType dtype, Shape shape, long offset) {
    var _ = whole(rank);
    return requireNonNull(roots.get(rank)).view(dtype, shape, offset);
  }

  /// A signal's value now. Blocks.
  int readWord(int rank, long offset) {
    var _ = whole(rank);
    try (Tensor word = requireNonNull(probes.get(rank)).view(DType.INT32, Shape.of(1), offset);
        Lease lease = Tensors.lease(word, false)) {
      return lease.span().isOnGpu() ? word.toIntArray()[0] : HostSignaller.read(lease.span());
    }
  }

  /// Makes no more views. The result completes when those so far are closed or lost.
  CompletableFuture<Void> disown() {
    roots.values().forEach(Tensor::close);
    return CompletableFuture.allOf(unused.toArray(CompletableFuture<?>[]::new));
  }

  /// Zeroes a rank's part if it is on a GPU. Blocks.
  void clear(int rank) {
    if (!whole(rank).isOnGpu()) {
      return;
    }
    MemorySegment zeros = MemorySegment.ofArray(new byte[(int) Math.min(ZERO_BYTES, bytes)]);
    for (long done = 0; done < bytes; done += ZERO_BYTES) {
      long length = Math.min(ZERO_BYTES, bytes - done);
      try (Tensor part = view(rank, DType.UINT8, Shape.of(length), done)) {
        part.copyFrom(zeros.asSlice(0, length));
      }
    }
  }

  /// Makes every view fail from now on. The result completes when no copy or transfer still uses
  /// one.
  Mono<Void> revoke() {
    List<Tensor> all = Stream.concat(roots.values().stream(), probes.values().stream()).toList();
    all.forEach(root -> Tensors.revoke(root, "its symmetric memory is closed"));
    List<Mono<Void>> released = all.stream().map(Tensor::released).toList();
    return Mono.when(released).doFinally(_ -> all.forEach(Tensor::close));
  }
}
