package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.lang.foreign.MemorySegment;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Set;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import java.util.function.IntUnaryOperator;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import java.util.zip.CRC32;
import reactor.core.publisher.Mono;

/// The Java twin of `foreign_rank.py`: it makes the same operations, and reports in the same form.
public final class ForeignRank {
  public static final int WORLD = 3;

  private static final int LARGE = 1_000_003;
  private static final int COLOR = 7;
  private static final Duration PATIENCE = Duration.ofSeconds(90);

  private final Group group;
  private final int rank;
  private final int size;
  private final List<Tensor> tensors = new ArrayList<>();
  private final Consumer<String> results;

  private ForeignRank(Group group, Consumer<String> results) {
    this.group = group;
    this.rank = group.rank();
    this.size = group.size();
    this.results = results;
  }

  /// Takes the script's arguments.
  public static void main(String[] args) throws IOException {
    int rank = Integer.parseInt(args[1]);
    play(
        Group.builder(),
        args[0],
        rank,
        Integer.parseInt(args[2]),
        Path.of(args[3]),
        line -> System.out.println("result " + line));
  }

  /// Joins in one of the script's ways, with the back end that `builder` has.
  public static void play(
      GroupBuilder builder, String way, int rank, int port, Path folder, Consumer<String> results)
      throws IOException {
    builder.timeout(PATIENCE).peers(peersOf(way));
    if (!Set.of("env-new-group", "torchrun").contains(way)) {
      builder.rank(rank).worldSize(WORLD);
    }
    InetSocketAddress address = new InetSocketAddress(InetAddress.getLoopbackAddress(), port);
    boolean given = way.equals("store");
    try (StoreServer _ = given && rank == 0 ? StoreServer.listen(address).block() : null;
        Store store = given ? Store.connect(address, PATIENCE).block() : null) {
      switch (way) {
        case "env-new-group", "torchrun" -> {}
        case "unique-id", "unique-id-split" ->
            builder.uniqueId(carriedId(builder, rank, folder.resolve("id")));
        case "file" -> builder.rendezvous("file://" + folder.resolve("store"));
        case "store" -> builder.store(store.checkIn().thenReturn(store).block());
        default -> builder.rendezvous("tcp://127.0.0.1:" + port).name("weights");
      }
      try (Group world = builder.join().block()) {
        use(world, way, results);
      }
    }
  }

  private static void use(Group world, String way, Consumer<String> results) {
    int rank = world.rank();
    switch (way) {
      case "lazy-new-group", "eager-new-group", "env-new-group", "own-new-group" -> {
        try (Group _ = world.subgroup(1).block()) {
          usePair(world, world.subgroup(0, 2), results);
        }
      }
      case "eager-split" -> {
        // Its colour is neither 0 nor its place among the subgroups.
        try (Group upper = world.split(rank == 0 ? Group.NO_COLOR : 1, rank / 2).block()) {
          if (upper != null) {
            assertThat(upper.size()).isEqualTo(2);
            upper.barrier().block();
          }
        }
        usePair(world, world.split(rank == 1 ? Group.NO_COLOR : 0, rank / 2), results);
      }
      case "sglang", "vllm" -> {
        world.storeBarrier().block();
        new ForeignRank(world, results).useNccl();
      }
      case "unique-id" -> new ForeignRank(world, results).useNccl();
      case "unique-id-split" -> {
        try (Group child = world.split(COLOR, rank).block()) {
          new ForeignRank(child, results).useNccl();
        }
      }
      default -> new ForeignRank(world, results).useTorch();
    }
  }

  private static void usePair(Group world, Mono<Group> joining, Consumer<String> results) {
    try (Group pair = joining.block()) {
      if (pair != null) {
        new ForeignRank(pair, results).useTorch();
      }
      world.barrier().block();
    }
  }

  private static Peers peersOf(String way) {
    return switch (way) {
      case "lazy", "lazy-new-group", "env-new-group", "torchrun", "file", "store" -> Peers.PYTORCH;
      case "eager", "eager-new-group", "eager-split" -> Peers.PYTORCH_EAGER;
      case "custom" -> Peers.PYTORCH_CUSTOM;
      case "sglang" -> Peers.SGLANG;
      case "vllm" -> Peers.VLLM;
      case "unique-id", "unique-id-split" -> Peers.NCCL;
      default -> Peers.TENSOR_RELAY;
    };
  }

