package io.tensorrelay.service;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.internal.Timeouts;
import io.tensorrelay.launch.Checks;
import io.tensorrelay.tensor.DeviceOrder;
import java.time.Duration;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// A handler, and how many calls it is given. It is immutable.
public final class Route {
  /// A function that may block.
  @FunctionalInterface
  public interface Blocking<T> {
    T apply(T input) throws Exception;
  }

  /// A handler that may block.
  @FunctionalInterface
  public interface BlockingStream {
    /// Returning is the status OK. `replies` takes a message over, blocks until the client has
    /// demand, and throws a [StatusException] once the call is cancelled.
    void handle(ServerCall call, Consumer<Message> replies) throws Exception;
  }

  final ServerSettings.Served settings;

  private Route(Handler handler, int maxCalls, int queue, @Nullable DeviceOrder order) {
    this.settings = new ServerSettings.Served(handler, maxCalls, queue, order);
  }

  public static Route of(Handler handler) {
    return new Route(requireNonNull(handler), 4096, 1024, null);
  }

  /// One request and one reply. `function` must not block.
  public static Route unary(Function<? super Message, ? extends Mono<Message>> function) {
    requireNonNull(function);
    return of(call -> call.request().flatMap(function));
  }

  /// One request and one reply, as [#blockingStream] runs them. The call is [ServerCall#current()].
  public static Route blocking(Blocking<Message> function) {
    requireNonNull(function);
    return blockingStream(
        (call, replies) -> replies.accept(function.apply(requireNonNull(call.request().block()))));
  }

  /// Runs `handler` on a virtual thread, which a cancel interrupts. The call counts against
  /// [#maxCalls] until that returns.
  public static Route blockingStream(BlockingStream handler) {
    requireNonNull(handler);
    return of(call -> BlockingRun.of(handler, call));
  }

  /// Gathers unary calls until there are `maxSize` or the oldest has waited `maxDelay`, and gives
  /// their requests to `function`, which returns a reply for each. Batches run one at a time, on a
  /// virtual thread that is interrupted if all their callers hang up.
  ///
  /// If `function` throws for several requests, it is given each again alone, so that only a bad
  /// one fails.
  ///
  /// `function` must therefore be safe to repeat. A cancelled call leaves a waiting batch, and does
  /// not disturb a running one.
  public static Route batched(int maxSize, Duration maxDelay, Blocking<List<Message>> function) {
    Checks.inRange("maxSize", maxSize, 1, Integer.MAX_VALUE);
    if (maxDelay.isNegative()) {
      throw new IllegalArgumentException("maxDelay cannot be negative: " + maxDelay);
    }
    return unary(new Batcher(maxSize, Timeouts.capped(maxDelay), requireNonNull(function))::submit);
  }

  /// How many calls may run at once, 4,096 by default.
  public Route maxCalls(int calls) {
    Checks.inRange("maxCalls", calls, 1, Integer.MAX_VALUE);
    return new Route(settings.handler(), calls, settings.queue(), settings.order());
  }

  /// How many more may wait, 1,024 by default. Any beyond those go to another server, or are
  /// `RESOURCE_EXHAUSTED`.
  public Route queue(int calls) {
    Checks.inRange("queue", calls, 0, Integer.MAX_VALUE);
    return new Route(settings.handler(), settings.maxCalls(), calls, settings.order());
  }

  /// Reads each reply only after this GPU work, as that stands when the reply is emitted.
  public Route after(DeviceOrder order) {
    return new Route(
        settings.handler(), settings.maxCalls(), settings.queue(), requireNonNull(order));
  }
}
