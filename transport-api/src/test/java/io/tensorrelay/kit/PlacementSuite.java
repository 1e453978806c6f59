package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static io.tensorrelay.kit.Patterns.fill;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.Transport;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Tensors move between any two kinds of memory.
abstract class PlacementSuite extends Suite {
  PlacementSuite(World world) {
    super(world);
  }

  @Test
  void tenThousandNumberedTransfersAreWholeInOnNext() {
    int count = 10_000;
    world.shared(
        r -> {
          Tensor numbers =
              r.own(r.relay().allocate(DType.INT32, Shape.of(count, 64)))
                  .copyFrom(IntStream.range(0, 64 * count).map(i -> i / 64).toArray());
          r.await(
              r.stream("numbered")
                  .send(Flux.range(0, count).map(i -> numbers.slice(i, i + 1)))
                  .count());
        },
        r -> {
          Mono<Long> right =
              r.stream("numbered")
                  .landOn(Device.cpu())
                  .receive()
                  .index((i, tensor) -> {
                    try (tensor) {
                      return IntStream.of(tensor.toIntArray()).allMatch(value -> value == i);
                    }
                  })
                  .filter(whole -> whole)
                  .count();
          assertThat(r.await(right)).isEqualTo(count);
        });
  }

  private static Tensor on(Rank r, String device, int bytes, long seed) {
    return fill(
        r.own(r.relay().allocate(DType.UINT8, Shape.of(bytes), Device.parse(device))), seed);
  }

  @ParameterizedTest
  @CsvSource({"cpu, cpu", "cpu, cuda", "cuda, cpu", "cuda, cuda"})
  void everyPairingLandsAndIsFetched(String from, String to) {
    int[] sizes = {SMALL, LARGE};
    world.shared(
        r -> {
          for (int bytes : sizes) {
            Tensor tensor = on(r, from, bytes, bytes);
            Completion completion = r.await(r.stream("landed").put(tensor));
            assertThat(completion.transport()).isEqualTo(r.relay().transport(1, tensor.device()));
            if (!r.subject().transport().equals(Transport.AUTO)) {
              assertThat(completion.transport().name()).isEqualTo(r.subject().transport());
            }
            r.await(r.stream("fetched").put(tensor));
          }
        },
        r -> {
          Probe<Tensor> landed = r.start(r.stream("landed").landOn(Device.parse(to)).receive());
          Probe<Offer> offers = r.start(r.stream("fetched").offers());
          for (int bytes : sizes) {
            Tensor tensor = landed.next();
            assertThat(tensor.device()).isEqualTo(Device.parse(to));
            consume(tensor, bytes, bytes);

            Tensor destination = on(r, to, bytes, 9);
            r.await(r.relay().get(offers.next(), destination));
            assertHolds(destination, bytes);
          }
        });
  }

  @Test
  void byDefaultEachTensorOfAMessageLandsInItsOwnKindOfMemory() {
    world.shared(
        r ->
            r.await(
                r.relay()
                    .put(
                        Message.of(
                            on(r, "cpu", 100_000, 0),
                            on(r, "cuda", 100_000, 1),
                            on(r, "cpu", 100_000, 2)))),
        r -> {
          List<Tensor> tensors = r.watch(r.relay().messages(), 1).next().tensors();
          assertThat(tensors)
              .extracting(Tensor::device)
              .containsExactly(Device.cpu(), Device.cuda(0), Device.cpu());
          consumeAll(tensors, 100_000);
        });
  }

  @Test
  void theRelaysLandingDeviceTakesEverything() {
    Part part =
        r -> {
          Probe<Tensor> arriving = r.start(r.relay().receive());
          r.await(r.relay().put(on(r, "cpu", SMALL, 0)));
          r.await(r.relay().put(on(r, "cuda", SMALL, 1)));

          List<Tensor> tensors = arriving.next(2);
          assertThat(tensors)
              .extracting(Tensor::device)
              .containsOnly(r.index() == 0 ? Device.cpu() : Device.cuda(0));
          consumeAll(tensors, SMALL);
        };
    world.fresh(
        (builder, rank) -> builder.landOn(rank == 0 ? Device.cpu() : Device.cuda(0)), part, part);
  }

  @Test
  void theDefaultDeviceIsTheLocalRankModuloTheGpuCount() {
    world.unconnected(r -> {
      try (UserCuda cuda = new UserCuda()) {
        Relay relay =
            r.connect(
                Relay.builder()
                    .environment(
                        Map.of(
                            "RANK",
                            "0",
                            "WORLD_SIZE",
                            "1",
                            "LOCAL_RANK",
                            "" + 3 * cuda.deviceCount())));

        assertThat(relay.device()).isEqualTo(Device.cuda(0));
        assertThat(r.own(relay.allocate(DType.UINT8, Shape.of(1))).device())
            .isEqualTo(Device.cuda(0));
      }
    });
  }

  @ParameterizedTest
  @ValueSource(ints = {SMALL, LARGE})
  void aForeignDevicePointerIsASourceAndADestinationAndIsReleasedOnce(int bytes) {
    Part part =
        r -> {
          try (UserCuda cuda = new UserCuda()) {
            AtomicInteger releases = new AtomicInteger();
            long allocation = cuda.allocate(bytes + 512L);
            assertThatThrownBy(
                    () -> r.relay().wrap(allocation, DType.UINT8, Shape.of(1L << 40), () -> {}))
                .isInstanceOf(IllegalArgumentException.class);
            Tensor wrapped =
                r.relay()
                    .wrap(
                        allocation + 512, DType.UINT8, Shape.of(bytes), releases::incrementAndGet);

            if (r.index() == 0) {
              r.await(r.relay().put(fill(wrapped, 1)));
            } else {
              r.await(r.relay().get(r.watch(r.relay().offers(), 1).next(), wrapped));
            }

            consume(wrapped, bytes, 1);
            Wait.untilAsserted(() -> assertThat(releases).hasValue(1));
            cuda.free(allocation);
          }
        };
    world.shared(part, part);
  }
}
