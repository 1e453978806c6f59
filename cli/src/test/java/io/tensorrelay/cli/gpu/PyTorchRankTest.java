package io.tensorrelay.cli.gpu;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.group.ForeignRank;
import io.tensorrelay.kit.process.Ports;
import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.kit.python.Python;
import io.tensorrelay.kit.python.Scripts;
import io.tensorrelay.reactive.torch.TensorMetadata;
import io.tensorrelay.reactive.torch.TorchRelay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.api.parallel.Execution;
import org.junit.jupiter.api.parallel.ExecutionMode;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.Arguments;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.test.StepVerifier;

/// A Java rank beside real PyTorch ranks, all on one GPU.
@NeedsGpu
@Tag("slow")
@Timeout(240)
@Execution(ExecutionMode.CONCURRENT)
class PyTorchRankTest {
  private static final Duration LIMIT = Duration.ofSeconds(100);
  private static final int NO_JAVA = -1;

  /// What the Python ranks alone report, by the way that stands for all with the same operations.
  private static final Map<String, CompletableFuture<List<List<String>>>> ALONE =
      new ConcurrentHashMap<>();

  @TempDir static Path root;
  private static String nccl;

  @BeforeAll
  static void findNccl() {
    nccl = Scripts.ncclOfTorch(root);
  }

  static Stream<Arguments> ways() {
    return Stream.of(
            "lazy",
            "eager",
            "lazy-new-group",
            "eager-new-group",
            "env-new-group",
            "eager-split",
            "custom",
            "file",
            "store",
            "torchrun",
            "sglang",
            "vllm",
            "unique-id",
            "unique-id-split")
        .flatMap(way -> Stream.of(Arguments.of(way, 0), Arguments.of(way, 2)));
  }

  @ParameterizedTest(name = "{0}, as rank {1}")
  @MethodSource("ways")
  void everyRankGetsWhatPyTorchAloneGives(String way, int javaRank) {
    String like =
        switch (way) {
          case "lazy-new-group", "eager-new-group", "env-new-group", "eager-split" ->
              "lazy-new-group";
          case "sglang", "vllm", "unique-id", "unique-id-split" -> "sglang";
          default -> "lazy";
        };
    var alone =
        ALONE.computeIfAbsent(
            like,
            _ ->
                CompletableFuture.supplyAsync(
                    () -> run(like, NO_JAVA), task -> Thread.ofVirtual().start(task)));
    List<List<String>> mixed = run(way, javaRank);
    assertThat(mixed.get(javaRank)).hasSizeGreaterThanOrEqualTo(like.equals("sglang") ? 7 : 32);
    assertThat(mixed).isEqualTo(alone.join());
  }

  private static List<List<String>> run(String way, int javaRank) {
    int port = Ports.free();
    Path folder = root.resolve(way + javaRank);
    assertThat(folder.toFile().mkdir()).isTrue();
    List<Spawned> ranks =
        IntStream.range(0, ForeignRank.WORLD)
            .mapToObj(rank -> start(way, rank, rank == javaRank, port, folder))
            .toList();
    try {
      Spawned.assertSucceed(LIMIT, ranks);
      return ranks.stream().map(rank -> rank.lines("result ")).toList();
    } finally {
      ranks.forEach(Spawned::close);
    }
  }

  private static Spawned start(String way, int rank, boolean java, int port, Path folder) {
    Map<String, String> variables = environment(rank);
    List<String> command = new ArrayList<>();
    if (way.equals("env-new-group")) {
      variables.put("MASTER_ADDR", "127.0.0.1");
      variables.put("MASTER_PORT", "" + port);
      variables.put("RANK", "" + rank);
      variables.put("WORLD_SIZE", "" + ForeignRank.WORLD);
      variables.put("TORCH_DIST_INIT_BARRIER", "1");
    } else if (way.equals("torchrun")) {
      // A node for each rank, so that each takes GPU 0.
      command.addAll(
          List.of(
              Python.executable(),
              "-m",
              "torch.distributed.run",
              "--nnodes=" + ForeignRank.WORLD,
              "--node-rank=" + rank,
              "--master-addr=127.0.0.1",
              "--master-port=" + port,
              "--no-python"));
    }
    command.addAll(
        java
            ? Spawned.java(ForeignRank.class, way, rank, port, folder)
            : Scripts.command(root, "foreign_rank.py", way, rank, port, folder));
    return new Spawned(folder, variables, command);
  }

  private static Map<String, String> environment(int rank) {
    Map<String, String> variables = new HashMap<>(Spawned.asNcclHost("rank-" + rank));
    variables.put("TENSOR_RELAY_NCCL_LIBRARY", nccl);
    variables.put("OMP_NUM_THREADS", "1");
    return variables;
  }

  @ParameterizedTest(name = "as rank {0}")
  @ValueSource(ints = {0, 1})
  void aJavaRankIsAtBothEndsOfThePythonRelay(int rank) {
    int port = Ports.free();
    List<String> python = Scripts.command(root, "omni_relay.py", 1 - rank, port);
    try (Spawned java =
        new Spawned(
            root,
            environment(rank),
            Spawned.java(
                RelayEnd.class,
                Stream.concat(Stream.of(rank, port, root), python.stream()).toArray()))) {
      java.assertSucceeds(LIMIT);
    }
  }

  /// Starts the Python end, and talks to it.
  public static final class RelayEnd {
    private RelayEnd() {}

    public static void main(String[] args) {
      int rank = Integer.parseInt(args[0]);
      List<Integer> peer = List.of(1 - rank);
      GroupBuilder world =
          Group.builder().rendezvous("tcp://127.0.0.1:" + args[1]).rank(rank).worldSize(2);
      try (Spawned python =
          new Spawned(
              Path.of(args[2]),
              Spawned.asNcclHost("python"),
              List.of(args).subList(3, args.length))) {
        try (TorchRelay relay = TorchRelay.connect(world, "java", peer, peer).block();
            Tensor first = relay.group().allocate(DType.BFLOAT16, Shape.of(2, 3));
            Tensor second = relay.group().allocate(DType.FLOAT32, Shape.of(2))) {
          TensorMetadata offered = metadata(python, 0);
          assertThat(offered)
              .isEqualTo(new TensorMetadata("python", 1 - rank, first.spec(), Device.cuda(0)));
          StepVerifier.create(relay.get(offered, second)).verifyError(MismatchException.class);
          relay.get(offered, first).block();
          assertThat(first.toFloatArray()).containsExactly(0, 1, 2, 3, 4, 5);

          TorchRelay.Put put = relay.put(second.copyFrom(new float[] {1.5f, -4})).block();
          python.writeLine(put.metadata().toJson());
          put.completion().block();
          relay.get(metadata(python, 1), second).block();
          assertThat(second.toFloatArray()).containsExactly(3, -8);
        } catch (RuntimeException | AssertionError e) {
          throw new AssertionError("Python printed:\n" + python.output(), e);
        }
        python.assertSucceeds(LIMIT);
      }
    }

    private static TensorMetadata metadata(Spawned python, int index) {
      Wait.until("Python has put a tensor", () -> python.lines("metadata ").size() > index);
      return TensorMetadata.fromJson(python.lines("metadata ").get(index));
    }
  }
}
