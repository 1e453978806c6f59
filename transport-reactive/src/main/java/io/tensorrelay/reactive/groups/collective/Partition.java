package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.group.Operation;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.stream.LongStream;

/// Checks [Operation.Parts], and cuts their memory into one span for each rank.
final class Partition {
  private final Operation.Parts parts;
  private final List<Tensor> tensors;
  private final long[] sizes;

  Partition(Operation.Parts parts, int ranks) {
    this.parts = parts;
    this.tensors =
        switch (parts) {
          case Operation.Even(Tensor whole) -> List.of(whole);
          case Operation.Rows(Tensor whole, var _) -> List.of(whole);
          case Operation.Listed(List<Tensor> listed) -> listed;
        };
    this.sizes =
        switch (parts) {
          case Operation.Even(Tensor whole) -> evenSizes(whole, ranks);
          case Operation.Rows(Tensor whole, List<Long> rows) -> rowSizes(whole, rows);
          case Operation.Listed _ -> tensors.stream().mapToLong(Tensor::byteSize).toArray();
        };
    if (sizes.length != ranks) {
      throw new IllegalArgumentException(
          "a group of " + ranks + " needs a part for each rank, but there are " + sizes.length);
    }
    tensors.forEach(tensor -> checkDtype(tensor, dtype()));
  }

  private static long[] evenSizes(Tensor whole, int ranks) {
    if (whole.shape().elements() % ranks != 0) {
      throw new IllegalArgumentException(
          whole.spec() + " cannot be cut into " + ranks + " equal parts");
    }
    long[] sizes = new long[ranks];
    Arrays.fill(sizes, whole.dtype().byteSize(whole.shape().elements() / ranks));
    return sizes;
  }

  private static long[] rowSizes(Tensor whole, List<Long> rows) {
    Shape shape = whole.shape();
    long total = shape.rank() == 0 ? -1 : shape.dim(0);
    if (rows.stream().anyMatch(count -> count < 0 || count > total)
        || rows.stream().mapToLong(Long::longValue).sum() != total) {
      throw new IllegalArgumentException(whole.spec() + " cannot be cut into " + rows + " rows");
    }
    long width = total == 0 ? 0 : shape.elements() / total;
    return rows.stream().mapToLong(count -> whole.dtype().byteSize(count * width)).toArray();
  }

  static void checkDtype(Tensor tensor, DType dtype) {
    if (tensor.dtype() != dtype) {
      throw new IllegalArgumentException(
          tensor.spec() + " is not " + dtype + ", as the other tensors are");
    }
  }

  DType dtype() {
    return tensors.getFirst().dtype();
  }

  /// Whether it is one tensor of equal parts.
  boolean isEven() {
    return parts instanceof Operation.Even;
  }

  /// Whether it is a list of one shape, for which PyTorch makes the even call on a flat copy.
  boolean isUniformList() {
    return parts instanceof Operation.Listed
        && tensors.stream().allMatch(tensor -> tensor.shape().equals(tensors.getFirst().shape()));
  }

  /// Refuses a tensor that does not have the dtype and size of a rank's part.
  void checkPart(int rank, Tensor tensor) {
    checkDtype(tensor, dtype());
    if (tensor.byteSize() != sizes[rank]) {
      throw new IllegalArgumentException(
          tensor.spec()
              + " does not fit rank "
              + rank
              + "'s part, which is "
              + TransferSide.describe(dtype(), sizes[rank]));
    }
  }

  long size(int rank) {
    return sizes[rank];
  }

  /// The tensor that holds a rank's part.
  Tensor holder(int rank) {
    return parts instanceof Operation.Listed ? tensors.get(rank) : tensors.getFirst();
  }

  /// Where a rank's part starts in its holder.
  long offset(int rank) {
    return parts instanceof Operation.Listed ? 0 : Arrays.stream(sizes, 0, rank).sum();
  }

  /// Leases each tensor, and returns the parts.
  List<Span> lease(Function<Tensor, Span> lease) {
    if (parts instanceof Operation.Listed) {
      return tensors.stream().map(lease).toList();
    }
    Span whole = lease.apply(tensors.getFirst());
    List<Span> spans = new ArrayList<>(sizes.length);
    long offset = 0;
    for (long size : sizes) {
      spans.add(whole.slice(offset, size));
      offset += size;
    }
    return spans;
  }

  /// The parts of one tensor as one span again.
  static Span join(List<Span> even) {
    Span first = even.getFirst();
    return new Span(first.region(), first.offset(), first.bytes() * even.size());
  }

  /// The parts' sizes in words.
  String describe() {
    return isEven() || isUniformList()
        ? TransferSide.describe(dtype(), sizes[0]) + " a rank"
        : "uneven "
            + dtype()
            + " x "
            + LongStream.of(sizes)
                .map(bytes -> bytes * Byte.SIZE / dtype().bits())
                .boxed()
                .toList();
  }
}
