package io.tensorrelay.cli.python;

import io.tensorrelay.Relay;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.dlpack.DLPack;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.util.Map;

/// What `dlpack_check.py` calls, in a JVM that it starts within its own process.
public final class DLPackBridge {
  private static Relay relay;
  private static Tensor held;

  private DLPackBridge() {}

  /// Starts a relay on this GPU, or on the host for -1.
  public static long open(long device, long unused) {
    relay =
        Relay.builder()
            .environment(Map.of())
            .rank(0)
            .worldSize(1)
            .device(new Device((int) device))
            .connect()
            .block();
    return 0;
  }

  public static long adopt(long managed, long versioned) {
    held = form(versioned).adopt(MemorySegment.ofAddress(managed), relay);
    return 0;
  }

  /// Sends the held tensor through the relay, and holds what arrives in its place.
  public static long relay(long stream, long unused) {
    try (Tensor sent = held) {
      var options = TransferOptions.DEFAULT;
      if (sent.device().isGpu()) {
        options = options.withOrder(DeviceOrder.stream(stream));
      }
      held = relay.receive().next().zipWith(relay.put(sent, options)).block().getT1();
    }
    return 0;
  }

  public static long export(long stream, long versioned) {
    try (Tensor tensor = held) {
      return form(versioned).export(tensor, DeviceOrder.stream(stream)).address();
    }
  }

  public static long poolBytes(long unused, long alsoUnused) {
    return relay.stats().block().tensorBytes();
  }

  public static long close(long unused, long alsoUnused) {
    relay.close();
    return 0;
  }

  private static DLPack form(long versioned) {
    return versioned == 0 ? DLPack.LEGACY : DLPack.VERSIONED;
  }
}
