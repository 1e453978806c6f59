package io.tensorrelay.kit.group;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.SparseRows;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.ReduceOp;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Mono;

/// Every operation, with 1 to 4 ranks, against plain arithmetic.
abstract class OperationSuite {
  /// Past every threshold, and no multiple of a group's size.
  private static final int LARGE = 300_007;

  private final RankProcesses processes;

  @Retention(RetentionPolicy.RUNTIME)
  @ParameterizedTest(name = "of {0}")
  @ValueSource(ints = {1, 2, 3, 4})
  @interface EverySize {}

  OperationSuite(RankProcesses processes) {
    this.processes = processes;
  }

  private static void assertHolds(Tensor tensor, float[] expected) {
    assertThat(Arrays.mismatch(tensor.toFloatArray(), expected))
        .as("the first wrong element")
        .isEqualTo(-1);
  }

  private static List<Tensor> each(GroupRank groupRank, IntFunction<Tensor> part) {
    return IntStream.range(0, groupRank.size()).mapToObj(part).toList();
  }

  /// Rank 1 has none.
  private static int unevenCount(int rank) {
    return rank == 1 ? 0 : 2 * (rank + 2);
  }

  private static long[] unevenRows(int size) {
    return IntStream.range(0, size).mapToLong(rank -> unevenCount(rank) / 2).toArray();
  }

  private static Tensor inRowsOfTwo(GroupRank groupRank, Tensor flat) {
    return groupRank.keep(flat.reshape(Shape.of(flat.shape().elements() / 2, 2)));
  }

  @EverySize
  void broadcastAndReduceWorkFromEveryRoot(int size) {
    processes.shared(
        size,
        a -> {
          for (int count : new int[] {0, 1, LARGE}) {
            for (int root = 0; root < size; root++) {
              Tensor spread = a.floats(Numbers.of(a.rank(), 0, count));
              Tensor summed = a.floats(Numbers.of(a.rank(), 0, count));
              a.await(
                  a.group()
                      .broadcast(spread, root)
                      .and(a.group().reduce(summed, ReduceOp.SUM, root)));
              assertHolds(spread, Numbers.of(root, 0, count));
              assertHolds(
                  summed,
                  a.rank() == root
                      ? Numbers.sum(size, rank -> Numbers.of(rank, 0, count))
                      : Numbers.of(a.rank(), 0, count));
            }
          }
        });
  }

  @EverySize
  void allReduceWorksInPlaceOutOfPlaceAndCoalesced(int size) {
    processes.shared(
        size,
        a -> {
          List<Integer> counts = List.of(0, 3, LARGE);
          List<Tensor> coalesced = new ArrayList<>();
          for (int count : counts) {
            float[] own = Numbers.of(a.rank(), 0, count);
            Tensor input = a.floats(own);
            Tensor output = a.blank(count);
            a.await(a.group().allReduce(input, output, ReduceOp.SUM));
            assertHolds(input, own);
            a.await(a.group().allReduce(input, ReduceOp.SUM));
            assertHolds(output, Numbers.sum(size, rank -> Numbers.of(rank, 0, count)));
            assertHolds(input, output.toFloatArray());
            coalesced.add(a.floats(own));
          }
          a.await(a.group().allReduceCoalesced(coalesced, ReduceOp.MAX));
          IntStream.range(0, counts.size())
              .forEach(i -> assertHolds(coalesced.get(i), Numbers.of(size - 1, 0, counts.get(i))));
        });
  }

  @EverySize
  void everyNumberTypeHasEveryReduction(int size) {
    processes.shared(
        size,
        a -> {
          for (DType dtype :
              List.of(
                  DType.INT8,
                  DType.UINT8,
                  DType.INT32,
                  DType.UINT32,
                  DType.INT64,
                  DType.UINT64,
                  DType.FLOAT16,
                  DType.BFLOAT16,
                  DType.FLOAT32,
                  DType.FLOAT64,
                  DType.FLOAT8_E4M3,
                  DType.FLOAT8_E5M2)) {
            boolean whole = dtype.toString().contains("int");
            double sign = dtype.toString().startsWith("u") ? 1 : -1;
            IntFunction<double[]> inputs =
                rank ->
                    new double[] {
                      rank % 2 + 1, sign * (rank == 0 ? 2 : 1), rank == size - 1 ? 4 : 0
                    };
            // Floats are averaged with a rounded factor, which a third is not exact in.
            List<ReduceOp> ops =
                Stream.of(ReduceOp.values())
                    .filter(
                        op -> op != ReduceOp.AVERAGE || (whole ? averagesIntegers(a) : size != 3))
                    .toList();
            List<Tensor> tensors =
                ops.stream()
                    .map(_ ->
                        a.allocate(dtype, 3)
                            .copyFrom(
                                MemorySegment.ofArray(
                                    Numbers.encode(dtype, inputs.apply(a.rank())))))
                    .toList();
            a.await(
                Mono.when(
                    IntStream.range(0, ops.size())
                        .mapToObj(i -> a.group().allReduce(tensors.get(i), ops.get(i)))
                        .toList()));
            for (int i = 0; i < ops.size(); i++) {
              ReduceOp op = ops.get(i);
              double[] expected =
                  IntStream.range(0, 3)
                      .mapToDouble(at ->
                          Numbers.reduce(
                              op,
                              IntStream.range(0, size)
                                  .mapToDouble(rank -> inputs.apply(rank)[at])
                                  .toArray()))
                      .toArray();
              byte[] bytes = new byte[(int) dtype.byteSize(3)];
              tensors.get(i).copyTo(MemorySegment.ofArray(bytes));
              assertThat(bytes).as(op + " of " + dtype).isEqualTo(Numbers.encode(dtype, expected));
            }
          }
        });
  }