  private static byte[] carriedId(GroupBuilder builder, int rank, Path file) throws IOException {
    if (rank == 0) {
      Files.move(
          Files.write(file.resolveSibling("new-id"), builder.newUniqueId("127.0.0.1").block()),
          file);
    }
    Wait.until("rank 0 has written the id", PATIENCE, () -> Files.exists(file));
    return Files.readAllBytes(file);
  }

  private void useTorch() {
    group.firstExchange().block();
    reductions();
    gathers();
    rooted(0);
    rooted(size - 1);
    exchanges();
    Tensor heard = blank(LARGE);
    report(
        "batch",
        group.batch(b ->
            b.send(numbers(0, LARGE), (rank + 1) % size).receive(heard, (rank + size - 1) % size)),
        heard);
    transfer(0, size - 1);
    transfer(size - 1, 0);
    transfer(0, 1);
    finish();
  }

  private void useNccl() {
    sum("all-reduce", numbers(0, LARGE));
    Tensor spread = numbers(0, 6);
    report("broadcast", group.broadcast(spread, 2), spread);
    Tensor gathered = blank(5 * size);
    report("all-gather", group.allGather(numbers(0, 5), gathered), gathered);
    Tensor part = blank(5);
    report("reduce-scatter", group.reduceScatter(numbers(0, 5 * size), part, ReduceOp.SUM), part);
    long[] rows = IntStream.range(0, size).mapToLong(ForeignRank::uneven).toArray();
    Tensor own = numbers(0, uneven(rank));
    Tensor whole = blank((int) LongStream.of(rows).sum());
    report("all-gather-uneven", group.allGather(own, whole, rows), whole);
    report("reduce-scatter-uneven", group.reduceScatter(whole, rows, own, ReduceOp.SUM), own);
    transfer(0, 2);
    transfer(2, 0);
    finish();
  }

  private void finish() {
    group.barrier().block();
    tensors.forEach(Tensor::close);
  }

  private void reductions() {
    for (ReduceOp op : ReduceOp.values()) {
      Tensor tensor = numbers(0, 6);
      report("all-reduce-" + op, group.allReduce(tensor, op), tensor);
    }
    sum("all-reduce-large", numbers(0, LARGE));
    sum("all-reduce-bfloat16", allocate(DType.BFLOAT16, 6).copyFrom(numbers(0, 6).toFloatArray()));
    sum("all-reduce-int64", allocate(DType.INT64, 2).copyFrom(new long[] {rank - 5L, 1L << 40}));
    sum(
        "all-reduce-bool",
        allocate(DType.BOOL, 3).copyFrom(new boolean[] {true, false, rank == 0}));
    sum(
        "all-reduce-complex",
        allocate(DType.COMPLEX64, 2).copyFrom(MemorySegment.ofArray(numbers(0, 4).toFloatArray())));
    List<Tensor> pair = List.of(numbers(0, 3), numbers(1, 500));
    report("all-reduce-coalesced", group.allReduceCoalesced(pair, ReduceOp.SUM), pair);
  }

  private void gathers() {
    Tensor flat = blank(5 * size);
    report("all-gather", group.allGather(numbers(0, 5), flat), flat);
    gatherLists("list", _ -> 5);
    gatherLists("uneven", ForeignRank::uneven);
    Tensor part = blank(5);
    report("reduce-scatter", group.reduceScatter(numbers(0, 5 * size), part, ReduceOp.SUM), part);
    List<Tensor> wholes = List.of(blank(2 * size), blank(7 * size));
    report(
        "all-gather-coalesced",
        group.allGatherCoalesced(List.of(numbers(0, 2), numbers(0, 7)), wholes),
        wholes);
    List<Tensor> parts = List.of(blank(2), blank(7));
    report(
        "reduce-scatter-coalesced",
        group.reduceScatterCoalesced(
            List.of(numbers(0, 2 * size), numbers(0, 7 * size)), parts, ReduceOp.SUM),
        parts);
  }

