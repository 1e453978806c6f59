package io.tensorrelay.benchmarks.harness;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Nccl;
import io.tensorrelay.spi.Backend;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.ServiceLoader;

/// What the harness needs to know of the machine's GPUs.
public final class Machine {
  private Machine() {}

  /// How many GPUs there are, which is none without a driver.
  public static int gpus() {
    try {
      return ServiceLoader.load(Backend.class)
          .findFirst()
          .map(backend -> backend.deviceCount(Map.of()))
          .orElse(0);
    } catch (NativeFailureException e) {
      return 0;
    }
  }

  /// NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
  public static void shareGpu(ProcessBuilder process, int rank) {
    process
        .environment()
        .putAll(
            Map.of(
                "NCCL_HOSTID", "tensor-relay-" + rank,
                "NCCL_SOCKET_IFNAME", "lo",
                "NCCL_IB_DISABLE", "1",
                "NCCL_RAS_ENABLE", "0"));
  }

  /// The file that a relay loads as NCCL, given this choice, which is empty for the default.
  public static String ncclFile(String choice) throws IOException {
    try {
      var _ = Nccl.load(Map.of(RelayBuilder.NCCL_LIBRARY, choice));
    } catch (NativeFailureException e) {
      throw new AbsentException(String.valueOf(e.getMessage()));
    }
    return Files.readAllLines(Path.of("/proc/self/maps")).stream()
        .filter(line -> line.contains("/libnccl.so"))
        .map(line -> line.substring(line.indexOf('/')))
        .findFirst()
        .orElse(choice);
  }
}
