package io.tensorrelay.reactive.stream;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Discards;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.wire.Cause;
import io.tensorrelay.reactive.wire.Reason;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Scheduler;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Runs the application's handler for the streams that peers open. One serves all of a relay's
/// links.
public final class Server {
  private static final Logger LOG = Loggers.getLogger(Server.class);

  private final Host host;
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

  public Server(Host host) {
    this.host = host;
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
  void offer(NamedStream stream, Supplier<TensorStream> takeUp) {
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
    TensorStream handle = takeUp.get();
    Flux<?> handling =
        Flux.defer(() -> Flux.<Object>from(service.handler.apply(handle)))
            .transform(Discards::close);
    Scheduler callbacks = host.settings().callbacks();
    // Counted down before the peer can hear of the end, so that its next stream finds room.
    AtomicBoolean counted = new AtomicBoolean(true);
    Runnable countDown = () -> service.running.addAndGet(counted.getAndSet(false) ? -1 : 0);
    Disposable.Composite running = Disposables.composite();
    // Reactor throws such errors as a missing class, where it would signal any other.
    Consumer<Throwable> onFatal =
        fatal -> {
          countDown.run();
          onFailed(handle, fatal);
        };
    try {
      running.add(
          (callbacks == null ? handling : hop(callbacks, running, onFatal).thenMany(handling))
              .doOnNext(Discards::closeElement)
              .doOnTerminate(countDown)
              .doOnCancel(countDown)
              .doOnComplete(handle::close)
              .doOnError(error -> onFailed(handle, error))
              .doAfterTerminate(running::dispose)
              // A disposed subscriber would log an error that the handler's clean-up had held back.
              .onErrorComplete()
              .subscribe());
    } catch (Throwable fatal) {
      onFatal.accept(fatal);
    }
    stream.onAbort(() -> disposeLater(running), running::dispose);
  }

  /// Completes in a task that `running` can interrupt. `subscribeOn` would keep a worker, which
  /// counts as load on its thread for as long as the handler waits.
  private static Mono<Void> hop(
      Scheduler scheduler, Disposable.Composite running, Consumer<Throwable> onFatal) {
    return Mono.create(sink ->
        running.add(
            scheduler.schedule(() -> {
              try {
                sink.success();
              } catch (Throwable fatal) {
                onFatal.accept(fatal);
              }
            })));
  }

  /// A handler that gets the stream's error may still pass on what came before it. But one that is
  /// stalled behind a queue, as in `publishOn`, would never reach the error.
  private void disposeLater(Disposable.Composite running) {
    if (!running.isDisposed()) {
      running.add(Mono.delay(host.settings().timing().close()).subscribe(_ -> running.dispose()));
    }
  }

  private static void onFailed(TensorStream stream, Throwable error) {
    if (error instanceof RelayException) {
      LOG.debug("The handler of {} ended: {}", stream, error.toString());
    } else {
      LOG.warn("The handler of {} failed", stream, error);
    }
    stream.fail(error);
  }
}
