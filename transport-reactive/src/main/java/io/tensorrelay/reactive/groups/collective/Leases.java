package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.internal.Lease;
import io.tensorrelay.internal.Tensors;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;

/// The leases that one operation holds on its tensors, taken as it is planned.
final class Leases {
  private record Access(Tensor tensor, Lease lease, boolean write) {
    long start() {
      return lease.span().address();
    }
  }

  private final Device device;
  private final List<Lease> leases = new ArrayList<>(2);
  private final List<Access> accesses = new ArrayList<>(2);
  private int granted;

  Leases(Device device) {
    this.device = device;
  }

  Span read(Tensor tensor) {
    return take(tensor, false);
  }

  Span write(Tensor tensor) {
    return take(tensor, true);
  }

  /// Reads a tensor that may be exactly `inPlace`, which this operation writes.
  Span read(Tensor tensor, Span inPlace) {
    Lease lease = lease(tensor, false);
    if (!isAt(lease.span(), inPlace.address(), inPlace.bytes())) {
      accesses.add(new Access(tensor, lease, false));
    }
    return lease.span();
  }

  /// Whether `part` is the bytes of `whole` from `offset` on.
  boolean isInPlace(Tensor part, Tensor whole, long offset) {
    try (Lease inner = Tensors.lease(part, false);
        Lease outer = Tensors.lease(whole, false)) {
      return inner.span().address() == outer.span().address() + offset;
    }
  }

  private static boolean isAt(Span span, long address, long bytes) {
    return span.address() == address && span.bytes() == bytes;
  }

  private Span take(Tensor tensor, boolean write) {
    Lease lease = lease(tensor, write);
    accesses.add(new Access(tensor, lease, write));
    return lease.span();
  }

  private Lease lease(Tensor tensor, boolean write) {
    if (!tensor.device().equals(device)) {
      throw new IllegalArgumentException(tensor + " is not on the group's device, " + device);
    }
    Lease lease = Tensors.lease(tensor, write);
    leases.add(lease);
    if (lease.span().isScattered()) {
      throw new IllegalArgumentException(tensor + " is not contiguous");
    }
    return lease;
  }

  /// Refuses bytes that are written and also used elsewhere, since the calls run in no set order.
  void checkDisjoint() {
    accesses.sort(Comparator.comparingLong(Access::start));
    long usedTo = 0;
    long writtenTo = 0;
    for (Access access : accesses) {
      long bytes = access.lease().span().bytes();
      if (bytes == 0) {
        continue;
      }
      if (access.start() < (access.write() ? usedTo : writtenTo)) {
        throw new IllegalArgumentException(
            access.tensor()
                + " overlaps another tensor of this operation, and one of them is written");
      }
      usedTo = Math.max(usedTo, access.start() + bytes);
      writtenTo = access.write() ? usedTo : writtenTo;
    }
  }

  /// Whether earlier users of the bytes have let go.
  boolean isGranted() {
    while (granted < accesses.size() && accesses.get(granted).lease().isGranted()) {
      granted++;
    }
    return granted == accesses.size();
  }

  void release() {
    leases.forEach(Lease::close);
  }
}
