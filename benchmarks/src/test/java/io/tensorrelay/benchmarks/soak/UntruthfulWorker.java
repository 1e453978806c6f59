package io.tensorrelay.benchmarks.soak;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.group.Group;
import io.tensorrelay.symmetric.OneSided;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import reactor.core.publisher.Mono;

/// A worker whose library keeps going, and breaks its promises about streams, keys, cancels,
/// handles, groups and symmetric memory.
final class UntruthfulWorker implements Adapter {
  public static void main(String[] args) throws InterruptedException {
    Worker.run(args, new UntruthfulWorker());
  }

  @Override
  public Relay adapt(Relay relay) {
    // A real leak, which only the log shows.
    var _ = relay.allocate(DType.FLOAT64, Shape.of(3));
    return Proxies.of(
        Relay.class,
        relay,
        (_, _, real) -> {
          Object result = real.call();
          return result instanceof TensorStream stream ? spoil(stream) : result;
        });
  }

  private static TensorStream spoil(TensorStream stream) {
    return Proxies.of(
        TensorStream.class,
        stream,
        (method, arguments, real) -> {
          if (method.equals("cancel")) {
            // A truncated stream ends normally.
            Volley.end(stream);
            return null;
          }
          if (method.equals("put")
              && arguments.length == 2
              && arguments[1] instanceof TransferOptions options) {
            arguments[1] = options.withKey("");
          } else if (method.equals("put") && arguments[0] instanceof Tensor source) {
            // Reads the source without a lease, ahead of the copy that fills it.
            MemorySegment early =
                Arena.ofAuto().allocate(source.byteSize()).copyFrom(source.segment());
            try (Tensor copy = Tensor.wrap(early, source.dtype(), source.shape())) {
              return Mono.fromFuture(stream.put(copy.named(source.name())).toFuture());
            }
          }
          return real.call();
        });
  }

  @Override
  public Group adapt(Group group) {
    return Proxies.of(
        Group.class,
        group,
        (method, arguments, real) -> {
          switch (method) {
            case "allReduce", "broadcast" -> {
              // Every rank's is skipped, and reported as done.
              return Mono.empty();
            }
            case "allGather" -> spoil((Tensor) arguments[0]);
            case "send" -> {
              // Not the message that says that no more will come.
              if (arguments[0] instanceof Tensor source && source.toIntArray()[0] >= 0) {
                spoil(source);
              }
            }
            default -> {}
          }
          return real.call();
        });
  }

  @Override
  public SymmetricMemory adapt(SymmetricMemory memory) {
    return Proxies.of(
        SymmetricMemory.class,
        memory,
        (method, arguments, real) -> {
          switch (method) {
            case "put" -> spoil((Tensor) arguments[0]);
            case "get" -> arguments[0] = memory.rank();
            case "within" -> {
              return Proxies.of(OneSided.class, memory, (_, _, _) -> Mono.empty());
            }
            default -> {}
          }
          return real.call();
        });
  }

  private static void spoil(Tensor tensor) {
    int[] values = tensor.toIntArray();
    values[values.length - 1] ^= 1;
    tensor.copyFrom(values);
  }
}
