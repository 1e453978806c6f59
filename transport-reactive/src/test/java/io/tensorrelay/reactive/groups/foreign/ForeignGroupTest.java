package io.tensorrelay.reactive.groups.foreign;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.group.Collectives;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.kit.group.ForeignRank;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.reactive.model.ModelCollectives;
import io.tensorrelay.reactive.torch.TensorMetadata;
import io.tensorrelay.reactive.torch.TorchRelay;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// The ways of joining foreign ranks, with Java on every side and the model for NCCL. Only the runs
/// beside real PyTorch, on a GPU, show that these are the right ways.
class ForeignGroupTest {
  @TempDir Path folder;

  private static GroupBuilder model() {
    GroupBuilder builder = Group.builder().environment(Map.of("TORCH_DIST_INIT_BARRIER", "1"));
    ModelCollectives.use(builder);
    return builder;
  }

  private static <T> List<T> eachRank(int size, IntFunction<Callable<T>> role) {
    return Flux.range(0, size)
        .flatMapSequential(
            rank -> Mono.fromCallable(role.apply(rank)).subscribeOn(Schedulers.boundedElastic()))
        .collectList()
        .block();
  }

  private List<List<String>> play(String way, Supplier<GroupBuilder> builder) {
    int port = Ports.free();
    return eachRank(
        ForeignRank.WORLD,
        rank ->
            () -> {
              List<String> results = new ArrayList<>();
              ForeignRank.play(builder.get(), way, rank, port, folder, results::add);
              return results;
            });
  }

  @Tag("slow")
  @ParameterizedTest
  @ValueSource(
      strings = {
        "lazy",
        "eager",
        "custom",
        "file",
        "store",
        "lazy-new-group",
        "eager-new-group",
        "eager-split"
      })
  void aTorchGroupGivesWhatAGroupOfOursGives(String way) {
    String ours = way.contains("-") ? "own-new-group" : "own";
    assertThat(play(way, ForeignGroupTest::model))
        .isEqualTo(play(ours, () -> Group.builder().backend("host")));
  }

  @Tag("slow")
  @Test
  void theWaysOfJoiningABareCommunicatorGiveTheSameResults() {
    List<List<String>> byId = play("unique-id", ForeignGroupTest::model);
    assertThat(byId.getFirst()).hasSize(7);
    assertThat(play("sglang", ForeignGroupTest::model)).isEqualTo(byId);
    assertThat(play("vllm", ForeignGroupTest::model)).isEqualTo(byId);
  }

  @ParameterizedTest
  @CsvSource({"PYTORCH, default_pg/0//cuda//", "PYTORCH_CUSTOM, G/G//cuda//"})
  void idsAreUnderPyTorchsKeysAndAMissingPeerIsATimeout(Peers peers, String prefix) {
    int port = Ports.free();
    GroupBuilder builder =
        model()
            .environment(Map.of())
            .peers(peers)
            .name("G")
            .rendezvous("tcp://127.0.0.1:" + port)
            .rank(0)
            .worldSize(4);
    for (String key : List.of("0", "0:3")) {
      try (Group group = builder.join().block();
          Store store =
              Store.connect(
                      new InetSocketAddress(InetAddress.getLoopbackAddress(), port),
                      Duration.ofSeconds(20))
                  .block();
          Tensor tensor = group.allocate(DType.FLOAT32, Shape.of(1))) {
        StepVerifier.create(group.send(tensor, 3, 7))
            .verifyErrorSatisfies(e -> assertThat(e).hasMessageContaining("give no tag"));
        StepVerifier.create(group.shrink(3)).verifyError(IllegalStateException.class);
        Collectives hasty = group.within(Duration.ofMillis(500));
        var pending = (key.equals("0") ? hasty.barrier() : hasty.send(tensor, 3)).toFuture();
        assertThat(store.get(prefix + key, Duration.ofSeconds(20)).block()).hasSize(128);
        assertThat(store.checkIn().block()).isEqualTo(2);
        StepVerifier.create(Mono.fromFuture(pending)).verifyError(RelayTimeoutException.class);
        StepVerifier.create(tensor.released()).verifyComplete();
      }
    }
  }

  @Test
  void cancellingWhatFollowsTheConnectingLeavesTheRelayOpen() {
    AtomicReference<TorchRelay> connected = new AtomicReference<>();
    GroupBuilder alone = model().rendezvous("tcp://127.0.0.1:" + Ports.free()).rank(0).worldSize(1);
    TorchRelay.connect(alone, "stage", List.of(), List.of())
        .doOnNext(connected::set)
        .flatMapMany(_ -> Flux.just(1, 2))
        .blockFirst();
    try (TorchRelay relay = connected.get()) {
      StepVerifier.create(relay.group().barrier()).verifyComplete();
    }
  }

  @Test
  void countingNewGroupsGoesOnFromOneThatIsGivenByItsNumber() {
    GroupBuilder alone = model().rendezvous("tcp://127.0.0.1:" + Ports.free()).rank(0).worldSize(1);
    try (Group world = alone.peers(Peers.PYTORCH).join().block();
        Group _ = world.subgroup("3", 0).block();
        Group next = world.subgroup(0).block()) {
      assertThat(next.name()).isEqualTo("4");
    }
  }

  @Test
  void splitColoursAreCPythons() {
    assertThat(
            Stream.of(List.of(0), List.of(0, 1), List.of(1, 2), List.of(0, 1, 2, 3))
                .map(TorchKeys::color))
        .containsExactly(59908776, 2130503744, 1604346045, 2003953581);
  }

  @Test
  void aPickleThatIsNoTemplateIsRefused() {
    byte[] good = Pickles.ofId(Pickles.VLLM_MODULE, new byte[128]);
    assertThat(good).hasSize(247);
    for (byte[] bad :
        List.of(
            Pickles.none(),
            Arrays.copyOf(good, 246),
            "cos\nsystem\n(S'id'\ntR.".getBytes(UTF_8),
            new byte[0])) {
      assertThatThrownBy(() -> Pickles.toId(bad)).isInstanceOf(MismatchException.class);
    }
  }

  @Test
  void theRelayOfSglangOmniCarriesATensorByItsMetadata() {
    int port = Ports.free();
    List<TorchRelay> ends =
        eachRank(
            2,
            rank ->
                () ->
                    TorchRelay.connect(
                            model().rendezvous("tcp://127.0.0.1:" + port).rank(rank).worldSize(2),
                            "stage-" + rank,
                            rank == 0 ? List.of(1) : List.of(),
                            rank == 0 ? List.of() : List.of(0))
                        .block());
    try (TorchRelay sender = ends.get(0);
        TorchRelay receiver = ends.get(1);
        Tensor sent =
            sender.group().allocate(DType.INT32, Shape.of(1, 2)).copyFrom(new int[] {4, 5});
        Tensor slot = receiver.group().allocate(DType.INT32, Shape.of(2))) {
      StepVerifier.create(receiver.put(0, slot)).verifyError(IllegalArgumentException.class);
      TorchRelay.Put put = sender.put(sent).block();
      String json = put.metadata().toJson();
      assertThat(json)
          .contains(
              "\"agent_meta\":{\"rank\":0,",
              "\"size\":8",
              "\"shape\":[1,2]",
              "\"dtype\":\"torch.int32\"");
      assertThatThrownBy(() -> TensorMetadata.fromJson(json.replace("\"size\":8", "\"size\":4")))
          .hasMessageContaining("its size");
      receiver.get(TensorMetadata.fromJson(json), slot).and(put.completion()).block();
      assertThat(slot.toIntArray()).containsExactly(4, 5);
    }
  }
}
