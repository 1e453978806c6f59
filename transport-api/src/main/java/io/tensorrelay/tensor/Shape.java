package io.tensorrelay.tensor;

import java.util.Arrays;
import org.jspecify.annotations.Nullable;

/// The dimensions of a tensor in row-major order. A scalar has none.
public final class Shape {
  /// The most dimensions that a shape can have.
  public static final int MAX_RANK = 255;

  private final long[] dims;
  private final long elements;

  private Shape(long[] dims) {
    if (dims.length > MAX_RANK) {
      throw new IllegalArgumentException(
          "a shape has at most " + MAX_RANK + " dimensions, not " + dims.length);
    }
    this.dims = dims;
    this.elements = product(dims);
  }

  /// A shape with these dimensions, none negative, whose product must fit a `long`.
  public static Shape of(long... dims) {
    return new Shape(dims.clone());
  }

  public static Shape scalar() {
    return of();
  }

  private static long product(long[] dims) {
    long product = 1;
    for (long dim : dims) {
      if (dim < 0) {
        throw new IllegalArgumentException("negative dimension in " + Arrays.toString(dims));
      }
      product = dim == 0 ? 0 : product;
    }
    for (long dim : dims) {
      if (product != 0 && dim > Long.MAX_VALUE / product) {
        throw new IllegalArgumentException(
            "the element count of " + Arrays.toString(dims) + " overflows");
      }
      product *= dim;
    }
    return product;
  }

  /// The number of dimensions.
  public int rank() {
    return dims.length;
  }

  public long dim(int axis) {
    return dims[axis];
  }

  public long elements() {
    return elements;
  }

  public long[] toArray() {
    return dims.clone();
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Shape shape && Arrays.equals(dims, shape.dims);
  }

  @Override
  public int hashCode() {
    return Arrays.hashCode(dims);
  }

  @Override
  public String toString() {
    return Arrays.toString(dims);
  }
}