  private void gatherLists(String name, IntUnaryOperator count) {
    List<Tensor> parts = each(r -> blank(count.applyAsInt(r)));
    report("all-gather-" + name, group.allGather(numbers(0, count.applyAsInt(rank)), parts), parts);
    Tensor output = blank(count.applyAsInt(rank));
    report(
        "reduce-scatter-" + name,
        group.reduceScatter(each(r -> numbers(r, count.applyAsInt(r))), output, ReduceOp.SUM),
        output);
  }

  private void rooted(int root) {
    Tensor spread = numbers(0, LARGE);
    report("broadcast-" + root, group.broadcast(spread, root), spread);
    Tensor summed = numbers(0, 6);
    report("reduce-" + root, group.reduce(summed, ReduceOp.SUM, root), summed);
    List<Tensor> parts = rank == root ? each(_ -> blank(4)) : List.of();
    report("gather-" + root, group.gather(numbers(0, 4), parts, root), parts);
    Tensor output = blank(4);
    report(
        "scatter-" + root,
        group.scatter(rank == root ? each(r -> numbers(r, 4)) : List.of(), output, root),
        output);
  }

  private void exchanges() {
    Tensor even = blank(3 * size);
    report("all-to-all", group.allToAll(numbers(0, 3 * size), even), even);
    long[] outgoing = IntStream.range(0, size).mapToLong(r -> (2 * rank + r) % 4).toArray();
    long[] incoming = IntStream.range(0, size).mapToLong(r -> (2 * r + rank) % 4).toArray();
    Tensor split = blank((int) LongStream.of(incoming).sum());
    report(
        "all-to-all-split",
        group.allToAll(numbers(0, (int) LongStream.of(outgoing).sum()), outgoing, split, incoming),
        split);
    List<Tensor> parts = each(r -> blank((int) incoming[r]));
    report(
        "all-to-all-list", group.allToAll(each(r -> numbers(r, (int) outgoing[r])), parts), parts);
  }

  private void transfer(int source, int to) {
    if (rank == source) {
      group.send(numbers(to, 9), to).block();
    } else if (rank == to) {
      Tensor heard = blank(9);
      report("receive-" + source, group.receive(heard, source), heard);
    }
  }

  private void sum(String name, Tensor tensor) {
    report(name, group.allReduce(tensor, ReduceOp.SUM), tensor);
  }

  private void report(String name, Mono<Void> operation, Tensor output) {
    report(name, operation, List.of(output));
  }

  private void report(String name, Mono<Void> operation, List<Tensor> outputs) {
    operation.block();
    byte[] raw = new byte[(int) outputs.stream().mapToLong(Tensor::byteSize).sum()];
    long offset = 0;
    for (Tensor output : outputs) {
      output.copyTo(MemorySegment.ofArray(raw).asSlice(offset, output.byteSize()));
      offset += output.byteSize();
    }
    CRC32 crc = new CRC32();
    crc.update(raw);
    results.accept(
        name
            + " "
            + raw.length
            + " "
            + HexFormat.of().formatHex(raw, 0, Math.min(24, raw.length))
            + " "
            + crc.getValue());
  }

  private static int uneven(int rank) {
    return rank + 2;
  }

  private List<Tensor> each(IntFunction<Tensor> part) {
    return IntStream.range(0, size).mapToObj(part).toList();
  }

  private Tensor numbers(int to, int count) {
    float[] values = new float[count];
    for (int i = 0; i < count; i++) {
      values[i] = i % 101 * 0.25f + (rank * 5 + to + 1);
    }
    return allocate(DType.FLOAT32, count).copyFrom(values);
  }

  private Tensor blank(int count) {
    float[] values = new float[count];
    Arrays.fill(values, -777);
    return allocate(DType.FLOAT32, count).copyFrom(values);
  }

  private Tensor allocate(DType dtype, int count) {
    tensors.add(group.allocate(dtype, Shape.of(count)));
    return tensors.getLast();
  }
}
