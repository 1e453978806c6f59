package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.fill;

import io.tensorrelay.Completion;
import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import java.util.List;
import java.util.stream.IntStream;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.Disposable;
import reactor.core.scheduler.Schedulers;

/// Puts behind the application's GPU work, which the sender writes into the receiver's memory where
/// the transport allows it.
abstract class WriteSuite extends Suite {
  private static final int BYTES = 8000;
  private static final int[] SIZES = {1, BYTES, 4096, BYTES + 1, 1 << 20, (3 << 20) + 7};

  WriteSuite(World world) {
    super(world);
  }

  private static TransferOptions behind(UserCuda cuda) {
    return TransferOptions.after(DeviceOrder.stream(cuda.stream()));
  }

  private static Probe<Tensor> receive(Rank r, String landing) {
    return r.start(r.stream("written").landOn(Device.parse(landing)).receive());
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda"})
  void tensorsOfManySizesArriveInOrderAndKeepTheirBytes(String landing) {
    int rounds = 6;
    world.shared(
        r -> {
          TensorStream stream = r.stream("written");
          try (UserCuda cuda = new UserCuda()) {
            for (int round = 0; round < rounds; round++) {
              int first = round * SIZES.length;
              IntStream.range(0, SIZES.length)
                  .mapToObj(i -> r.start(stream.put(r.tensor(SIZES[i], first + i), behind(cuda))))
                  .toList()
                  .forEach(Probe::next);
            }
          }
        },
        r -> {
          List<Tensor> tensors = receive(r, landing).next(rounds * SIZES.length);
          for (int i = 0; i < tensors.size(); i++) {
            consume(tensors.get(i), SIZES[i % SIZES.length], i);
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda"})
  void aSourceThatIsOverwrittenAfterACancelIsNotDelivered(String landing) {
    world.shared(
        r -> {
          TensorStream stream = r.stream("written");
          Tensor source = r.blank(BYTES);
          try (UserCuda cuda = new UserCuda()) {
            for (int i = 0; i < 200; i++) {
              Disposable put = stream.put(fill(source, 1), behind(cuda)).subscribe();
              for (long end = System.nanoTime() + i * 500L; System.nanoTime() < end; ) {
                Thread.onSpinWait();
              }
              put.dispose();
              fill(source, 2);
            }
            r.await(stream.put(fill(source, 1), behind(cuda)).then(stream.end()));
          }
        },
        r ->
            r.await(
                r.stream("written")
                    .landOn(Device.parse(landing))
                    .receive()
                    .transform(Discards.publishOn(Schedulers.boundedElastic(), 32))
                    .doOnNext(tensor -> consume(tensor, BYTES, 1))
                    .last()));
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda"})
  void aSenderThatWasStoppedAndGivenUpWritesIntoNothingThatIsUsed(String landing) {
    world.fatal(
        (builder, _) -> builder.peerTimeout(Duration.ofSeconds(2)),
        r -> {
          Probe<Tensor> arriving =
              r.watch(r.stream("written").landOn(Device.parse(landing)).receive(), 200);
          List<Tensor> held = arriving.next(200);
          r.process().pause(1);
          arriving.request(100);
          arriving.errorAfterElements(PeerLostException.class, tensor -> consume(tensor, BYTES, 1));
          List<Tensor> later =
              IntStream.range(0, 200)
                  .mapToObj(
                      _ -> r.relay().allocate(DType.UINT8, Shape.of(BYTES), Device.parse(landing)))
                  .map(tensor -> fill(tensor, 2))
                  .toList();
          r.process().resume(1);
          r.await("ended");
          held.forEach(tensor -> consume(tensor, BYTES, 1));
          later.forEach(tensor -> consume(tensor, BYTES, 2));
        },
        r -> {
          try (UserCuda cuda = new UserCuda()) {
            TransferOptions options = TransferOptions.after(DeviceOrder.event(cuda.recordEvent()));
            r.start(r.stream("written").send(r.endless(BYTES, 1), options))
                .errorAfterElements(PeerLostException.class, _ -> {});
            r.tell("ended");
          }
        });
  }

  @ParameterizedTest
  @ValueSource(strings = {"cpu", "cuda"})
  void aReceiverThatIsKilledLeavesTheSendersGpuWorking(String landing) {
    world.fatal(
        Setup.DEFAULTS,
        r -> {
          Tensor copy = r.blank(BYTES);
          try (UserCuda cuda = new UserCuda()) {
            TransferOptions options = TransferOptions.after(DeviceOrder.event(cuda.recordEvent()));
            Probe<Completion> sending =
                r.start(r.stream("written").send(r.endless(BYTES, 1), options));
            sending.next(200);
            r.process().kill(1);
            sending.errorAfterElements(PeerLostException.class, _ -> {});
            cuda.copy(copy.address(), r.tensor(BYTES, 2).address(), BYTES);
          }
          assertHolds(copy, 2);
        },
        r -> r.stream("written").landOn(Device.parse(landing)).receive().subscribe(Tensor::close));
  }
}