  private static boolean averagesIntegers(GroupRank a) {
    return a.size() == 1 || !a.group().backend().equals("nccl");
  }

  @EverySize
  void anIntegerAverageIsRightOrRefused(int size) {
    processes.shared(
        size,
        a -> {
          Tensor large = a.allocate(DType.UINT8, 1).copyFrom(new byte[] {(byte) 200});
          Mono<Void> averaging = a.group().allReduce(large, ReduceOp.AVERAGE);
          if (averagesIntegers(a)) {
            a.await(averaging);
          } else {
            a.errorOf(averaging).hasMessageContaining("a sum that may have wrapped");
          }
          assertThat(large.toByteArray()).containsExactly(200);
        });
  }

  @EverySize
  void aBoolSumIsAnOrAndComplexNumbersAdd(int size) {
    processes.shared(
        size,
        a -> {
          boolean[] flags = {true, false, a.rank() == 0};
          Tensor any = a.allocate(DType.BOOL, 3).copyFrom(flags);
          Tensor all = a.allocate(DType.BOOL, 3).copyFrom(flags);
          Tensor pairs = a.floats(Numbers.of(a.rank(), 0, 4));
          Tensor complex = a.keep(pairs.view(DType.COMPLEX64, Shape.of(2), 0));
          a.await(
              a.group()
                  .batch(b ->
                      b.allReduce(any, ReduceOp.SUM)
                          .allReduce(all, ReduceOp.PRODUCT)
                          .allReduce(complex, ReduceOp.SUM)));
          assertThat(a.keep(any.view(DType.UINT8, Shape.of(3), 0)).toByteArray())
              .containsExactly(1, 0, 1);
          assertThat(all.toBooleanArray()).containsExactly(true, false, size == 1);
          assertHolds(pairs, Numbers.sum(size, rank -> Numbers.of(rank, 0, 4)));
          a.errorOf(a.group().allReduce(any, ReduceOp.AVERAGE)).hasMessage("bool has no AVERAGE");
          a.errorOf(a.group().allReduce(complex, ReduceOp.MAX)).hasMessage("complex64 has no MAX");
        });
  }

  @EverySize
  void allGatherHasEveryForm(int size) {
    processes.shared(
        size,
        a -> {
          for (int count : new int[] {5, LARGE}) {
            float[] expected = Numbers.concat(size, rank -> Numbers.of(rank, 0, count));
            Tensor own = a.floats(Numbers.of(a.rank(), 0, count));
            Tensor flat = a.blank(size * count);
            Tensor inPlace = a.blank(size * count);
            Tensor slot =
                a.keep(inPlace.slice((long) a.rank() * count, (a.rank() + 1L) * count))
                    .copyFrom(own.toFloatArray());
            List<Tensor> listed = each(a, _ -> a.blank(count));
            List<Tensor> coalesced = List.of(a.blank(size * count), a.blank(size * count));
            a.await(
                Mono.when(
                    a.group().allGather(own, flat),
                    a.group().allGather(slot, inPlace),
                    a.group().allGather(own, listed),
                    a.group().allGatherCoalesced(List.of(own, own), coalesced)));
            Stream.of(flat, inPlace, coalesced.get(0), coalesced.get(1))
                .forEach(tensor -> assertHolds(tensor, expected));
            IntStream.range(0, size)
                .forEach(rank -> assertHolds(listed.get(rank), Numbers.of(rank, 0, count)));
          }
          IntFunction<float[]> uneven = rank -> Numbers.of(rank, 0, unevenCount(rank));
          Tensor own = a.floats(uneven.apply(a.rank()));
          Tensor rows = inRowsOfTwo(a, a.blank(Numbers.concat(size, uneven).length));
          List<Tensor> listed = each(a, rank -> a.blank(unevenCount(rank)));
          a.await(
              a.group()
                  .batch(b -> b.allGather(own, rows, unevenRows(size)).allGather(own, listed)));
          assertHolds(rows, Numbers.concat(size, uneven));
          IntStream.range(0, size)
              .forEach(rank -> assertHolds(listed.get(rank), uneven.apply(rank)));
        });
  }

