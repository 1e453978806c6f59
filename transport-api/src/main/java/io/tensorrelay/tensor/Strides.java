package io.tensorrelay.tensor;

import java.math.BigInteger;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.BitSet;
import java.util.Comparator;
import java.util.List;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;

/// Turns a shape with strides into runs.
final class Strides {
  /// A view that is not evenly spaced lists its runs, at four bytes each.
  private static final int MAX_LISTED_RUNS = 1 << 24;

  private record Axis(long size, long stride) {}

  private Strides() {}

  /// The layout, or null if the view is in one piece. It must fit in `room` elements.
  static @Nullable Layout layout(DType dtype, Shape shape, long[] strides, long room) {
    if (strides.length != shape.rank()) {
      throw new IllegalArgumentException(
          "shape " + shape + " needs " + shape.rank() + " strides, not " + strides.length);
    }
    if (shape.elements() == 0) {
      return null;
    }
    List<Axis> axes = merged(checked(shape, strides, room));
    long run = !axes.isEmpty() && axes.getLast().stride() == 1 ? axes.removeLast().size() : 1;
    long runs = shape.elements() / run;
    if (axes.isEmpty()) {
      return null;
    }
    if (runs > (axes.size() == 1 ? Integer.MAX_VALUE : MAX_LISTED_RUNS)) {
      throw new IllegalArgumentException("this view is in " + runs + " pieces, which is too many");
    }
    return axes.size() == 1
        ? Layout.regular(dtype.byteSize(run), dtype.byteSize(axes.getFirst().stride()), (int) runs)
        : listed(dtype, axes, run, (int) runs);
  }

  private static List<Axis> checked(Shape shape, long[] strides, long room) {
    List<Axis> axes =
        IntStream.range(0, strides.length)
            .filter(axis -> shape.dim(axis) > 1)
            .mapToObj(axis -> new Axis(shape.dim(axis), strides[axis]))
            .toList();
    String view = "shape " + shape + " with strides " + Arrays.toString(strides);
    long extent = 1;
    for (Axis axis : axes.stream().sorted(Comparator.comparingLong(Axis::stride)).toList()) {
      if (axis.stride() < extent) {
        throw new IllegalArgumentException(view + " overlaps itself or runs backwards");
      }
      if (axis.stride() > (room - extent) / (axis.size() - 1)) {
        throw new IllegalArgumentException(view + " does not fit in " + room + " elements");
      }
      extent += axis.stride() * (axis.size() - 1);
    }
    if (extent > room) {
      throw new IllegalArgumentException(view + " does not fit in " + room + " elements");
    }
    return axes;
  }

  /// Joins neighbouring axes that step as one.
  private static List<Axis> merged(List<Axis> axes) {
    List<Axis> merged = new ArrayList<>();
    for (Axis axis : axes) {
      boolean joins = !merged.isEmpty() && merged.getLast().stride() == axis.size() * axis.stride();
      merged.add(joins ? new Axis(merged.removeLast().size() * axis.size(), axis.stride()) : axis);
    }
    return merged;
  }

  private static Layout listed(DType dtype, List<Axis> axes, long run, int runs) {
    long unit =
        axes.stream()
            .map(axis -> BigInteger.valueOf(axis.stride()))
            .reduce(BigInteger.ZERO, BigInteger::gcd)
            .longValue();
    if (axes.stream().mapToLong(axis -> (axis.size() - 1) * (axis.stride() / unit)).sum()
        >= Integer.MAX_VALUE) {
      throw new IllegalArgumentException("the pieces of this view are too far apart");
    }
    int[] index = new int[runs];
    int filled = 1;
    for (Axis axis : axes.reversed()) {
      int step = (int) (axis.stride() / unit);
      for (int i = filled; i < filled * axis.size(); i++) {
        index[i] = index[i - filled] + step;
      }
      filled *= (int) axis.size();
    }
    BitSet used = new BitSet();
    IntStream.of(index).forEach(used::set);
    return Layout.listed(dtype.byteSize(run), dtype.byteSize(unit), index, used);
  }
}
