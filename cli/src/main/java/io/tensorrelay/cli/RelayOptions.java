package io.tensorrelay.cli;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/// The options of every command that starts a relay. Most join a sender, rank 0, to a receiver.
///
/// For `send`, `receive` and `demo`, the timeout is also how long the other side may be silent,
/// though 2 s at least.
final class RelayOptions extends TransportOptions {
  static final int SENDER = 0;
  static final int RECEIVER = 1;

  private static final Duration MIN_SILENCE = Duration.ofSeconds(2);

  @Option(
      names = "--timeout",
      paramLabel = "DURATION",
      description = "How long to wait for the other side, such as 500ms or 5m. By default 30s.")
  Duration timeout = Duration.ofSeconds(30);

  @Mixin TrustOption network = new TrustOption();

  /// Settings for one of the two ranks, checked.
  RelayBuilder builder(int rank, String rendezvous) {
    RelayBuilder builder =
        builder(rank, 2, rendezvous).peerTimeout(Collections.max(List.of(timeout, MIN_SILENCE)));
    return rank == SENDER
        ? builder.engineId("sender").sendTo(RECEIVER)
        : builder.engineId("receiver").receiveFrom(SENDER);
  }

  /// Settings for a rank with an open topology, checked. Its peer timeout is the usual one, as a
  /// Python peer's is.
  RelayBuilder builder(int rank, int worldSize, String rendezvous) {
    RelayBuilder builder =
        Relay.builder()
            .rendezvous(rendezvous)
            .rank(rank)
            .worldSize(worldSize)
            .transport(transport)
            .trustedNetwork(network.isTrusted())
            .timeout(timeout);
    Device chosen = chosenDevice();
    if (chosen != null) {
      builder.device(chosen).landOn(chosen);
    }
    if (ncclLibrary != null) {
      builder.option(RelayBuilder.NCCL_LIBRARY, ncclLibrary.toString());
    }
    try {
      return builder.check();
    } catch (IllegalArgumentException e) {
      throw new BadInputException(e);
    }
  }

  /// The same options, for another process.
  List<String> toArguments() {
    List<String> arguments = new ArrayList<>();
    arguments.add("--transport=" + transport);
    arguments.add("--timeout=" + Math.ceilDiv(timeout.toMillis(), 1000) + "s");
    if (device != null) {
      arguments.add("--device=" + device);
    }
    if (ncclLibrary != null) {
      arguments.add("--nccl-library=" + ncclLibrary);
    }
    if (network.declared) {
      arguments.add(TrustOption.NAME);
    }
    return arguments;
  }
}
