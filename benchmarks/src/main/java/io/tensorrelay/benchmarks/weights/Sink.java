package io.tensorrelay.benchmarks.weights;

import io.tensorrelay.benchmarks.weights.Side.Pass;
import io.tensorrelay.reactive.weights.staging.Load;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The rank in a server's place. It receives, and loads nothing.
public final class Sink {
  private Sink() {}

  public static void main(String[] args) {
    try (Side side = new Side(1, args);
        Arena arena = Arena.ofShared()) {
      long most = side.loads.stream().mapToLong(Load::extent).reduce(1, Math::max);
      MemorySegment got = arena.allocate(most);
      MemorySegment wanted = arena.allocate(most);
      try (Tensor buffer = side.group.allocate(DType.UINT8, Shape.of(most))) {
        for (Pass pass = side.next(); pass != Pass.NOTHING_MORE; pass = side.next()) {
          side.group.barrier().block();
          for (Load load : side.loads) {
            if (pass == Pass.WHOLE_BUCKETS) {
              receive(side, buffer, 0, load.extent()).block();
            } else {
              Flux.fromIterable(load.parts())
                  .flatMap(part -> receive(side, buffer, part.offset(), part.spec().byteSize()))
                  .blockLast();
            }
            if (pass == Pass.CHECKED_TENSORS) {
              buffer.copyTo(got);
              load.parts().forEach(part -> check(side, part, got, wanted));
            }
          }
          side.group.barrier().block();
        }
      }
    }
  }

  private static Mono<Void> receive(Side side, Tensor buffer, long offset, long bytes) {
    return Mono.using(
        () -> buffer.view(DType.UINT8, Shape.of(bytes), offset),
        view -> side.group.broadcast(view, 0));
  }

  private static void check(Side side, Load.Part part, MemorySegment got, MemorySegment scratch) {
    MemorySegment wanted = scratch.asSlice(0, part.spec().byteSize());
    side.model.read(part.spec().name(), 0, wanted);
    long at = got.asSlice(part.offset(), wanted.byteSize()).mismatch(wanted);
    if (at >= 0) {
      throw new IllegalStateException("wrong data at byte " + at + " of " + part.spec());
    }
  }
}
