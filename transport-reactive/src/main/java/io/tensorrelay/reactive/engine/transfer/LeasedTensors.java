package io.tensorrelay.reactive.engine.transfer;

import io.tensorrelay.TransferOptions;
import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Fence;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// The caller's tensors, leased for one put or get, and the GPU work to wait for first.
public final class LeasedTensors {
  private final TensorSpec[] specs;
  private final Lease[] leases;
  private final Map<String, String> attributes;
  private final long bytes;
  private final @Nullable Fence fence;
  private boolean passed;

  private LeasedTensors(
      Memories memories,
      List<Tensor> tensors,
      Map<String, String> attributes,
      TransferOptions options,
      boolean write) {
    this.specs = new TensorSpec[tensors.size()];
    this.leases = new Lease[specs.length];
    this.attributes = attributes;
    for (int i = 0; i < specs.length; i++) {
      specs[i] = tensors.get(i).spec();
      memories.check(tensors.get(i).device());
    }
    this.bytes = Limits.checkTensors(specs);
    Limits.checkAttributes(attributes);
    Limits.checkName("the key", options.key());
    try {
      for (int i = 0; i < specs.length; i++) {
        leases[i] = Tensors.lease(tensors.get(i), write);
        checkDistinct(i, write);
      }
      DeviceOrder order = options.order();
      this.fence = order == null ? null : memories.gpu().fence(order);
    } catch (RuntimeException e) {
      closeLeases();
      throw e;
    }
  }

  /// Leases tensors to send, on the subscriber's thread. It throws if they cannot be sent.
  public static LeasedTensors source(
      Memories memories,
      List<Tensor> tensors,
      Map<String, String> attributes,
      TransferOptions options) {
    return new LeasedTensors(memories, tensors, attributes, options, false);
  }

  /// Leases tensors to receive into.
  public static LeasedTensors destination(
      Memories memories, List<Tensor> tensors, TransferOptions options) {
    return new LeasedTensors(memories, tensors, Map.of(), options, true);
  }

  public int count() {
    return specs.length;
  }

  /// Not to be changed.
  public TensorSpec[] specs() {
    return specs;
  }

  public Map<String, String> attributes() {
    return attributes;
  }

  public long bytes() {
    return bytes;
  }

  /// Whether the caller has named GPU work of its own to wait for.
  public boolean isOrdered() {
    return fence != null;
  }

  /// Whether the memory may be touched.
  ///
  /// @throws NativeFailureException if the GPU work before it failed
  public boolean isReady() {
    if (fence != null && !passed) {
      if (!fence.isDone()) {
        return false;
      }
      passed = true;
      closeFence();
    }
    for (Lease lease : leases) {
      if (!lease.isGranted()) {
        return false;
      }
    }
    return true;
  }

  /// What [#isReady()] is waiting for, or null.
  public @Nullable String obstacle() {
    if (fence != null && !passed) {
      return "the GPU work ordered before it has not finished";
    }
    return Stream.of(leases).allMatch(Lease::isGranted)
        ? null
        : "an earlier transfer still holds its memory";
  }

  public Device device(int part) {
    return span(part).region().device();
  }

  public Span span(int part) {
    return leases[part].span();
  }

  /// Lets the application overwrite a source whose bytes can no longer reach anybody. Callable from
  /// any thread.
  public void abandon() {
    for (Lease lease : leases) {
      lease.abandon();
    }
  }

  /// Gives the tensors back. Safe to repeat.
  public void release() {
    closeFence();
    closeLeases();
  }

  private void closeLeases() {
    for (Lease lease : leases) {
      if (lease != null) {
        lease.close();
      }
    }
  }

  /// Ends the wait for GPU work, so that a caller who has cancelled may destroy its event. Callable
  /// from any thread.
  public void closeFence() {
    if (fence != null) {
      fence.close();
    }
  }

  private void checkDistinct(int part, boolean write) {
    if (write && !leases[part].isGranted()) {
      for (int i = 0; i < part; i++) {
        if (leases[i].overlaps(leases[part])) {
          throw new IllegalArgumentException("destinations " + i + " and " + part + " overlap");
        }
      }
    }
  }

  public static String describe(TensorSpec[] specs) {
    return specs.length == 1
        ? Limits.printable(specs[0].toString())
        : "a message of " + specs.length + " tensors";
  }

  /// The index of the largest tensor, whose transport stands for the message's, or -1.
  public static int largest(TensorSpec[] specs) {
    int largest = specs.length - 1;
    for (int i = 0; i < specs.length - 1; i++) {
      largest = specs[i].byteSize() > specs[largest].byteSize() ? i : largest;
    }
    return largest;
  }
}
