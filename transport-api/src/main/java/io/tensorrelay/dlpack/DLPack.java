package io.tensorrelay.dlpack;

import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;

/// Exchanges tensors with other libraries in this process. Only read-only ones are copied.
///
/// Each constant is one of DLPack's two structures. DLPack carries no stream, so give a transfer of
/// an imported GPU tensor the producer's stream as its [DeviceOrder].
public enum DLPack {
  /// `DLManagedTensorVersioned`, of major version 1. In Python, a `dltensor_versioned` capsule.
  VERSIONED,
  /// `DLManagedTensor`, which has no flags. In Python, a `dltensor` capsule.
  LEGACY;

  /// Describes a contiguous tensor for a consumer, which must call the deleter once.
  ///
  /// The structure has a handle of its own until then, and the caller still closes `tensor`.
  ///
  /// A read-only tensor is copied, because consumers such as PyTorch ignore the flag and write. FP4
  /// with an even last dimension has two lanes, as PyTorch's `float4_e2m1fn_x2` does.
  public MemorySegment export(Tensor tensor) {
    return Exports.addOrCopy(struct(), tensor, null);
  }

  /// As [#export(Tensor)], for a consumer that may call the deleter while its kernels still run.
  /// The memory is reused only after `lastUse`, as that stands when the deleter is called.
  public MemorySegment export(Tensor tensor, DeviceOrder lastUse) {
    return Exports.addOrCopy(struct(), tensor, tensor.device().isGpu() ? lastUse : null);
  }

  /// As [#export(Tensor)], but shares even a read-only tensor's memory, for a consumer that will
  /// not write to it.
  public MemorySegment exportShared(Tensor tensor) {
    return Exports.addShared(struct(), tensor);
  }

  /// Takes over a producer's host tensor. Its deleter is called once, on any thread, when the last
  /// handle and transfer have let go.
  ///
  /// It takes all 22 dtypes with one lane, those under a byte packed, and FP4 also with two lanes,
  /// which doubles its last dimension. Pinned memory counts as the host's. Strides may be any that
  /// do not overlap or run backwards. A read-only tensor stays so. PyTorch's and NumPy's deleters
  /// may wait for Python's interpreter lock, also on the relay's thread.
  ///
  /// @throws IllegalArgumentException if it cannot be taken, in which case it stays the caller's
  public Tensor adopt(MemorySegment managed) {
    return new Import(struct(), managed).toTensor(null);
  }

  /// As [#adopt(MemorySegment)], for a tensor on the host or on this relay's GPU. One on the GPU is
  /// refused if it is read-only, since nothing would keep it so.
  public Tensor adopt(MemorySegment managed, Relay relay) {
    return new Import(struct(), managed).toTensor(relay);
  }

  private Struct struct() {
    return this == VERSIONED ? Struct.VERSIONED : Struct.LEGACY;
  }
}
