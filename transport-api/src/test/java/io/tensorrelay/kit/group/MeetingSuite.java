package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.Tensor;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import reactor.core.publisher.Mono;

/// The ways in which groups come about.
abstract class MeetingSuite {
  private final RankProcesses processes;

  MeetingSuite(RankProcesses processes) {
    this.processes = processes;
  }

  private static GroupBuilder placed(GroupRank a) {
    return a.bare().rank(a.rank()).worldSize(a.size());
  }

  @Test
  void namedGroupsAtOneAddressAreIndependent() {
    processes.unjoined(
        2,
        a -> {
          Group one = a.join(a.builder().name("one"));
          Group prefixed = a.join(a.builder().name("one").prefix("other"));
          assertThat(one.version()).matches("\\S+ [0-9.]+");
          a.use(one);
          CompletableFuture<Void> waiting = a.rank() == 0 ? one.barrier().toFuture() : null;
          a.assertWorks(prefixed);
          prefixed.close();
          a.await(waiting != null ? waiting : one.barrier().toFuture());
        });
  }

  @Test
  void ranksMeetByEnvironmentFileStoreAndUniqueId(@TempDir Path folder) {
    String file = folder.resolve("store").toString();
    processes.unjoined(
        2,
        a -> {
          Map<String, String> launch =
              Map.of(
                  "RANK",
                  "" + a.rank(),
                  "WORLD_SIZE",
                  "2",
                  "MASTER_ADDR",
                  "127.0.0.1",
                  "MASTER_PORT",
                  "" + a.port());
          a.assertWorks(a.join(a.bare().environment(launch)));
          a.assertWorks(a.join(placed(a).rendezvous("file://" + file)));
          try (Store store =
              a.await(
                  Store.connect(
                      new InetSocketAddress(InetAddress.getLoopbackAddress(), a.port()),
                      a.member().patience()))) {
            a.errorOf(a.builder().store(store).join()).hasMessageContaining("give only one of");
            a.assertWorks(a.join(placed(a).store(store).name("given")));
          }
          if (a.rank() == 1) {
            a.member()
                .tell("id", HexFormat.of().formatHex(a.await(a.bare().newUniqueId("127.0.0.1"))));
          }
          a.assertWorks(
              a.join(placed(a).uniqueId(HexFormat.of().parseHex(a.member().await("id")))));
        });
    assertThat(folder).isEmptyDirectory();
  }

  @Test
  void aNameServesAgainWhileARankStillHoldsTheOldGroup() {
    processes.unjoined(
        2,
        a -> {
          Group old = a.join(a.builder());
          if (a.rank() == 0) {
            a.member().await("rejoining");
          }
          old.close();
          CompletableFuture<Group> joining = a.builder().join().toFuture();
          a.member().tell("rejoining", "");
          a.assertWorks(a.own(Mono.fromFuture(joining)));
        });
  }

  @Test
  void aGroupMeetsThroughAnotherWithItsRanksInAnyOrder() {
    processes.unjoined(
        3,
        a -> {
          Group parent = a.join(a.builder().backend("host"));
          Group child = a.join(a.bare().through(parent).rank(2 - a.rank()));
          a.errorOf(a.bare().through(parent).rank(0).join())
              .isInstanceOf(MismatchException.class)
              .hasMessageContaining("chose ranks [0, 0, 0]");
          parent.close();
          a.use(child);
          Tensor all = a.blank(3);
          a.await(child.allGather(a.floats(a.rank()), all));
          assertThat(all.toFloatArray()).containsExactly(2, 1, 0);
        });
  }

  @Test
  void splitsGoByColourAndKeyAndSubgroupsByList() {
    processes.shared(
        4,
        a -> {
          Group parent = a.group();
          Group split =
              a.own(parent.split(a.rank() == 3 ? Group.NO_COLOR : a.rank() % 2, -a.rank()));
          Group listed = a.own(parent.subgroup("edges", 3, 0));
          assertThat(split == null ? null : List.of(split.rank(), split.size()))
              .isEqualTo(
                  Arrays.asList(List.of(1, 2), List.of(0, 1), List.of(0, 2), null).get(a.rank()));
          assertThat(listed == null ? -1 : listed.rank())
              .isEqualTo(List.of(0, -1, -1, 1).get(a.rank()));
          Stream.of(split, listed, parent).filter(Objects::nonNull).forEach(a::assertWorks);
          a.errorOf(parent.subgroup(1, 1)).hasMessageContaining("lists a rank twice");
        });
  }

  @Test
  void badOrUnequalSettingsAreErrors() {
    processes.unjoined(
        2,
        a -> {
          a.errorOf(a.builder().checked(a.rank() == 0).join())
              .isInstanceOf(MismatchException.class)
              .hasMessageContainingAll("unchecked", "rank 1");
          a.errorOf(a.builder().backend("hccl").join())
              .hasMessageContainingAll("unknown back end 'hccl'", "host");
          a.errorOf(a.builder().uniqueId(new byte[128]).join())
              .hasMessageContaining("give only one of");
          a.errorOf(placed(a).uniqueId(new byte[128]).join())
              .hasMessageContaining("set peers(Peers.NCCL)");
          a.errorOf(placed(a).rendezvous("http://host").join())
              .hasMessageContaining("file:///PATH");
          a.member().meet();
          if (a.rank() == 0) {
            a.errorOf(a.builder().connectTimeout(Duration.ofSeconds(1)).join())
                .isInstanceOf(RelayTimeoutException.class)
                .hasMessageContaining("rank 1 has not joined");
          }
        });
  }
}
