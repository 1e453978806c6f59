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
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Tensor;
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
