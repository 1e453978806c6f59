package io.tensorrelay.kit;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.PagePool;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.Arrays;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import reactor.core.publisher.Flux;

/// Scattered pages and strided views, as sources and as destinations.
abstract class PageSuite extends Suite {
  PageSuite(World world) {
    super(world);
  }

  @ParameterizedTest
  @CsvSource({"7, 1, 3", "100, 20, 37", "300, 32768, 200", "5, 3000001, 4", "150000, 16, 140000"})
  void pagesLandInThePagesThatTheReceiverPicks(int pages, int pageBytes, int count) {
    for (boolean onHost : new boolean[] {false, true}) {
      int[] from = pick(pages, count, 1);
      int[] to = pick(pages, count, 2);
      world.shared(
          r -> {
            PagePool pool = r.own(PagePool.of(matrix(r, pages, pageBytes, 1, r.relay().device())));
            assertThat(r.await(r.stream("kv").put(r.own(pool.select(from)))).bytes())
                .isEqualTo((long) count * pageBytes);
          },
          r -> {
            Tensor memory =
                matrix(r, pages, pageBytes, 2, onHost ? Device.cpu() : r.relay().device());
            Tensor slots = r.own(r.own(PagePool.of(memory)).select(to));

            r.await(r.relay().get(r.start(r.stream("kv").offers()).next(), slots));

            byte[] source = random(pages * pageBytes, 1);
            byte[] expected = random(pages * pageBytes, 2);
            for (int i = 0; i < count; i++) {
              System.arraycopy(source, from[i] * pageBytes, expected, to[i] * pageBytes, pageBytes);
            }
            assertThat(Arrays.mismatch(memory.toByteArray(), expected)).isEqualTo(-1);
          });
    }
  }

  @Test
  void aTransposeAndAColumnSliceArriveInRowMajorOrder() {
    world.shared(
        r -> {
          Tensor square = counting(r);
          r.await(r.stream("views").put(r.own(square.strided(Shape.of(4, 4), 1, 4))));
          Tensor fromColumnOne = r.own(square.view(DType.INT32, Shape.of(15), Integer.BYTES));
          r.await(r.stream("views").put(r.own(fromColumnOne.strided(Shape.of(4, 2), 4, 1))));
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.stream("views").receive());
          assertThat(r.own(arriving.next()).toIntArray())
              .containsExactly(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
          assertThat(r.own(arriving.next()).toIntArray())
              .containsExactly(1, 2, 5, 6, 9, 10, 13, 14);
        });
  }

  @Test
  void aStridedDestinationLeavesItsNeighboursAlone() {
    world.shared(
        r -> {
          Tensor negative =
              r.own(r.relay().allocate(DType.INT32, Shape.of(2, 2)))
                  .copyFrom(new int[] {-1, -2, -3, -4});
          r.await(r.stream("views").put(negative));
        },
        r -> {
          Tensor square = counting(r);
          r.await(
              r.relay()
                  .get(
                      r.start(r.stream("views").offers()).next(),
                      r.own(square.strided(Shape.of(2, 2), 2, 8))));
          assertThat(square.toIntArray())
              .containsExactly(-1, 1, -3, 3, 4, 5, 6, 7, -2, 9, -4, 11, 12, 13, 14, 15);
        });
  }

  @Test
  void manySmallViewsOfAnySizeAndAlignmentArriveTogether() {
    int count = 500;
    world.shared(
        r -> {
          Tensor memory = matrix(r, 1, 80_000, 1, r.relay().device());
          r.awaitAll(
              r.stream("small")
                  .send(
                      Flux.range(0, count)
                          .map(i -> memory.view(DType.UINT8, Shape.of(sizeOf(i)), i))));
        },
        r -> {
          byte[] source = random(80_000, 1);
          List<Tensor> arrived = r.awaitAll(r.stream("small").receive());
          arrived.forEach(r::own);
          assertThat(arrived).hasSize(count);
          for (int i = 0; i < count; i++) {
            assertThat(arrived.get(i).toByteArray())
                .isEqualTo(Arrays.copyOfRange(source, i, i + sizeOf(i)));
          }
        });
  }

  private static int sizeOf(int view) {
    return view % 50 == 0 ? 70_001 + view : 1 + view * 37 % 5000;
  }

  private static Tensor counting(Rank r) {
    return r.own(r.relay().allocate(DType.INT32, Shape.of(4, 4)))
        .copyFrom(IntStream.range(0, 16).toArray());
  }

  private static Tensor matrix(Rank r, int rows, int columns, long seed, Device device) {
    return r.own(r.relay().allocate(DType.UINT8, Shape.of(rows, columns), device))
        .copyFrom(random(rows * columns, seed));
  }

  private static byte[] random(int length, long seed) {
    byte[] bytes = new byte[length];
    new SplittableRandom(seed).nextBytes(bytes);
    return bytes;
  }

  private static int[] pick(int pages, int count, long seed) {
    return new SplittableRandom(seed).ints(0, pages).distinct().limit(count).toArray();
  }
}
