package io.tensorrelay.cli;

import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;

/// A small transformer's weights, whose bytes follow from their names.
final class DemoModel {
  private static final int VOCABULARY = 8192;
  private static final int HIDDEN = 512;
  private static final int LAYERS = 8;

  private DemoModel() {}

  static List<TensorSpec> specs() {
    List<TensorSpec> specs = new ArrayList<>();
    specs.add(weight("embed", VOCABULARY, HIDDEN));
    for (int layer = 0; layer < LAYERS; layer++) {
      String prefix = "layers." + layer;
      specs.add(weight(prefix + ".norm", HIDDEN));
      specs.add(weight(prefix + ".attention.qkv", 3 * HIDDEN, HIDDEN));
      specs.add(weight(prefix + ".attention.out", HIDDEN, HIDDEN));
      specs.add(weight(prefix + ".mlp.up", 4 * HIDDEN, HIDDEN));
      specs.add(weight(prefix + ".mlp.down", HIDDEN, 4 * HIDDEN));
    }
    return specs;
  }

  private static TensorSpec weight(String name, long... dims) {
    return new TensorSpec(name + ".weight", DType.BFLOAT16, Shape.of(dims));
  }

  static List<Tensor> generate(Relay relay) {
    return specs().stream()
        .map(spec -> relay.copyOf(spec.dtype(), spec.shape(), contents(spec)).named(spec.name()))
        .toList();
  }

  static byte[] contents(TensorSpec spec) {
    byte[] bytes = new byte[Math.toIntExact(spec.byteSize())];
    new SplittableRandom(spec.name().hashCode()).nextBytes(bytes);
    return bytes;
  }

  /// Compares every name, type, shape and byte, and returns how many bytes that was.
  static long check(List<Tensor> received) {
    if (!received.stream().map(Tensor::spec).toList().equals(specs())) {
      throw new IllegalStateException("the wrong tensors arrived: " + received);
    }
    for (Tensor tensor : received) {
      int at = Arrays.mismatch(tensor.toByteArray(), contents(tensor.spec()));
      if (at >= 0) {
        throw new IllegalStateException("wrong data at byte " + at + " of " + tensor);
      }
    }
    return received.stream().mapToLong(Tensor::byteSize).sum();
  }
}
