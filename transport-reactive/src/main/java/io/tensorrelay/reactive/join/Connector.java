package io.tensorrelay.reactive.join;

import io.tensorrelay.Relay;
import io.tensorrelay.RelaySettings;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.loop.Loop;
import io.tensorrelay.reactive.loop.LoopThread;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.memory.Memories;
import io.tensorrelay.reactive.net.Sockets;
import io.tensorrelay.reactive.relay.ReactiveRelay;
import io.tensorrelay.reactive.route.Routes;
import io.tensorrelay.reactive.transfer.Host;
import java.net.UnknownHostException;
import java.time.Duration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;

/// Builds one relay from its settings, step by step on a thread of its own.
final class Connector {
  private static final Logger LOG = LoggerFactory.getLogger(Connector.class);
  private static final Duration FREE_LIMIT = Duration.ofSeconds(3);

  private final RelaySettings settings;
  private final Attempt attempt;
  private final Rendezvous rendezvous;
  private final Workers workers = new Workers(Workers.THREADS);

  private Connector(RelaySettings settings) {
    this.settings = settings;
    this.attempt = new Attempt(settings);
    this.rendezvous = new Rendezvous(settings, attempt);
  }

  static Mono<Relay> connect(RelaySettings settings) {
    return Mono.create(sink -> {
      Connector connector = new Connector(settings);
      Disposable.Composite onCancel =
          Disposables.composite(() ->
              connector.attempt.fail(
                  new RelayClosedException("connecting was cancelled", Arrival.NO)));
      sink.onCancel(onCancel);
      Workers.THREADS.execute(() -> {
        try {
          Relay relay = connector.connect();
          Disposable abandon = () -> relay.closeGracefully(Duration.ZERO).subscribe();
          if (onCancel.add(abandon)) {
            sink.success(relay);
          }
        } catch (Throwable e) {
          sink.error(e);
        }
      });
    });
  }

  private Relay connect() {
    RelaySettings.Placement placement = settings.placement();
    Hardware hardware = Hardware.open(settings);
    SharedMemory shared = SharedMemory.open(placement);
    Memories memories;
    try {
      memories =
          new Memories(
              shared.allocator(placement.transport(), hardware.gpu()),
              hardware.gpu(),
              placement.poolCacheBytes(),
              workers);
    } catch (RuntimeException e) {
      shared.close();
      throw e;
    }
    LoopThread thread = new LoopThread("tensor-relay-" + settings.identity().engineId());
    Host host = Host.of(thread.loop(), workers, memories, settings, hardware.device());
    Mono<Void> teardown =
        thread
            .finish()
            .then(
                Mono.<Void>create(sink ->
                    Workers.THREADS.execute(() -> {
                      Loop.guarded(() -> free(memories, shared));
                      sink.success();
                    })));
    ReactiveRelay relay = new ReactiveRelay(host, true, teardown);
    thread.start();
    try {
      Greeter greeter =
          new Greeter(
              settings,
              host.loop(),
              new Sockets(thread.sockets()),
              attempt,
              rank -> hasLeft(relay, rank));
      // One peer at a time and in order of rank, so that no two ranks can wait for each other.
      for (Greeting greeting : greeter.meetAll(rendezvous)) {
        Negotiation.Result result =
            new Negotiation(host, hardware, shared, greeting, attempt).run();
        Link link = relay.addLink(result.wiring(), result.pipe(), greeting.edges());
        WarmUp.run(relay, link, attempt);
        Routes routes = result.wiring().routes();
        LOG.info(
            "Rank {} reaches {} by {}",
            host.rank(),
            result.wiring().peer().label(),
            routes.transportOf(hardware.device()));
      }
      return relay;
    } catch (UnknownHostException e) {
      relay.closeGracefully(Duration.ZERO).block();
      throw new IllegalArgumentException(
          "cannot resolve the address to listen on: " + e.getMessage(), e);
    } catch (RuntimeException e) {
      relay.closeGracefully(Duration.ZERO).block();
      throw e;
    }
  }

  private static boolean hasLeft(ReactiveRelay relay, int rank) {
    Link link = relay.neighbours().find(rank);
    return link != null && link.isDown();
  }

  private void free(Memories memories, SharedMemory shared) {
    rendezvous.close();
    shared.close();
    workers.execute(memories::close);
    try {
      workers.awaitIdle(FREE_LIMIT);
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }
}
