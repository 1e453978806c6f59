package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.samples.kvcache.HandOff;
import io.tensorrelay.samples.kvcache.HandOff.Outcome;
import io.tensorrelay.store.StoreServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

@Command(
    name = "kv-cache",
    description = "Hands paged KV caches between two processes, cancels some, and checks the rest.",
    sortOptions = false)
final class KvCacheCommand implements Callable<Integer> {
  @Option(names = "--requests", paramLabel = "N", description = "By default 300.")
  int requests = 300;

  @Option(names = "--prefill-for", hidden = true)
  @Nullable String decodersStore;

  @Mixin RelayOptions options = new RelayOptions();

  @Override
  public Integer call() throws IOException, InterruptedException {
    if (requests < 1) {
      throw new BadInputException("--requests must be at least 1, not " + requests);
    }
    if (decodersStore != null) {
      Children.exitWithParent();
      try (Relay relay = connect(HandOff.PREFILL, decodersStore)) {
        HandOff.prefill(relay);
      }
      return 0;
    }
    var anyPort = new InetSocketAddress(InetAddress.getLoopbackAddress(), 0);
    try (StoreServer store = requireNonNull(StoreServer.listen(anyPort).block())) {
      String rendezvous = StoreCommand.rendezvous(store);
      List<String> line = new ArrayList<>(List.of("kv-cache", "--prefill-for=" + rendezvous));
      line.addAll(options.toArguments());
      Process prefill = Children.child(line).start();
      try {
        boolean right = decode(rendezvous);
        return right && prefill.waitFor(10, TimeUnit.SECONDS) && prefill.exitValue() == 0 ? 0 : 1;
      } finally {
        prefill.destroy();
      }
    }
  }

  private boolean decode(String rendezvous) {
    try (Relay relay = connect(HandOff.DECODE, rendezvous)) {
      Map<Outcome, Long> outcomes = HandOff.decode(relay, requests);
      long cutShort = outcomes.getOrDefault(Outcome.CANCELLED_IN_A_LAYER, 0L);
      System.out.printf(
          "%d requests to %s over %s: %d right, %d cancelled (%d within a layer), %d wrong%n",
          requests,
          relay.device(),
          relay.transport(HandOff.PREFILL, relay.device()).name(),
          outcomes.getOrDefault(Outcome.RIGHT, 0L),
          cutShort + outcomes.getOrDefault(Outcome.CANCELLED_BETWEEN_LAYERS, 0L),
          cutShort,
          outcomes.getOrDefault(Outcome.WRONG, 0L));
      return !outcomes.containsKey(Outcome.WRONG);
    }
  }

  private Relay connect(int rank, String rendezvous) {
    return Relays.connect(
        options
            .builder(rank, 2, rendezvous)
            .hostStore(false)
            .engineId(rank == HandOff.PREFILL ? "prefill" : "decode"));
  }
}
