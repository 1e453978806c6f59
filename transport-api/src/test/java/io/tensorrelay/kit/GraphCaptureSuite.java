package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.assertHolds;
import static io.tensorrelay.kit.Patterns.consume;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.kit.gpu.Capturer;
import io.tensorrelay.kit.gpu.NeedsGpu;
import io.tensorrelay.kit.gpu.UserCuda;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.DeviceOrder;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Transfers beside an application that captures CUDA graphs, or uses the per-thread default
/// stream.
@NeedsGpu
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
public abstract class GraphCaptureSuite {
  private static final int BYTES = 100_000;
  private static final int PUTS = 200;
  private static final long PER_THREAD = 2;

  private final World world;

  /// NCCL ends a communicator on a thread of its own, in calls that break a capture.
  private static void closeUnlessOnNccl(Rank r) {
    r.meet();
    if (!r.subject().transport().equals("nccl")) {
      r.relay().close();
    }
  }

  protected GraphCaptureSuite(Subject subject) {
    this.world = new World(subject);
  }

  @AfterAll
  final void stopProcesses() {
    world.close();
  }

  /// Now and then a larger one than any before, so that the pools grow and are trimmed.
  private static long sizeOf(int put) {
    return put % 25 == 0 ? (put / 25 + 1) * (9L << 20) : BYTES;
  }

  @Test
  void putsAndCapturesBothSucceed() {
    world.unconnected(
        r -> {
          try (UserCuda cuda = new UserCuda();
              Capturer _ = new Capturer()) {
            r.connect(r.builder().poolCacheBytes(16 << 20));
            TransferOptions ordered = TransferOptions.after(DeviceOrder.stream(cuda.stream()));
            TransferOptions legacy = TransferOptions.after(DeviceOrder.stream(0));
            for (int put = 0; put < PUTS; put++) {
              try (Tensor source = r.tensor(sizeOf(put), put)) {
                r.await(r.stream("beside").put(source, put % 3 == 0 ? legacy : ordered));
              }
            }
            assertThat(cuda.captureMode()).as("the caller's capture mode").isZero();
            closeUnlessOnNccl(r);
          }
          r.meet();
        },
        r -> {
          try (Capturer _ = new Capturer()) {
            r.connect(r.builder().poolCacheBytes(16 << 20));
            Probe<Offer> offers = r.start(r.stream("beside").offers());
            for (int put = 0; put < PUTS; put++) {
              Device device = put % 2 == 0 ? Device.cuda(0) : Device.cpu();
              Tensor slot = r.relay().allocate(DType.UINT8, Shape.of(sizeOf(put)), device);
              r.await(r.relay().get(offers.next(), slot));
              consume(slot, sizeOf(put), put);
            }
            closeUnlessOnNccl(r);
          }
          r.meet();
        });
  }

  @Test
  void closeAfterKeepsItsMemoryDuringCaptures() {
    world.shared(
        r -> {
          Tensor read = r.blank(BYTES);
          Tensor first = r.tensor(BYTES, 5);
          long address = first.address();
          try (UserCuda cuda = new UserCuda();
              Capturer _ = new Capturer()) {
            Probe<Void> released;
            cuda.hold();
            try {
              cuda.copy(read.address(), address, BYTES);
              first.closeAfter(DeviceOrder.stream(cuda.stream()));
              released = r.start(first.released());
              for (int round = 0; round < 100; round++) {
                try (Tensor next = r.tensor(BYTES, 6)) {
                  assertThat(next.address()).isNotEqualTo(address);
                }
              }
              released.assertSilent();
            } finally {
              cuda.resume();
            }
            released.complete();
          }
          assertHolds(read, 5);
        },
        _ -> {});
  }

  @Test
  void aPutThatIsOrderedOnACapturingStreamIsRefusedAndTheCaptureGoesOn() {
    world.shared(
        r -> {
          Tensor source = r.tensor(BYTES, 1);
          try (UserCuda cuda = new UserCuda()) {
            TransferOptions ordered = TransferOptions.after(DeviceOrder.stream(cuda.stream()));
            cuda.capture(
                r.blank(BYTES).address(),
                source.address(),
                () -> {
                  assertThat(
                          r.failure(
                              r.stream("own").put(source, ordered), IllegalStateException.class))
                      .hasMessageContaining("CUDA graph capture");
                  r.await(r.stream("own").put(r.tensor(BYTES, 2)));
                });
          }
        },
        r -> consume(r.start(r.stream("own").receive()).next(), BYTES, 2));
  }

  @Test
  void thePerThreadStreamIsTheCallersOrIsRefused() {
    world.shared(
        r -> {
          Tensor source = r.tensor(BYTES, 9);
          Tensor result = r.tensor(BYTES, 1);
          TensorStream stream = r.stream("per-thread");
          r.await(stream.put(result));
          try (UserCuda cuda = new UserCuda()) {
            cuda.hold();
            cuda.copy(source.address(), result.address(), BYTES);
            cuda.precede(PER_THREAD);
            TransferOptions own = TransferOptions.after(DeviceOrder.stream(PER_THREAD));
            Mono<?> fromVirtual =
                Mono.defer(() ->
                        stream.put(source, TransferOptions.after(DeviceOrder.stream(PER_THREAD))))
                    .subscribeOn(Schedulers.fromExecutor(Thread::startVirtualThread));
            Flux<Tensor> later = Flux.just(source.retain()).subscribeOn(Schedulers.parallel());
            for (Publisher<?> elsewhere :
                List.of(
                    stream.put(source, own).subscribeOn(Schedulers.parallel()),
                    fromVirtual,
                    r.stream("per-thread send").send(later, own))) {
              assertThat(r.failure(elsewhere, IllegalArgumentException.class))
                  .hasMessageContaining("per-thread default stream");
            }
            Probe<Completion> put = r.start(stream.put(source, own));
            r.await(r.stream("per-thread beside").put(result));
            put.assertSilent();
            cuda.resume();
            put.next();
          }
        },
        r -> {
          Probe<Tensor> ordered = r.start(r.stream("per-thread").receive());
          consume(r.start(r.stream("per-thread beside").receive()).next(), BYTES, 1);
          ordered.next(2).forEach(tensor -> consume(tensor, BYTES, 1));
        });
  }
}
