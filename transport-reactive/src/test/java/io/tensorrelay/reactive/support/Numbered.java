package io.tensorrelay.reactive.support;

import io.tensorrelay.Completion;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.util.Arrays;
import java.util.SplittableRandom;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Tensors whose every byte depends on a number, so that a swap or a torn copy shows.
public final class Numbered {
  private Numbered() {}

  public static Tensor tensor(Relay relay, int number) {
    return tensor(relay, number, 64, Device.cpu());
  }

  public static Tensor tensor(Relay relay, int number, int bytes, Device device) {
    return relay
        .allocate(DType.UINT8, Shape.of(bytes), device)
        .named(Integer.toString(number))
        .copyFrom(bytes(number, bytes));
  }

  public static byte[] bytes(int number, int length) {
    byte[] bytes = new byte[length];
    new SplittableRandom(number).nextBytes(bytes);
    return bytes;
  }

  /// Checks a tensor against the number in its name, closes it, and returns the number.
  public static int take(Tensor tensor) {
    try (tensor) {
      int number = Integer.parseInt(tensor.name());
      if (!Arrays.equals(tensor.toByteArray(), bytes(number, (int) tensor.byteSize()))) {
        throw new AssertionError("tensor " + number + " has wrong bytes");
      }
      return number;
    }
  }

  /// Tensors 0 to `count - 1`, each made when it is requested.
  public static Flux<Tensor> range(Relay relay, int count) {
    return Flux.range(0, count).map(number -> tensor(relay, number));
  }

  /// A put of a tensor that is closed however the put ends.
  public static Mono<Completion> put(
      Relay relay, TensorSink sink, int number, TransferOptions options) {
    return Mono.using(() -> tensor(relay, number), tensor -> sink.put(tensor, options));
  }

  public static Mono<Completion> put(Relay relay, int number) {
    return put(relay, relay, number, TransferOptions.DEFAULT);
  }
}