  @EverySize
  void reduceScatterHasEveryForm(int size) {
    processes.shared(
        size,
        a -> {
          for (int count : new int[] {5, LARGE}) {
            float[] own = Numbers.concat(size, to -> Numbers.of(a.rank(), to, count));
            Tensor flat = a.floats(own);
            Tensor inPlace = a.floats(own);
            Tensor slot = a.keep(inPlace.slice((long) a.rank() * count, (a.rank() + 1L) * count));
            List<Tensor> outputs =
                List.of(a.blank(count), a.blank(count), a.blank(count), a.blank(count), slot);
            a.await(
                Mono.when(
                    a.group().reduceScatter(flat, outputs.get(0), ReduceOp.SUM),
                    a.group()
                        .reduceScatter(
                            each(a, to -> a.floats(Numbers.of(a.rank(), to, count))),
                            outputs.get(1),
                            ReduceOp.SUM),
                    a.group()
                        .reduceScatterCoalesced(
                            List.of(flat, flat), outputs.subList(2, 4), ReduceOp.SUM),
                    a.group().reduceScatter(inPlace, slot, ReduceOp.SUM)));
            outputs.forEach(output ->
                assertHolds(output, Numbers.sum(size, from -> Numbers.of(from, a.rank(), count))));
            assertHolds(flat, own);
          }
          IntFunction<float[]> uneven = to -> Numbers.of(a.rank(), to, unevenCount(to));
          int count = unevenCount(a.rank());
          List<Tensor> outputs = List.of(a.blank(count), a.blank(count));
          Tensor rows = inRowsOfTwo(a, a.floats(Numbers.concat(size, uneven)));
          a.await(a.group().reduceScatter(rows, unevenRows(size), outputs.get(0), ReduceOp.SUM));
          a.await(
              a.group()
                  .reduceScatter(
                      each(a, to -> a.floats(uneven.apply(to))), outputs.get(1), ReduceOp.SUM));
          outputs.forEach(output ->
              assertHolds(output, Numbers.sum(size, from -> Numbers.of(from, a.rank(), count))));
        });
  }

  @EverySize
  void gatherAndScatterWorkFromEveryRoot(int size) {
    processes.shared(
        size,
        a -> {
          for (int root = 0; root < size; root++) {
            boolean isRoot = a.rank() == root;
            float[] own = Numbers.of(a.rank(), root, unevenCount(a.rank()));
            List<Tensor> atRoot = isRoot ? each(a, rank -> a.blank(unevenCount(rank))) : List.of();
            Tensor back = a.blank(own.length);
            a.await(
                a.group()
                    .gather(a.floats(own), atRoot, root)
                    .and(a.group().scatter(atRoot, back, root)));
            for (int rank = 0; rank < atRoot.size(); rank++) {
              assertHolds(atRoot.get(rank), Numbers.of(rank, root, unevenCount(rank)));
            }
            assertHolds(back, own);
          }
        });
  }

  @EverySize
  void allToAllHasEveryForm(int size) {
    processes.shared(
        size,
        a -> {
          int self = a.rank();
          for (int count : new int[] {3, LARGE}) {
            Tensor even = a.blank(size * count);
            a.await(
                a.group()
                    .allToAll(
                        a.floats(Numbers.concat(size, to -> Numbers.of(self, to, count))), even));
            assertHolds(even, Numbers.concat(size, from -> Numbers.of(from, self, count)));
          }
          IntFunction<float[]> outgoing = to -> Numbers.of(self, to, (2 * self + to) % 4);
          IntFunction<float[]> incoming = from -> Numbers.of(from, self, (2 * from + self) % 4);
          Tensor split = a.blank(Numbers.concat(size, incoming).length);
          List<Tensor> listed = each(a, from -> a.blank(incoming.apply(from).length));
          a.await(
              a.group()
                  .allToAll(
                      a.floats(Numbers.concat(size, outgoing)),
                      IntStream.range(0, size).mapToLong(to -> outgoing.apply(to).length).toArray(),
                      split,
                      IntStream.range(0, size)
                          .mapToLong(from -> incoming.apply(from).length)
                          .toArray()));
          a.await(a.group().allToAll(each(a, to -> a.floats(outgoing.apply(to))), listed));
          assertHolds(split, Numbers.concat(size, incoming));
          IntStream.range(0, size)
              .forEach(from -> assertHolds(listed.get(from), incoming.apply(from)));
        });
  }

