package io.tensorrelay.cli.gpu;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.Relay;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Spawned;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.LongSummaryStatistics;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Flux;

/// Connects a mesh of processes on one GPU with the default timeout, and prints how long that took.
/// Connecting checks every byte of a device tensor, both ways over each link.
@NeedsGpu
class NcclMeshTest {
  private static final int RANKS = 10;
  private static final String STARTED = "started ";
  private static final String CONNECTED = "connected ";

  @Test
  void tenRanksConnect(@TempDir Path folder) {
    connect(folder, "nccl");
  }

  static void connect(Path folder, String transport) {
    int port = Ports.free();
    List<Spawned> ranks =
        IntStream.range(0, RANKS)
            .mapToObj(rank ->
                new Spawned(
                    folder,
                    Spawned.asNcclHost("mesh-" + rank),
                    Spawned.java(NcclMeshTest.class, rank, port, transport)))
            .toList();
    try {
      // None closes while another is connecting.
      Flux.interval(Duration.ofMillis(50))
          .onBackpressureDrop()
          .filter(_ ->
              ranks.stream().noneMatch(rank -> rank.lines(CONNECTED).isEmpty())
                  || !ranks.stream().allMatch(Spawned::isAlive))
          .blockFirst(Duration.ofSeconds(40));
      assertThat(ranks)
          .allSatisfy(rank -> assertThat(rank.lines(CONNECTED)).as(rank::output).hasSize(1));
      System.out.printf(
          "%d ranks connected on %s in %d ms, from the first call of connect%n",
          RANKS, transport, times(ranks, CONNECTED).getMax() - times(ranks, STARTED).getMin());
      ranks.forEach(rank -> rank.writeLine(""));
      Spawned.assertSucceed(Duration.ofSeconds(15), ranks);
    } finally {
      ranks.forEach(Spawned::close);
    }
  }

  private static LongSummaryStatistics times(List<Spawned> ranks, String prefix) {
    return ranks.stream()
        .mapToLong(rank -> Long.parseLong(rank.lines(prefix).getFirst()))
        .summaryStatistics();
  }

  public static void main(String[] args) throws IOException {
    System.out.println(STARTED + System.currentTimeMillis());
    try (Relay _ =
        Relay.builder()
            .environment(Map.of())
            .rendezvous("tcp://127.0.0.1:" + args[1])
            .rank(Integer.parseInt(args[0]))
            .worldSize(RANKS)
            .transport(args[2])
            .idleStrategy(IdleStrategy.PARK)
            .connect()
            .block()) {
      System.out.println(CONNECTED + System.currentTimeMillis());
      var _ = System.in.read();
    }
  }
}
