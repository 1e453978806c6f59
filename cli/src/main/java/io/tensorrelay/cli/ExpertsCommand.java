package io.tensorrelay.cli;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.samples.experts.ExpertLayer;
import io.tensorrelay.samples.experts.Mixture;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

@Command(
    name = "experts",
    description =
        "Dispatches tokens to experts in other processes through symmetric memory, and checks the result.",
    sortOptions = false)
final class ExpertsCommand implements Callable<Integer> {
  private static final int MAX_RANKS = 16;
  private static final int TOKENS = 128;
  private static final int ROUNDS = 20;

  @Option(
      names = "--ranks",
      paramLabel = "N",
      description = "Processes, each with an expert. By default 4.")
  int ranks = 4;

  @Option(names = "--device", paramLabel = "DEVICE", description = "cpu (the default) or cuda:N.")
  Device device = Device.cpu();

  @Option(names = "--rank", hidden = true)
  int rank;

  @Option(names = "--store", hidden = true)
  @Nullable String store;

  @Override
  public Integer call() throws IOException, InterruptedException {
    if (ranks < 1 || ranks > MAX_RANKS) {
      throw new BadInputException("--ranks must be from 1 to " + MAX_RANKS + ", not " + ranks);
    }
    if (store != null) {
      Children.exitWithParent();
      return play(store);
    }
    List<Process> others = new ArrayList<>();
    try (StoreServer server =
        requireNonNull(
            StoreServer.listen(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0))
                .block())) {
      String rendezvous = StoreCommand.rendezvous(server);
      for (int other = 1; other < ranks; other++) {
        others.add(
            Children.child(
                    List.of(
                        "experts",
                        "--ranks=" + ranks,
                        "--device=" + device,
                        "--rank=" + other,
                        "--store=" + rendezvous))
                .start());
      }
      int status = play(rendezvous);
      for (Process other : others) {
        status |= other.waitFor(20, TimeUnit.SECONDS) && other.exitValue() == 0 ? 0 : 1;
      }
      return status;
    } finally {
      others.forEach(Process::destroy);
    }
  }

  private int play(String rendezvous) {
    GroupBuilder builder =
        Group.builder()
            .backend("host")
            .rendezvous(rendezvous)
            .hostStore(false)
            .rank(rank)
            .worldSize(ranks);
    try (Group group = requireNonNull(builder.join().block());
        ExpertLayer layer = ExpertLayer.open(group, device, TOKENS);
        Tensor wrong = group.allocate(DType.INT32, Shape.of(1))) {
      group.allReduce(wrong.copyFrom(new int[] {countWrong(layer)}), ReduceOp.SUM).block();
      if (rank == 0) {
        System.out.printf(
            "%d tokens through %d experts over %s: %d wrong%n",
            ranks * ROUNDS * TOKENS, ranks, layer.provider(), wrong.toIntArray()[0]);
      }
      return wrong.toIntArray()[0] == 0 ? 0 : 1;
    }
  }

  private int countWrong(ExpertLayer layer) {
    Mixture mixture = new Mixture(ranks);
    SplittableRandom random = new SplittableRandom(rank);
    int wrong = 0;
    for (int round = 0; round < ROUNDS; round++) {
      List<float[]> tokens = Stream.generate(() -> token(random)).limit(TOKENS).toList();
      List<float[]> outputs = layer.apply(tokens);
      for (int i = 0; i < TOKENS; i++) {
        wrong += Arrays.equals(outputs.get(i), mixture.plain(tokens.get(i))) ? 0 : 1;
      }
    }
    return wrong;
  }

  private static float[] token(SplittableRandom random) {
    float[] token = new float[Mixture.WIDTH];
    for (int i = 0; i < token.length; i++) {
      token[i] = random.nextFloat(-100, 100);
    }
    return token;
  }
}
