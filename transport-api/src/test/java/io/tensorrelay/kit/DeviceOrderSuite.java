package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Rank.BRIEFLY;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
import java.util.Map;
import java.util.ServiceLoader;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/// Transfers and releases wait for the application's own GPU work.
abstract class DeviceOrderSuite extends Suite {
  private static final int BYTES = 100_000;

  DeviceOrderSuite(World world) {
    super(world);
  }

  private static DeviceOrder orderOf(UserCuda cuda, boolean event) {
    return event ? DeviceOrder.event(cuda.recordEvent()) : DeviceOrder.stream(cuda.stream());
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aPutWaitsForTheSourcesLastWriterAndHoldsUpNoOtherStream(boolean event) {
    world.shared(
        r -> {
          Tensor source = r.tensor(BYTES, 9);
          Tensor result = r.tensor(BYTES, 1);
          Tensor beside = r.tensor(BYTES, 2);
          TensorStream ordered = r.stream("ordered");
          r.await(ordered.put(result));
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            cuda.copy(source.address(), result.address(), BYTES);
            TransferOptions options = TransferOptions.after(orderOf(cuda, event));
            RelayTimeoutException error =
                r.failure(
                    ordered.put(source, BRIEFLY.withOrder(options.order())),
                    RelayTimeoutException.class);
            assertThat(error.mayHaveArrived()).isFalse();

            Probe<Completion> put = r.start(ordered.put(source, options));
            r.await(r.stream("beside").put(beside));
            put.assertSilent();

            cuda.resume();
            put.next();
          }
        },
        r -> {
          Probe<Tensor> ordered = r.start(r.stream("ordered").receive());
          consume(r.start(r.stream("beside").receive()).next(), BYTES, 2);
          ordered.next(2).forEach(tensor -> consume(tensor, BYTES, 1));
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aGetWaitsForTheDestinationsLastReader(boolean event) {
    world.shared(
        r -> {
          Probe<Completion> put = r.start(r.stream("ordered").put(r.tensor(BYTES, 1)));
          r.await("fetching");
          r.await(r.stream("beside").put(r.tensor(BYTES, 2)));
          put.next();
        },
        r -> {
          Tensor destination = r.tensor(BYTES, 9);
          Tensor read = r.blank(BYTES);
          Offer offer = r.start(r.stream("ordered").offers()).next();
          Probe<Tensor> beside = r.start(r.stream("beside").receive());
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            cuda.copy(read.address(), destination.address(), BYTES);
            Probe<Completion> get =
                r.start(
                    r.relay().get(offer, destination, TransferOptions.after(orderOf(cuda, event))));
            r.tell("fetching");
            r.own(beside.next());
            get.assertSilent();

            cuda.resume();
            get.next();
          }
          assertHolds(read, 9);
          assertHolds(destination, 1);
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aFreeWaitsForOrderedWorkAndHoldsUpNoTransferMeanwhile(boolean event) {
    world.fresh(
        r -> {
          Tensor ordered = r.tensor(BYTES, 1);
          Tensor beside = r.tensor(BYTES, 2);
          long spare = gpu().allocate(1);
          r.await(r.stream("beside").put(beside));
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            Probe<Completion> put =
                r.start(
                    r.stream("ordered").put(ordered, TransferOptions.after(orderOf(cuda, event))));
            Thread free = Thread.ofPlatform().start(() -> gpu().free(spare));
            Wait.until("the free waits", () -> free.getState() == Thread.State.TIMED_WAITING);

            r.await(r.stream("beside").put(beside));

            cuda.resume();
            put.next();
            Wait.until("the free has ended", () -> !free.isAlive());
          }
        },
        r -> {
          Probe<Tensor> ordered = r.start(r.stream("ordered").receive());
          r.start(r.stream("beside").receive()).next(2).forEach(each -> consume(each, BYTES, 2));
          consume(ordered.next(), BYTES, 1);
        });
  }

  /// The driver then blocks every copy of the process, until the application's stream goes on.
  /// Empty tensors need none, and so show that the loop turns.
  @Test
  void aRelayGoesOnWhileAFreeWaitsForWorkThatItWasNotToldOf() {
    world.fresh(
        r -> {
          Tensor source = r.tensor(BYTES, 9);
          Tensor result = r.tensor(BYTES, 1);
          Tensor empty = r.blank(0);
          Probe<Tensor> arriving = r.start(r.stream("in").receive());
          Probe<Tensor> passing = r.start(r.stream("empty in").receive());
          consume(arriving.next(), BYTES, 2);
          r.await(r.stream("out").put(result));
          long spare = gpu().allocate(1);
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            cuda.copy(source.address(), result.address(), BYTES);
            Thread free = Thread.ofPlatform().start(() -> gpu().free(spare));
            Wait.until("the free is in the driver", DeviceOrderSuite::isFreeing);
            Probe<Completion> put =
                r.start(r.stream("out").put(source, TransferOptions.after(orderOf(cuda, false))));
            r.tell("freeing");

            r.own(passing.next());
            r.await(r.stream("empty out").put(empty));
            put.assertSilent();
            assertThat(free.isAlive()).isTrue();

            cuda.resume();
            put.next();
          }
          consume(arriving.next(), BYTES, 2);
        },
        r -> {
          Tensor onGpu = r.tensor(BYTES, 2);
          Tensor empty = r.blank(0);
          Probe<Tensor> arriving = r.start(r.stream("out").receive());
          Probe<Tensor> passing = r.start(r.stream("empty out").receive());
          r.await(r.stream("in").put(onGpu));
          r.await("freeing");
          Probe<Completion> put = r.start(r.stream("in").put(onGpu));
          r.await(r.stream("empty in").put(empty));
          r.own(passing.next());
          put.next();
          arriving.next(2).forEach(each -> consume(each, BYTES, 1));
        });
  }

  private static Accelerator gpu() {
    return ServiceLoader.load(Backend.class).findFirst().orElseThrow().open(0, Map.of());
  }

  private static boolean isFreeing() {
    boolean between = gpu().tryBeginCalls();
    if (between) {
      gpu().endCalls();
    }
    return !between;
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void closeAfterKeepsTheMemoryUntilTheCallersWorkHasRun(boolean event) {
    world.shared(
        r -> r.tensors(2, BYTES).forEach(tensor -> r.await(r.relay().put(tensor))),
        r -> {
          Tensor read = r.blank(BYTES);
          Probe<Tensor> arriving = r.watch(r.relay().receive(), 1);
          Tensor first = arriving.next();
          long address = first.address();
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            cuda.copy(read.address(), address, BYTES);

            first.closeAfter(orderOf(cuda, event));

            assertThat(first.isClosed()).isTrue();
            Probe<Void> released = r.start(first.released());
            arriving.request(1);
            assertThat(r.own(arriving.next()).address()).isNotEqualTo(address);
            released.assertSilent();

            cuda.resume();
            released.complete();
          }
          assertHolds(read, 0);
        });
  }
}
