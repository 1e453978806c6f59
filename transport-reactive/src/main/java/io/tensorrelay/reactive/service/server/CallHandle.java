package io.tensorrelay.reactive.service.server;

import io.tensorrelay.Message;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.internal.CallMessages;
import io.tensorrelay.internal.CallSettings;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.stream.CallStream;
import io.tensorrelay.reactive.service.CallAttributes;
import io.tensorrelay.reactive.service.LongAttributes;
import io.tensorrelay.service.ServerCall;
import io.tensorrelay.service.Status;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import io.tensorrelay.tensor.TensorSpec;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// What a handler has of its call. Thread-safe.
final class CallHandle implements ServerCall {
  private static final int TRAILERS_KIB = 32;

  private final CallStream stream;
  private final CallAttributes.Opening opening;
  private final Caller caller;
  private final Loop loop;
  private final long startNs;
  private Map<String, String> trailers = Map.of();
  private volatile @Nullable Boolean cancelled;
  private Consumer<Throwable> onFatal = _ -> {};

  CallHandle(CallStream stream, CallAttributes.Opening opening, Caller caller, Loop loop) {
    this.stream = stream;
    this.opening = opening;
    this.caller = caller;
    this.loop = loop;
    this.startNs = loop.readClock();
  }

  @Override
  public String route() {
    return opening.route();
  }

  @Override
  public Map<String, String> headers() {
    return opening.headers();
  }

  @Override
  public String client() {
    return caller.id();
  }

  @Override
  public Flux<Message> requests() {
    return asRequests(stream.plainMessages());
  }

  @Override
  public Mono<Message> request() {
    // The end of the requests takes one more round trip.
    return CallMessages.only(
        opening.single() ? requests().take(1) : requests(),
        count ->
            Status.INVALID_ARGUMENT.error(
                "route '" + route() + "' takes one request, and got " + count));
  }

  @Override
  public <R> Flux<R> usingRequests(
      Function<? super Message, ? extends Publisher<? extends R>> use) {
    return CallMessages.using(asRequests(stream.leasedMessages(caller.memories())), use);
  }

  private Flux<Message> asRequests(Flux<Message> messages) {
    return FatalGuard.around(messages, fatal -> onFatal.accept(fatal))
        .map(LongAttributes::unpack)
        .onErrorMap(
            RelayException.class, e -> Status.CANCELLED.error(String.valueOf(e.getMessage())));
  }

  @Override
  public Optional<Duration> timeLeft() {
    return Optional.ofNullable(opening.timeout())
        .map(timeout -> timeout.minus(elapsed()))
        .map(left -> left.isNegative() ? Duration.ZERO : left);
  }

  /// Sets who hears, on the loop, of what its handler has thrown past its own publisher.
  void onFatal(Consumer<Throwable> listener) {
    onFatal = listener;
  }

  Duration elapsed() {
    return Duration.ofNanos(loop.readClock() - startNs);
  }

  @Override
  public boolean isCancelled() {
    // In this order, since a stream also finishes after its handler has.
    boolean finished = stream.isFinished();
    return Objects.requireNonNullElse(cancelled, finished);
  }

  /// Says whether it has ended before its handler did.
  void onEnded(boolean early) {
    cancelled = early;
  }

  @Override
  public synchronized void trailer(String name, String value) {
    Map<String, String> more = new HashMap<>(trailers);
    more.put(CallSettings.checkName(name), value);
    CallAttributes.checkSize("trailers", more, TRAILERS_KIB);
    trailers = Map.copyOf(more);
  }

  synchronized Map<String, String> trailers() {
    return trailers;
  }

  @Override
  public Device device() {
    return caller.device();
  }

  @Override
  public Tensor allocate(DType dtype, Shape shape, Device device) {
    return caller.allocations().allocate(TensorSpec.of(dtype, shape), device);
  }

  @Override
  public Mono<Tensor> allocateAsync(DType dtype, Shape shape, Device device) {
    return caller.allocations().allocateAsync(dtype, shape, device);
  }

  @Override
  public Tensor wrap(long deviceAddress, DType dtype, Shape shape, Runnable onRelease) {
    return caller.allocations().wrap(deviceAddress, TensorSpec.of(dtype, shape), onRelease);
  }

  @Override
  public String toString() {
    return "a call of route '" + route() + "' from client '" + client() + "'";
  }
}
