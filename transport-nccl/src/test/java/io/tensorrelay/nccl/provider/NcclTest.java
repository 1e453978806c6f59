package io.tensorrelay.nccl.provider;

import static io.tensorrelay.nccl.provider.Gpus.assertHolds;
import static io.tensorrelay.nccl.provider.Gpus.gpu;
import static io.tensorrelay.nccl.provider.Gpus.nccl;
import static io.tensorrelay.nccl.provider.Gpus.upload;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.process.Cluster;
import io.tensorrelay.kit.process.Member;
import io.tensorrelay.kit.process.Role;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.spi.PairChannel;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Random;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;

/// NCCL runs only in child processes, whose environment lets them share the GPU.
@NeedsGpu
class NcclTest {
  private static final Cluster CLUSTER = new Cluster();
  private static final int LARGE = (32 << 20) + 1;

  @AfterAll
  static void stop() {
    CLUSTER.close();
  }

  @Test
  void sendsToItself() {
    CLUSTER.run(_ -> {
      assertThat(nccl().version()).matches("NCCL 2\\.\\d+\\.\\d+");
      PairChannel channel = nccl().connect(nccl().newId(), 0, 1);
      assertThat(channel.finished()).isZero();

      exchange(channel, 1, 1, 1);
      exchange(channel, LARGE, 2, 2);

      channel.close();
      assertThat(channel.finished()).isEqualTo(2);
    });
  }

  @Test
  void startsGroupsOfAnySizeWithoutWaitingForThePeer() {
    int[] sizes = {1, 3000, 70_000, LARGE};
    Role role =
        member -> {
          PairChannel channel = connect(member, 1 - member.index());
          long[] buffers =
              Arrays.stream(sizes).mapToLong(size -> upload(size, member.index())).toArray();
          if (member.index() == 1) {
            member.await("posted");
          }
          for (int group = 0; group < 2; group++) {
            begin(channel);
            for (int i = 2 * group; i < 2 * group + 2; i++) {
              if (i % 2 == member.index()) {
                channel.send(buffers[i], sizes[i]);
              } else {
                channel.receive(buffers[i], sizes[i]);
              }
            }
            assertThat(channel.end()).isEqualTo(group + 1);
          }
          member.tell("posted", "");
          await(channel, 2);
          for (int i = 0; i < sizes.length; i++) {
            assertHolds(buffers[i], sizes[i], i % 2);
            gpu().free(buffers[i]);
          }
          member.meet();
          channel.close();
        };
    CLUSTER.run(role, role);
  }

  @Test
  void packsSmallOperationsAmongLargeOnesInBothDirections() {
    int[] sizes = new Random(1).ints(40, 1, 80_000).toArray();
    int total = Arrays.stream(sizes).sum();
    Role role =
        member -> {
          PairChannel channel = connect(member, 1 - member.index());
          long source = upload(total, member.index());
          long destination = gpu().allocate(total);
          int at = 0;
          for (int group = 0; group < 2; group++) {
            begin(channel);
            for (int size : Arrays.copyOfRange(sizes, 20 * group, 20 * group + 20)) {
              channel.send(source + at, size);
              channel.receive(destination + at, size);
              at += size;
            }
            channel.end();
          }
          await(channel, 2);
          assertHolds(destination, total, 1 - member.index());
          gpu().free(source);
          gpu().free(destination);
          member.meet();
          channel.close();
        };
    CLUSTER.run(role, role);
  }

  @Test
  void aFreeWaitsForOutstandingGroupsAndLetsTheNextOneStart() {
    CLUSTER.run(
        receiver -> {
          PairChannel channel = connect(receiver, 1);
          long buffer = gpu().allocate(2);
          long spare = gpu().allocate(1);
          begin(channel);
          channel.receive(buffer, 1);
          channel.end();
          Thread free = Thread.ofPlatform().start(() -> gpu().free(spare));
          Wait.until("the free is waiting", () -> free.getState() == Thread.State.TIMED_WAITING);

          assertThat(channel.tryBegin()).isTrue();
          channel.receive(buffer + 1, 1);
          channel.end();
          assertThat(free.isAlive()).isTrue();
          receiver.tell("posted", "");

          assertThat(free.join(receiver.patience())).isTrue();
          assertThat(channel.finished()).isEqualTo(2);
          assertHolds(buffer, 2, 5);
          receiver.meet();
          channel.close();
        },
        sender -> {
          PairChannel channel = connect(sender, 0);
          long buffer = upload(2, 5);
          sender.await("posted");
          for (int i = 0; i < 2; i++) {
            begin(channel);
            channel.send(buffer + i, 1);
            channel.end();
          }
          await(channel, 2);
          sender.meet();
          channel.close();
        });
  }

  @Test
  void anAbortLetsGoOfAnUnmatchedReceiveAndOfTheGate() {
    Role role =
        member -> {
          PairChannel channel = connect(member, 1 - member.index());
          long buffer = gpu().allocate(LARGE);
          begin(channel);
          channel.receive(buffer, LARGE);
          long ticket = channel.end();
          assertThat(channel.finished()).isZero();
          member.meet();

          channel.abort();
          channel.abort();

          assertThat(channel.finished()).isEqualTo(ticket);
          gpu().free(buffer);
        };
    CLUSTER.run(role, role);
  }

  @Test
  void threeRanksConnectAllTheirPairsAtOnce() {
    Role role =
        member -> {
          try (ExecutorService threads = Executors.newCachedThreadPool()) {
            List<Integer> peers =
                IntStream.range(0, 3).filter(peer -> peer != member.index()).boxed().toList();
            List<Future<PairChannel>> channels =
                peers.stream().map(peer -> threads.submit(() -> connect(member, peer))).toList();
            for (int i = 0; i < peers.size(); i++) {
              exchange(channels.get(i).get(), 4096, member.index(), peers.get(i));
            }
            member.meet();
            for (Future<PairChannel> channel : channels) {
              threads.execute(channel.resultNow()::close);
            }
          }
        };
    CLUSTER.run(role, role, role);
  }

  private static PairChannel connect(Member member, int peer) {
    String topic = "id " + Math.min(member.index(), peer) + Math.max(member.index(), peer);
    if (member.index() < peer) {
      member.tell(topic, HexFormat.of().formatHex(nccl().newId()));
    }
    return nccl()
        .connect(HexFormat.of().parseHex(member.await(topic)), member.index() < peer ? 0 : 1, 2);
  }

  private static void exchange(PairChannel channel, int bytes, long sentSeed, long expectedSeed) {
    long source = upload(bytes, sentSeed);
    long destination = gpu().allocate(bytes);
    begin(channel);
    channel.send(source, bytes);
    channel.receive(destination, bytes);
    await(channel, channel.end());
    assertHolds(destination, bytes, expectedSeed);
    gpu().free(source);
    gpu().free(destination);
  }

  private static void begin(PairChannel channel) {
    Wait.until("the GPU is free", channel::tryBegin);
  }

  private static void await(PairChannel channel, long ticket) {
    Wait.until(
        "group " + ticket + " has finished",
        () -> {
          channel.checkHealth();
          return channel.finished() >= ticket;
        });
  }
}
