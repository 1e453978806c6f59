package io.tensorrelay.reactive.weights.staging;

import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/// The tensors of one bucket, and where each lies in it.
///
/// @param flat whether it has no padding, and travels in one broadcast
public record Load(List<Part> parts, boolean flat) {
  /// NCCL's kernels move 16 bytes at a time from addresses that allow it.
  private static final int ALIGNMENT = 16;

  /// A tensor, and its offset in the bucket.
  public record Part(TensorSpec spec, long offset) {
    long end() {
      return offset + spec.byteSize();
    }
  }

  /// Fills buckets of at most `limit` bytes, in order. The tensors of a bundle stay together, and a
  /// larger bundle has a bucket to itself.
  public static List<Load> pack(List<List<TensorSpec>> bundles, long limit, boolean flat) {
    List<Load> loads = new ArrayList<>();
    List<TensorSpec> bucket = new ArrayList<>();
    long used = 0;
    for (List<TensorSpec> bundle : bundles) {
      long room = bundle.stream().mapToLong(spec -> room(spec.byteSize(), flat)).sum();
      long last = bundle.getLast().byteSize();
      if (!bucket.isEmpty() && room - room(last, flat) + last > limit - used) {
        loads.add(of(bucket, flat));
        bucket.clear();
        used = 0;
      }
      bucket.addAll(bundle);
      used += room;
    }
    if (!bucket.isEmpty()) {
      loads.add(of(bucket, flat));
    }
    return List.copyOf(loads);
  }

  private static Load of(List<TensorSpec> tensors, boolean flat) {
    List<TensorSpec> ordered = new ArrayList<>(tensors);
    if (flat) {
      // The receiver views each tensor in place, so its offset must suit its elements.
      ordered.sort(Comparator.comparingInt(spec -> -spec.dtype().bits()));
    }
    List<Part> parts = new ArrayList<>();
    long offset = 0;
    for (TensorSpec spec : ordered) {
      parts.add(new Part(spec, offset));
      offset += room(spec.byteSize(), flat);
    }
    return new Load(List.copyOf(parts), flat);
  }

  private static long room(long bytes, boolean flat) {
    return flat ? bytes : Math.ceilDiv(bytes, ALIGNMENT) * ALIGNMENT;
  }

  public List<TensorSpec> tensors() {
    return parts.stream().map(Part::spec).toList();
  }

  /// The size of its tensors.
  public long bytes() {
    return parts.stream().mapToLong(part -> part.spec.byteSize()).sum();
  }

  /// The memory that it takes, padding included.
  public long extent() {
    return parts.getLast().end();
  }
}
