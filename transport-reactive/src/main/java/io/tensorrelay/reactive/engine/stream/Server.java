package io.tensorrelay.reactive.engine.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.TensorStream;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.engine.wire.Reason;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;

/// Runs the application's handler for the streams that peers open. One serves all of an engine's
/// links.
public final class Server {
  private final Hop hop;
  private final Duration grace;
  private final AtomicReference<@Nullable Service> current = new AtomicReference<>();

  private final class Service implements Disposable {
    final Function<? super TensorStream, ? extends Publisher<?>> handler;
    final int maxStreams;
    final AtomicInteger running = new AtomicInteger();

    Service(Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams) {
      this.handler = handler;
      this.maxStreams = maxStreams;
    }

    @Override
    public void dispose() {
      current.compareAndSet(this, null);
    }

    @Override
    public boolean isDisposed() {
      return !equals(current.get());
    }
  }

  /// A handler whose stream has failed is cancelled after `grace`.
  public Server(Hop hop, Duration grace) {
    this.hop = hop;
    this.grace = grace;
  }

  /// Starts serving. Callable from any thread.
  public Disposable serve(
      Function<? super TensorStream, ? extends Publisher<?>> handler, int maxStreams) {
    if (maxStreams < 1) {
      throw new IllegalArgumentException("maxStreams must be at least 1, not " + maxStreams);
    }
    Service service = new Service(requireNonNull(handler), maxStreams);
    if (!current.compareAndSet(null, service)) {
      throw new IllegalStateException("this relay is already serving: dispose of that first");
    }
    return service;
  }

  /// Takes up or refuses a stream, if a handler is set. `takeUp` joins it and gives its handle.
  void offer(NamedStream stream, Supplier<StreamHandle> takeUp) {
    Service service = current.get();
    if (service == null) {
      return;
    }
    if (service.running.get() >= service.maxStreams) {
      String refusal = "it is serving its limit of " + service.maxStreams + " streams";
      stream.reset(new Reason(Reason.Kind.BUSY, refusal), Cause.closed(refusal));
      return;
    }
    service.running.incrementAndGet();
    StreamHandle handle = takeUp.get();
    // Counted down before the peer can hear of the end, so that its next stream finds room.
    HandlerRun run =
        new HandlerRun(
            service.handler, handle, handle::complete, grace, service.running::decrementAndGet);
    run.start(hop);
    stream.onAbort(run::cancelLater, run::cancel);
  }
}
