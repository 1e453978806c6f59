package io.tensorrelay.reactive.engine.shm;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.kit.process.Cluster;
import io.tensorrelay.kit.process.Role;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Mono;

/// What SIGKILL leaves in shared memory goes with the next start, and nothing else does.
class ReclaimTest {
  @TempDir Path folder;

  private enum Victims {
    BOTH,
    ONE,
    ONE_BEFORE_ITS_PEER_CAME
  }

  @Test
  @Tag("slow")
  void theNextStartReclaimsWhatKilledRanksLeftAndSparesALivePair() throws IOException {
    killAndRestart(3);
  }

  @Test
  @Tag("slow")
  @Timeout(300)
  void spaceStaysFlatOverTwentyRestarts() throws IOException {
    killAndRestart(20);
  }

  private void killAndRestart(int times) throws IOException {
    try (Pair live =
            Pair.connect(builder -> builder.transport("shm").sharedMemoryDirectory(folder));
        Cluster cluster = new Cluster()) {
      List<Path> ofTheLiving = list(folder);
      for (int round = 0; round < times; round++) {
        List<Path> left = list(folder);
        left.removeAll(ofTheLiving);

        play(cluster, Victims.values()[round % Victims.values().length]);

        assertThat(list(folder))
            .containsAll(ofTheLiving)
            .hasSizeGreaterThan(ofTheLiving.size())
            .noneMatch(left::contains);
      }
      // Other processes swept in the rounds above. This one must spare its own folders too.
      Pair.connect(builder -> builder.transport("shm").sharedMemoryDirectory(folder)).close();

      assertThat(list(folder)).containsExactlyInAnyOrderElementsOf(ofTheLiving);
      assertThat(Meeting.deliver(live.a(), live.b(), 3 << 20).transport().name()).isEqualTo("shm");
    }
    assertThat(list(folder)).isEmpty();
  }

  private void play(Cluster cluster, Victims victims) {
    try (StoreServer store =
        StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
            .block(Meeting.LIMIT)) {
      boolean alone = victims == Victims.ONE_BEFORE_ITS_PEER_CAME;
      Role killer =
          member -> {
            member.meet();
            member.kill(1);
            if (victims == Victims.BOTH) {
              member.kill(2);
            }
            member.tell("killed", "");
          };
      Role rank = rank(store.address().getPort(), folder.toString(), alone);
      cluster.run(Meeting.LIMIT, alone ? List.of(killer, rank) : List.of(killer, rank, rank));
    }
  }

  private static Role rank(int port, String folder, boolean alone) {
    return member -> {
      RelayBuilder builder =
          Relay.builder()
              .environment(Map.of())
              .rendezvous("tcp://127.0.0.1:" + port)
              .hostStore(false)
              .rank(member.index() - 1)
              .worldSize(2)
              .transport("shm")
              .sharedMemoryDirectory(Path.of(folder));
      try (Relay relay = (alone ? builder.waitFor() : builder).connect().block(member.patience());
          Tensor tensor = Numbered.tensor(relay, 1, 3 << 20, Device.cpu())) {
        if (!alone) {
          Mono.when(relay.put(tensor), relay.receive().next().map(Numbered::take))
              .block(member.patience());
        }
        member.meet();
        member.await("killed");
      }
    };
  }

  private static List<Path> list(Path folder) throws IOException {
    try (Stream<Path> files = Files.list(folder)) {
      return files.collect(Collectors.toCollection(ArrayList::new));
    }
  }
}
