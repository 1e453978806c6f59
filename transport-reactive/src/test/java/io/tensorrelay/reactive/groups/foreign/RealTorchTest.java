package io.tensorrelay.reactive.groups.foreign;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Group;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.python.NeedsTorch;
import io.tensorrelay.kit.python.Python;
import io.tensorrelay.kit.python.Scripts;
import io.tensorrelay.reactive.ranks.store.FileStore;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// Our stores and pickles against real PyTorch, which needs no GPU for them.
@NeedsTorch
@Tag("slow")
class RealTorchTest {
  private static final Duration PATIENCE = Duration.ofSeconds(40);
  private static final Duration BRIEF = Duration.ofMillis(200);

  private final InetSocketAddress address =
      new InetSocketAddress(InetAddress.getLoopbackAddress(), Ports.free());
  @TempDir Path folder;

  private Spawned python(Object... arguments) {
    return new Spawned(folder, Map.of(), Scripts.command(folder, "store_peer.py", arguments));
  }

  private static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }

  private static String text(Mono<byte[]> value) {
    return new String(value.block(), UTF_8);
  }

  @Test
  void pyTorchMakesEveryQueryOfOurServer() {
    try (StoreServer _ = StoreServer.listen(address).block();
        Store store = Store.connect(address, PATIENCE).block();
        Spawned python = python("client", address.getPort())) {
      var reply =
          store
              .await(List.of("waiting"), PATIENCE)
              .then(store.set("late", bytes("better ")))
              .then(store.push("q", bytes("late")))
              .then(store.take("reply", PATIENCE))
              .delayUntil(_ -> store.set("done", new byte[0]))
              .toFuture();
      python.assertSucceeds(PATIENCE);
      assertThat(reply.join()).asString(UTF_8).isEqualTo("better late");
    }
  }

  @ParameterizedTest(name = "libuv: {0}")
  @ValueSource(booleans = {true, false})
  void ourClientMakesEveryQueryOfPyTorchsServer(boolean libuv) {
    try (Spawned python = python("server", address.getPort(), libuv);
        Store store = Store.connect(address, PATIENCE).block()) {
      assertThat(store.checkIn().block()).isBetween(1L, 2L);
      assertThat(text(store.get("greeting", PATIENCE))).isEqualTo("hello");
      queryValues(store);
      assertThat(store.keys().block()).contains("greeting", "p/from-java").doesNotContain("c");
      assertThat(text(store.get("late", PATIENCE))).isEqualTo("there");
      assertThat(store.keyCount().block()).isEqualTo(store.keys().block().size() + 1);
      if (libuv) {
        StepVerifier.create(store.take("q", BRIEF)).verifyError(RelayTimeoutException.class);
        store.push("q", bytes("first")).then(store.push("q", bytes("second"))).block();
        assertThat(store.queueLength("q").block()).isEqualTo(2);
        assertThat(List.of(text(store.poll("q")), text(store.take("q", PATIENCE))))
            .containsExactly("first", "second");
        assertThat(store.poll("q").block()).isNull();
      }
      python.writeLine("");
      python.assertSucceeds(PATIENCE);
    }
  }

  private static void queryValues(Store store) {
    store
        .setAll(Map.of("j", bytes("1"), "blank", new byte[0]))
        .then(store.append("j", bytes("2")))
        .block();
    assertThat(store.getAll(List.of("blank", "j"), PATIENCE).block())
        .containsExactly(new byte[0], bytes("12"));
    assertThat(store.add("sum", 5).then(store.add("sum", -17)).block()).isEqualTo(-12);
    assertThat(text(store.compareAndSet("c", bytes("other"), bytes("1")))).isEqualTo("other");
    assertThat(text(store.compareAndSet("c", new byte[0], bytes("1")))).isEqualTo("1");
    assertThat(text(store.compareAndSet("c", bytes("0"), bytes("2")))).isEqualTo("1");
    assertThat(text(store.compareAndSet("c", bytes("1"), bytes("2")))).isEqualTo("2");
    assertThat(
            Flux.concat(
                    store.check(List.of("c", "j")),
                    store.delete("c"),
                    store.delete("c"),
                    store.check(List.of("c", "j")))
                .toIterable())
        .containsExactly(true, true, false, false);
    StepVerifier.create(store.get("absent", BRIEF)).verifyError(RelayTimeoutException.class);
    StepVerifier.create(store.await(List.of("j", "absent"), BRIEF))
        .verifyError(RelayTimeoutException.class);
    store.prefixed("p").set("from-java", bytes("12")).block();
  }

  @Test
  void aFileStoreIsSharedUnderOneLockAndDeletedByItsLastUser() {
    Path file = folder.resolve("store");
    try (Spawned python = python("file", file);
        Store store = FileStore.open(file, 2, PATIENCE)) {
      store
          .await(List.of("asked"), PATIENCE)
          .thenMany(store.add("count", 1).repeat(199))
          .blockLast();
      assertThat(text(store.get("p/k", PATIENCE))).isEqualTo("under");
      assertThat(store.delete("new").block()).isTrue();
      queryValues(store);
      python.assertSucceeds(PATIENCE);
      assertThat(store.add("count", 0).block()).isEqualTo(400);
    }
    assertThat(file).doesNotExist();
  }

  @Tag("slow")
  @ParameterizedTest
  @CsvSource({"sglang, 0", "sglang, 1", "vllm, 0", "vllm, 1"})
  void theIdAndTheBarrierOfAStatelessGroupAreRealPickles(String operationQueue, int rank) {
    byte[] id = new byte[Pickles.ID_BYTES];
    IntStream.range(0, id.length).forEach(i -> id[i] = (byte) (128 + i));
    try (StoreServer _ = rank == 0 ? StoreServer.listen(address).block() : null;
        Spawned python = python("stateless_rank", operationQueue, address.getPort(), 1 - rank);
        Store store = Store.connect(address, PATIENCE).block()) {
      StatelessGroup group =
          new StatelessGroup(store, operationQueue.equals("vllm"), rank, 2, PATIENCE);
      assertThat(store.checkIn().then(group.shareId(() -> id)).block()).isEqualTo(id);
      group.barrier().block();
      group.barrier().block();
      python.writeLine("");
      python.assertSucceeds(PATIENCE);
    }
  }

  @Test
  void torchrunStartsJavaRanks() {
    List<String> command =
        new ArrayList<>(
            List.of(
                Python.executable(),
                "-m",
                "torch.distributed.run",
                "--no-python",
                "--nproc-per-node=3",
                "--master-addr=127.0.0.1",
                "--master-port=" + address.getPort()));
    command.addAll(Spawned.java(Launched.class, Ports.free()));
    try (Spawned torchrun = new Spawned(folder, Map.of(), command)) {
      torchrun.assertSucceeds(PATIENCE);
      assertThat(torchrun.lines("rank "))
          .containsExactlyInAnyOrder("0 has 3 6", "1 has 3 6", "2 has 3 6");
    }
  }

  /// Joins one group in the agent's store, whose port is taken, and one at an address of its own.
  public static final class Launched {
    private Launched() {}

    public static void main(String[] args) {
      try (Group agents = Group.builder().backend("host").join().block();
          Group own =
              Group.builder()
                  .backend("host")
                  .rendezvous("tcp://127.0.0.1:" + args[0])
                  .join()
                  .block();
          Tensor first =
              agents.allocate(DType.INT32, Shape.of(1)).copyFrom(new int[] {agents.rank()});
          Tensor second =
              own.allocate(DType.INT32, Shape.of(1)).copyFrom(new int[] {2 * own.rank()})) {
        agents.allReduce(first, ReduceOp.SUM).and(own.allReduce(second, ReduceOp.SUM)).block();
        System.out.print(
            "rank "
                + agents.rank()
                + " has "
                + first.toIntArray()[0]
                + " "
                + second.toIntArray()[0]
                + "\n");
      }
    }
  }
}