  @EverySize
  void aSparseSumHasEveryRowThatSomeRankGave(int size) {
    processes.shared(
        size,
        a -> {
          IntFunction<long[]> indices =
              rank -> rank == 1 ? new long[0] : new long[] {1L << 40, 7, 10 + rank};
          long[] own = indices.apply(a.rank());
          SparseRows rows =
              new SparseRows(
                  a.allocate(DType.INT64, own.length).copyFrom(own),
                  inRowsOfTwo(a, a.floats(Numbers.of(a.rank(), 0, 2 * own.length))));
          SortedMap<Long, float[]> expected = new TreeMap<>();
          for (int rank = 0; rank < size; rank++) {
            for (int i = 0; i < 2 * indices.apply(rank).length; i++) {
              expected.computeIfAbsent(indices.apply(rank)[i / 2], _ -> new float[2])[i % 2] +=
                  Numbers.of(rank, 0, 6)[i];
            }
          }
          // What is subscribed behind it must not come between its steps.
          CompletableFuture<SparseRows> summing = a.group().allReduceSparse(rows).toFuture();
          a.assertWorks(a.group());
          try (SparseRows sum = a.await(summing)) {
            assertThat(sum.indices().toLongArray())
                .containsExactly(expected.keySet().stream().mapToLong(i -> i).toArray());
            assertThat(sum.values().shape()).isEqualTo(Shape.of(expected.size(), 2));
            assertHolds(
                sum.values(), Numbers.concat(expected.size(), List.copyOf(expected.values())::get));
          }
          long[] twice = {3, a.rank() == size - 1 ? 3 : 4};
          a.errorOf(
                  a.group()
                      .allReduceSparse(
                          new SparseRows(a.allocate(DType.INT64, 2).copyFrom(twice), a.blank(2))))
              .hasMessageContaining("rank " + (size - 1) + " gives row 3 twice");
        });
  }

  @EverySize
  void aBatchMixesCollectivesWithARingOfSends(int size) {
    processes.shared(
        size,
        a -> {
          int next = (a.rank() + 1) % size;
          int previous = (a.rank() + size - 1) % size;
          Tensor outgoing = a.floats(Numbers.of(a.rank(), next, LARGE));
          Tensor incoming = a.blank(LARGE);
          Tensor summed = a.floats(Numbers.of(a.rank(), 0, 4));
          a.await(
              a.group()
                  .batch(b ->
                      b.send(outgoing, next)
                          .allReduce(summed, ReduceOp.SUM)
                          .receive(incoming, previous)
                          .barrier()));
          assertHolds(incoming, Numbers.of(previous, a.rank(), LARGE));
          assertHolds(summed, Numbers.sum(size, rank -> Numbers.of(rank, 0, 4)));

          // Everybody sends first, which NCCL alone would deadlock on.
          Tensor again = a.blank(LARGE);
          a.await(Mono.when(a.group().send(outgoing, next), a.group().receive(again, previous)));
          assertHolds(again, incoming.toFloatArray());
        });
  }

  @EverySize
  void theOrderIsThatOfSubscription(int size) {
    processes.shared(
        size,
        a -> {
          Tensor value = a.floats(a.rank());
          Mono<Void> sum = a.group().allReduce(value, ReduceOp.SUM);
          Mono<Void> fromLast = a.group().broadcast(value, size - 1);
          a.await(Mono.when(fromLast, sum, sum));
          assertThat(value.toFloatArray()).containsExactly((float) ((size - 1) * size * size));

          List<Tensor> many =
              IntStream.range(0, 150).mapToObj(i -> a.floats(i + a.rank())).toList();
          a.await(
              Mono.when(
                  many.stream().map(tensor -> a.group().allReduce(tensor, ReduceOp.MIN)).toList()));
          IntStream.range(0, many.size())
              .forEach(i -> assertThat(many.get(i).toFloatArray()).containsExactly((float) i));
        });
  }

  @EverySize
  void theFirstExchangeWorks(int size) {
    processes.shared(
        size,
        a -> {
          a.await(a.group().firstExchange());
          Group sidecar =
              a.join(Group.builder().through(a.group()).backend("host").name("sidecar"));
          a.await(a.group().firstExchange(sidecar));
          a.member().meet();
          sidecar.shutdown("no more barriers");
          a.errorOf(a.group().firstExchange(sidecar)).hasMessageContaining("no more barriers");
          a.assertWorks(a.group());
        });
  }

  @Test
  void theFirstExchangeFindsWrongData() {
    processes.shared(
        2,
        a -> {
          if (a.rank() == 0) {
            a.errorOf(a.group().firstExchange())
                .isInstanceOf(MismatchException.class)
                .hasMessageContaining("rank 0 got -777.0 from rank 1");
          } else {
            Tensor wrong = a.blank(100);
            a.await(a.group().batch(batch -> batch.send(wrong, 0)).then(a.group().barrier()));
          }
        });
  }
}
