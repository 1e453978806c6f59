package io.tensorrelay.service;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorFactory;
import reactor.core.publisher.Mono;

/// Memory that a peer on the same host reads where it lies. The caller closes each tensor, or hands
/// it to what does.
public interface TensorPool extends TensorFactory {
  /// Where [#allocate(DType, Shape)] puts tensors.
  Device device();

  /// Takes uninitialised memory. It blocks while the pool grows.
  Tensor allocate(DType dtype, Shape shape, Device device);

  @Override
  default Tensor allocate(DType dtype, Shape shape) {
    return allocate(dtype, shape, device());
  }

  /// The same on subscription, without blocking. Cancelling frees it.
  Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device);

  /// Wraps GPU memory of another library's, which takes one more copy to send.
  ///
  /// @param onRelease runs once, on any thread, when the last handle and transfer have let go
  Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease);
}
