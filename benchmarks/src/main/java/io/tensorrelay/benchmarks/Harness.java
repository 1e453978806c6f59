package io.tensorrelay.benchmarks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.spi.Backend;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.ServiceLoader;

/// Hosts a store, runs a sender and a receiver in processes of their own, and collects the result.
final class Harness {
  private Harness() {}

  /// Runs the two sides, which agree only if they are given the same plan.
  static Report run(Plan sending, Plan receiving) throws IOException, InterruptedException {
    var anyPort = InetSocketAddress.createUnresolved("127.0.0.1", 0);
    boolean shareGpu = sending.transport().equals("nccl") && ranksShareAGpu(sending);
    try (StoreServer store = requireNonNull(StoreServer.listen(anyPort).block())) {
      String rendezvous = "tcp://127.0.0.1:" + store.address().getPort();
      try (Child sender = start(Plan.SENDER, rendezvous, sending, shareGpu);
          Child receiver = start(Plan.RECEIVER, rendezvous, receiving, shareGpu)) {
        Child.awaitAll(sender, receiver);
        receiver.passOnOutput();
        String[] result = sender.lineAfter(Rank.RESULT).split(" ", 3);
        Figures figures = Figures.parse(sending.bytes(), result[2]);
        return new Report(sending, result[0], result[1], figures, null);
      }
    }
  }

  private static boolean ranksShareAGpu(Plan plan) {
    Backend backend = ServiceLoader.load(Backend.class).findFirst().orElse(null);
    return plan.device() != null || (backend != null && backend.deviceCount(Map.of()) == 1);
  }

  private static Child start(int rank, String rendezvous, Plan plan, boolean shareGpu)
      throws IOException {
    List<String> command = new ArrayList<>();
    Collections.addAll(
        command,
        Path.of(System.getProperty("java.home"), "bin", "java").toString(),
        "--enable-native-access=ALL-UNNAMED",
        "-XX:+UseSerialGC",
        "-Xmn64m",
        "-cp",
        System.getProperty("java.class.path"),
        Rank.class.getName(),
        Integer.toString(rank),
        rendezvous);
    command.addAll(plan.toArguments());
    ProcessBuilder builder = new ProcessBuilder(command);
    if (shareGpu) {
      // NCCL refuses two ranks on one GPU, unless they seem to be on different hosts.
      builder
          .environment()
          .putAll(
              Map.of(
                  "NCCL_HOSTID", "tensor-relay-" + rank,
                  "NCCL_SOCKET_IFNAME", "lo",
                  "NCCL_IB_DISABLE", "1",
                  "NCCL_RAS_ENABLE", "0"));
    }
    return new Child(rank == Plan.SENDER ? "the sender" : "the receiver", builder);
  }
}
