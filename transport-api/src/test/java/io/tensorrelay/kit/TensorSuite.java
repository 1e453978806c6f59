package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static io.tensorrelay.kit.Patterns.fill;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.lang.foreign.Arena;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;

/// Every kind of tensor arrives bit for bit.
abstract class TensorSuite extends Suite {
  TensorSuite(World world) {
    super(world);
  }

  @Test
  void everyDType() {
    long[] dims = {3, 4096};
    List<DType> types = List.of(DType.values());
    world.shared(
        r ->
            r.awaitAll(
                r.relay()
                    .send(
                        Flux.fromIterable(
                            types.stream()
                                .map(type -> r.tensor(type, Shape.of(dims), type.code()))
                                .toList()))),
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), types.size());
          for (DType type : types) {
            Tensor tensor = arriving.next();
            assertThat(tensor.spec()).isEqualTo(TensorSpec.of(type, Shape.of(dims)));
            consume(tensor, type.byteSize(dims[0] * dims[1]), type.code());
          }
        });
  }

  private static List<Shape> oddShapes() {
    return List.of(
        Shape.of(3),
        Shape.of(0),
        Shape.of(2, 0, 4),
        Shape.scalar(),
        Shape.of(1, 1, 1, 1, 1, 1, 1, 1, 3));
  }

  @Test
  void scalarsAndEmptyTensors() {
    world.shared(
        r ->
            r.awaitAll(
                r.relay()
                    .send(
                        Flux.fromIterable(
                            oddShapes().stream()
                                .map(shape -> r.tensor(DType.FLOAT32, shape, shape.rank()))
                                .toList()))),
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), oddShapes().size());
          for (Shape shape : oddShapes()) {
            Tensor tensor = arriving.next();
            assertThat(tensor.shape()).isEqualTo(shape);
            consume(tensor, shape.elements() * Float.BYTES, shape.rank());
          }
        });
  }

  @Test
  void sizesAroundEveryLikelyBoundary() {
    int[] sizes =
        IntStream.of(1, 12, 14, 16, 18, 20, 22, 23)
            .flatMap(bits -> IntStream.of((1 << bits) - 1, 1 << bits, (1 << bits) + 1))
            .toArray();
    world.shared(
        r -> {
          for (int size : sizes) {
            try (Tensor tensor = r.tensor(size, size)) {
              r.await(r.relay().put(tensor));
            }
          }
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), sizes.length);
          for (int size : sizes) {
            consume(arriving.next(), size, size);
          }
        });
  }

  @Test
  void valuesGoFromAJavaArrayToAJavaArray() {
    float[] values = {0, -1.5f, Float.MAX_VALUE, Float.NEGATIVE_INFINITY, 1e-40f, 6};
    world.shared(
        r ->
            r.await(
                r.relay()
                    .put(
                        r.own(r.relay().allocate(DType.FLOAT32, Shape.of(2, 3))).copyFrom(values))),
        r ->
            assertThat(r.own(r.watch(r.relay().receive(), 1).next()).toFloatArray())
                .containsExactly(values));
  }

  @Test
  void viewsOfOneAllocationSendTheirOwnBytes() {
    int rows = 4;
    long bytes = 70_001;
    world.shared(
        r -> {
          Tensor whole = r.tensor(DType.UINT8, Shape.of(rows, bytes), 9);
          List<Tensor> views =
              IntStream.range(0, rows)
                  .mapToObj(row -> fill(whole.slice(row, row + 1), row))
                  .toList();
          whole.close();
          r.awaitAll(r.relay().send(Flux.fromIterable(views)));
        },
        r -> consumeAll(r.watch(r.relay().receive(), rows).next(rows), bytes));
  }

  @Test
  void aGetIntoAViewLeavesItsNeighboursAlone() {
    long bytes = 70_001;
    world.shared(
        r -> r.await(r.relay().put(r.tensor(bytes, 1))),
        r -> {
          Tensor whole = r.blank(3 * bytes);
          Tensor before = fill(whole.slice(0, bytes), 0);
          Tensor middle = whole.slice(bytes, 2 * bytes);
          Tensor after = fill(whole.slice(2 * bytes, 3 * bytes), 2);

          r.await(r.relay().get(r.watch(r.relay().offers(), 1).next(), middle));

          consumeAll(List.of(before, middle, after), bytes);
        });
  }

  @ParameterizedTest
  @ValueSource(ints = {SMALL, LARGE})
  void aWrappedSegmentIsASourceAndADestinationAndIsReleasedOnce(int bytes) {
    Part part =
        r -> {
          AtomicInteger releases = new AtomicInteger();
          try (Arena arena = Arena.ofShared()) {
            Tensor wrapped =
                Tensor.wrap(
                    arena.allocate(bytes), DType.UINT8, Shape.of(bytes), releases::incrementAndGet);
            if (r.index() == 0) {
              r.await(r.relay().put(fill(wrapped, 1)));
            } else {
              r.await(r.relay().get(r.watch(r.relay().offers(), 1).next(), wrapped));
            }
            assertThat(releases).hasValue(0);

            consume(wrapped, bytes, 1);
            r.await(wrapped.released());
            Wait.untilAsserted(() -> assertThat(releases).hasValue(1));
          }
        };
    world.shared(part, part);
  }

  @Test
  void pooledMemoryIsCountedUntilItsLastHandleIsClosed() {
    world.shared(
        r -> {
          Tensor tensor =
              r.await(r.relay().allocateAsync(DType.INT64, Shape.of(512), r.subject().device()));
          r.await(r.relay().put(fill(tensor, 1)));
          tensor.close();
        },
        r -> {
          Tensor tensor = r.watch(r.relay().receive(), 1).next();
          Tensor second = tensor.retain();
          tensor.close();
          r.tensor(4096, 2).close();

          assertThat(r.stats().tensorBytes()).isEqualTo(4096);
          consume(second, 4096, 1);
        });
  }

  @Test
  @Tag("slow")
  @Timeout(600)
  void aTensorPastFourGibibytes() {
    long bytes = (1L << 32) + 5;
    world.slow(
        r -> assertThat(r.await(r.relay().put(r.tensor(bytes, 1))).bytes()).isEqualTo(bytes),
        r -> consume(r.watch(r.relay().receive(), 1).next(), bytes, 1));
  }

  @Test
  @Tag("slow")
  void aTensorPastTwoGibibytes() {
    long bytes = (1L << 31) + 5;
    world.slow(
        r -> assertThat(r.await(r.relay().put(r.tensor(bytes, 1))).bytes()).isEqualTo(bytes),
        r -> consume(r.watch(r.relay().receive(), 1).next(), bytes, 1));
  }

  @Test
  void unpooledTensorsAroundAndFarPastAStagingSlotArriveWithOneCredit() {
    int[] sizes = {
      (1 << 20) - 1, 1 << 20, (1 << 20) + 1, (4 << 20) - 1, 4 << 20, (4 << 20) + 1, (40 << 20) + 3
    };
    // A stream takes all but one of the credits.
    world.withTwoCredits(
        r -> {
          for (int size : sizes) {
            try (Arena arena = Arena.ofShared();
                Tensor tensor = Tensor.wrap(arena.allocate(size), DType.UINT8, Shape.of(size))) {
              r.await(r.relay().put(Patterns.fill(tensor, size)));
              r.await(tensor.released());
            }
          }
        },
        r -> {
          Probe<Tensor> arriving = r.watch(r.relay().receive(), sizes.length);
          for (int size : sizes) {
            consume(arriving.next(), size, size);
          }
        });
  }
}
