package io.tensorrelay.cli;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.spi.Finding;
import java.io.File;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

@Command(
    name = "doctor",
    description = "Reports what this host has, and tries each transport.",
    sortOptions = false)
final class DoctorCommand implements Callable<Integer> {
  private static final long MIN_SHARED_BYTES = 256L << 20;
  private static final String MORE_SHARED_MEMORY =
      "Make room there. A container needs --shm-size=2g, and --ipc=host to share it with another.";

  @Option(names = "--nccl-library", paramLabel = "FILE", description = "The libnccl.so.2 to load.")
  @Nullable Path ncclLibrary;

  @Option(
      names = "--timeout",
      paramLabel = "DURATION",
      description = "For each transport. By default 30s.")
  Duration timeout = Duration.ofSeconds(30);

  @Override
  public Integer call() throws IOException, InterruptedException {
    Map<String, String> options =
        ncclLibrary == null ? Map.of() : Map.of(RelayBuilder.NCCL_LIBRARY, ncclLibrary.toString());
    print(
        Finding.fine(
            "JDK",
            Runtime.version()
                + ", "
                + System.getProperty("java.vendor")
                + ", "
                + System.getProperty("java.home")));
    List<Finding> found = new ArrayList<>();
    Installed.backends().forEach(backend -> found.addAll(backend.diagnose(options)));
    Installed.networks().forEach(network -> found.addAll(network.diagnose(options)));
    found.forEach(DoctorCommand::print);
    print(sharedMemory(new File("/dev/shm")));

    long gpus =
        found.stream()
            .filter(finding -> finding.subject().startsWith("cuda:") && finding.advice().isEmpty())
            .count();
    boolean anyWorks = false;
    for (String transport : Installed.transports()) {
      Finding trial = attempt(transport, gpus);
      print(trial);
      anyWorks |= trial.advice().isEmpty();
    }
    return anyWorks ? 0 : 1;
  }

  private static Finding sharedMemory(File folder) {
    if (!folder.canWrite()) {
      return new Finding(
          folder.toString(),
          "cannot be written",
          "Mount a tmpfs there, or set sharedMemoryDirectory.");
    }
    long free = folder.getUsableSpace();
    return new Finding(
        folder.toString(),
        (free >> 20) + " MiB free of " + (folder.getTotalSpace() >> 20),
        free < MIN_SHARED_BYTES ? MORE_SHARED_MEMORY : "");
  }

  private Finding attempt(String transport, long gpus) throws IOException, InterruptedException {
    if (gpus == 0 && Installed.needingGpu().contains(transport)) {
      return new Finding(
          transport, "not tried", "It needs a usable GPU: see the driver and the GPUs, above.");
    }
    RelayOptions options = new RelayOptions();
    options.transport = transport;
    options.timeout = timeout;
    options.ncclLibrary = ncclLibrary;
    boolean sharesGpu = transport.equals("nccl") && gpus == 1;
    return TrialRank.runBoth(options, sharesGpu)
        .map(failure -> new Finding(transport, failure, advice(transport)))
        .orElse(
            Finding.fine(
                transport,
                "works between two processes"
                    + (sharesGpu ? " that pose as two hosts on the one GPU" : "")));
  }

  private static String advice(String transport) {
    return switch (transport) {
      case "shm" -> MORE_SHARED_MEMORY;
      case "tcp" -> "Check that the loopback interface is up, and that no firewall blocks it.";
      case "cuda-ipc" ->
          "Both GPUs need peer access and free memory, and a compute mode that allows two processes.";
      case "ucx" -> "Check UCX, above, or run again with UCX_LOG_LEVEL=info.";
      case "nccl" ->
          "Run again with NCCL_DEBUG=WARN, set NCCL_SOCKET_IFNAME, or choose another copy with --nccl-library.";
      default -> "See what its provider has found, above.";
    };
  }

  private static void print(Finding finding) {
    System.out.printf(
        "%-4s %-9s %s%n",
        finding.advice().isEmpty() ? "ok" : "--", finding.subject(), finding.detail());
    if (!finding.advice().isEmpty()) {
      System.out.printf("%15s%s%n", "", finding.advice());
    }
  }
}
