package io.tensorrelay.reactive.service.client;

import io.tensorrelay.Message;
import io.tensorrelay.internal.CallSettings;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.service.CallObservers;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.Status;
import java.time.Duration;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import org.reactivestreams.Publisher;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The calls of a client whose engine has started. Thread-safe.
public final class Calls {
  /// For goodbyes, once no call is left.
  private static final Duration LAST_WORDS = Duration.ofSeconds(1);

  private final Engine engine;
  private final Loop loop;
  private final ServerPool pool;
  private final CallObservers observers;
  private final OutgoingCall.Owner owner = new Owner();
  private final Timer closeTimer = Timer.of(this::stop);

  // For the loop.
  private final Set<OutgoingCall> open = new LinkedHashSet<>();
  private boolean closing;
  private long closeDeadlineNs;

  public Calls(
      Engine engine, Dialler dialler, Flux<Resolver.Resolved> addresses, CallObservers observers) {
    this.engine = engine;
    this.loop = engine.loop();
    this.pool = new ServerPool(engine, dialler);
    this.observers = observers;
    loop.execute(() -> pool.follow(addresses));
  }

  Engine engine() {
    return engine;
  }

  Flux<Message> call(CallSettings settings, Publisher<Message> requests) {
    return new Flux<>() {
      @Override
      public void subscribe(CoreSubscriber<? super Message> subscriber) {
        OutgoingCall call = new OutgoingCall(loop, pool, owner, settings, requests, subscriber);
        subscriber.onSubscribe(call);
        loop.execute(call);
      }
    };
  }

  Mono<List<Health>> health() {
    return Mono.create(sink ->
        loop.execute(() -> {
          long since = pool.now();
          pool.await(() -> {
            boolean known = pool.refresh(since);
            if (known) {
              sink.success(pool.health());
            }
            return known;
          });
        }));
  }

  Mono<Void> close(Duration deadline) {
    long delayNs = Math.max(0, Timer.nanos(deadline));
    loop.execute(() -> {
      long nowNs = loop.readClock();
      if (!closing || nowNs + delayNs - closeDeadlineNs < 0) {
        closeDeadlineNs = nowNs + delayNs;
        loop.schedule(closeTimer, delayNs);
      }
      closing = true;
      stopIfIdle();
    });
    return engine.closed();
  }

  private void stopIfIdle() {
    if (closing && open.isEmpty()) {
      stop();
    }
  }

  private void stop() {
    loop.cancel(closeTimer);
    List.copyOf(open).forEach(call -> call.fail(Status.CANCELLED, "the client was closed"));
    pool.close();
    var _ = engine.close(LAST_WORDS);
  }

  private final class Owner implements OutgoingCall.Owner {
    @Override
    public boolean add(OutgoingCall call) {
      return !closing && open.add(call);
    }

    @Override
    public void onEnded(OutgoingCall call, CallResult result) {
      observers.report(result);
      if (open.remove(call)) {
        stopIfIdle();
      }
    }
  }
}
