package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Completion;
import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import reactor.core.publisher.Mono;

/// A worker whose relay on the surviving rank has one fault of each kind.
final class FaultyWorker {
  private static final List<Object> KEPT = new ArrayList<>();

  private FaultyWorker() {}

  public static void main(String[] args) throws InterruptedException {
    Plan plan = Plan.fromArguments(List.of(args).subList(2, args.length));
    Worker.run(
        args,
        new Adapter() {
          @Override
          public Relay adapt(Relay relay) {
            return relay.rank() == Plan.SURVIVOR ? spoil(relay, plan) : relay;
          }
        });
  }

  private static Relay spoil(Relay relay, Plan plan) {
    AtomicInteger gets = new AtomicInteger();
    return Proxies.of(
        Relay.class,
        relay,
        (method, arguments, real) -> {
          if (method.equals("get")
              && arguments[0] instanceof Offer offer
              && arguments[1] instanceof Tensor destination) {
            Operation operation = Operation.ofLabel(offer.spec().name());
            // Only after the early measurement, so that a leak shows as growth.
            if (operation.fate() == Operation.Fate.KEEP
                && operation.bytes() > 0
                && operation.id() >= plan.operations() / 2) {
              return spoil(
                  relay, relay.get(offer, destination), destination, gets.incrementAndGet());
            }
          }
          return real.call();
        });
  }

  private static Mono<Completion> spoil(
      Relay relay, Mono<Completion> get, Tensor destination, int count) {
    MemorySegment last = destination.segment().asSlice(destination.byteSize() - 1);
    return switch (count) {
      case 2 -> get.doFirst(() -> KEPT.add(relay.allocate(DType.UINT8, Shape.of(1))));
      case 3 -> get.doFirst(() -> KEPT.add(new byte[8 << 20]));
      case 4 -> get.then(Mono.never());
      // Many, since a copy that queues behind a get may read before this writes.
      default -> get.doOnNext(_ -> last.fill((byte) (last.get(ValueLayout.JAVA_BYTE, 0) ^ 1)));
    };
  }
}
