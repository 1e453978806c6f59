package io.tensorrelay.reactive.service.client;

import io.tensorrelay.Message;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.internal.CallSettings;
import io.tensorrelay.internal.OneRequest;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.loop.Operation;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.stream.CallStream;
import io.tensorrelay.reactive.engine.stream.Leftovers;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.reactive.engine.wire.Reason;
import io.tensorrelay.reactive.service.CallAttributes;
import io.tensorrelay.reactive.service.LongAttributes;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.service.Health;
import io.tensorrelay.service.Status;
import io.tensorrelay.service.StatusException;
import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import org.reactivestreams.Subscription;
import reactor.core.CoreSubscriber;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Operators;

/// One subscription to a call: it finds a server, moves on after a refusal, and passes replies and
/// the status on. For the loop, but for [#request] and [#cancel].
final class OutgoingCall extends Timer implements Operation, Subscription, ServerPool.Waiter {
  private static final int LISTED_SERVERS = 4;

  /// Its client.
  interface Owner {
    /// Returns false if it takes no more calls.
    boolean add(OutgoingCall call);

    void onEnded(OutgoingCall call, CallResult result);
  }

  private final Loop loop;
  private final ServerPool pool;
  private final Owner owner;
  private final CallSettings settings;
  private final Publisher<Message> requests;
  private final CoreSubscriber<? super Message> subscriber;
  private final Set<Object> refusals = new HashSet<>(0);

  /// A cancelling thread stops it itself, so that it can overwrite a request on its next line.
  private final Disposable.Swap sending = Disposables.swap();

  private volatile boolean cancelled;
  private @Nullable Exchange exchange;
  private @Nullable String busy;
  private long startNs;
  private long waitingSince;
  private long demand;
  private boolean subscribed;
  private boolean ended;

  OutgoingCall(
      Loop loop,
      ServerPool pool,
      Owner owner,
      CallSettings settings,
      Publisher<Message> requests,
      CoreSubscriber<? super Message> subscriber) {
    this.loop = loop;
    this.pool = pool;
    this.owner = owner;
    this.settings = settings;
    this.requests = requests;
    this.subscriber = subscriber;
    this.startNs = loop.readClock();
  }

  @Override
  public void run() {
    if (ended) {
      return;
    }
    Duration left = timeLeft();
    if (!owner.add(this)) {
      fail(Status.UNAVAILABLE, "the client is closed");
    } else if (left != null && !left.isPositive()) {
      onDeadline();
    } else {
      if (left != null) {
        loop.schedule(this, Timer.nanos(left));
      }
      findServer();
    }
  }

  private void findServer() {
    waitingSince = pool.now();
    pool.await(this);
  }

  @Override
  public boolean tryProceed() {
    ServerLink server = pool.choose(settings.affinity(), refusals);
    if (server != null) {
      exchange = new Exchange(server);
      exchange.start();
    } else if (busy != null) {
      fail(Status.RESOURCE_EXHAUSTED, busy);
    } else if (!settings.waitForReady() && pool.refresh(waitingSince)) {
      fail(Status.UNAVAILABLE, describeServers());
    } else {
      return false;
    }
    return true;
  }

  private String describeServers() {
    List<Health> servers = pool.health();
    return servers.isEmpty()
        ? "the client has no address of a server"
        : servers.stream()
            .limit(LISTED_SERVERS)
            .map(server ->
                server.address()
                    + ": "
                    + (server.isReady() ? "it has refused the call" : server.problem()))
            .collect(
                Collectors.joining(
                    "; ", "no server is ready: ", servers.size() > LISTED_SERVERS ? "; ..." : ""));
  }

  @Override
  public void request(long count) {
    if (Operators.validate(count)) {
      loop.execute(() -> {
        demand = Operators.addCap(demand, count);
        if (exchange != null && exchange.replies != null) {
          exchange.replies.request(count);
        }
      });
    }
  }

  @Override
  public void cancel() {
    cancelled = true;
    sending.dispose();
    loop.execute(() -> fail(Status.CANCELLED, "its subscriber has cancelled"));
  }

  @Override
  protected void onDeadline() {
    String waitingFor =
        exchange == null
            ? describeServers()
            : exchange.server.label()
                + (exchange.joined ? " has not finished it" : " has not started it");
    fail(
        Status.DEADLINE_EXCEEDED,
        "the call of route '" + settings.route() + "' has passed its deadline: " + waitingFor);
  }

  @Override
  public void abort(RelayException error) {
    fail(Status.INTERNAL, String.valueOf(error.getMessage()));
  }

  void fail(Status status, String description) {
    end(new CallAttributes.Ending(status, description, Map.of()), null);
  }

  /// `own` is an error of this side's, which the subscriber gets in place of the status.
  private void end(CallAttributes.Ending ending, @Nullable Throwable own) {
    if (ended) {
      return;
    }
    ended = true;
    loop.cancel(this);
    pool.forget(this);
    sending.dispose();
    if (!subscribed) {
      Leftovers.discard(requests);
    }
    String server = exchange == null ? "" : exchange.server.id();
    if (exchange != null) {
      exchange.stream.cancel(Reason.cancelled("the client has hung up"));
    }
    CallResult result =
        new CallResult(
            settings.route(),
            ending.status(),
            ending.description(),
            server,
            ending.trailers(),
            Duration.ofNanos(loop.readClock() - startNs));
    Loop.guarded(() -> settings.onEnd().accept(result));
    owner.onEnded(this, result);
    if (cancelled) {
      return;
    }
    if (ending.status() == Status.OK) {
      Loop.guarded(subscriber::onComplete);
    } else {
      Throwable error =
          own != null
              ? own
              : new StatusException(
                  ending.status(), ending.description(), server, ending.trailers());
      Loop.guarded(() -> subscriber.onError(error));
    }
  }

  private void failWith(Throwable own) {
    end(
        new CallAttributes.Ending(
            own instanceof StatusException status ? status.status() : Status.CANCELLED,
            Limits.printable(own.toString()),
            Map.of()),
        own);
  }

  private @Nullable Duration timeLeft() {
    Duration timeout = settings.timeout();
    return timeout == null ? null : timeout.minusNanos(loop.readClock() - startNs);
  }

  /// The call on one server.
  private final class Exchange implements CoreSubscriber<Message> {
    final ServerLink server;
    final Object period;
    final CallStream stream;
    @Nullable Subscription replies;
    boolean joined;

    Exchange(ServerLink server) {
      this.server = server;
      this.period = server.period();
      this.stream =
          server.open(
              new CallAttributes.Opening(
                  settings.route(),
                  timeLeft(),
                  requests instanceof OneRequest,
                  settings.headers()));
    }

    void start() {
      (settings.leased() ? stream.leasedMessages(pool.memories()) : stream.plainMessages())
          .map(LongAttributes::unpack)
          .subscribe(this);
      // Any other source may be good for one subscriber only, so it waits until the call cannot
      // move.
      boolean repeatable = requests instanceof OneRequest;
      if (repeatable) {
        send();
      }
      var _ =
          stream
              .attributes()
              .subscribe(
                  _ -> {
                    joined = true;
                    if (!repeatable) {
                      loop.execute(Operation.of(this::send, OutgoingCall.this::abort));
                    }
                  },
                  _ -> {});
    }

    private void send() {
      if (ended) {
        return;
      }
      subscribed = true;
      Flux<Message> source =
          Flux.defer(() -> Leftovers.discarding(requests))
              .map(LongAttributes::pack)
              .onErrorResume(error -> {
                loop.execute(() -> failWith(error));
                return Mono.never();
              });
      sending.update(
          stream
              .send(source, settings.order())
              .subscribe(
                  null,
                  this::onSendFailed,
                  () -> stream.end(Map.of()),
                  subscriber.currentContext()));
    }

    /// A server that takes no more requests says why with its status.
    private void onSendFailed(Throwable error) {
      if (stream.isUnheard()
          || error instanceof RelayClosedException
          || (error instanceof PeerCancelledException stopped && !stopped.isFailure())) {
        return;
      }
      if (error instanceof RelayException) {
        fail(
            error instanceof RejectedException ? Status.RESOURCE_EXHAUSTED : Status.INTERNAL,
            String.valueOf(error.getMessage()));
      } else {
        failWith(error);
      }
    }

    @Override
    public void onSubscribe(Subscription subscription) {
      replies = subscription;
      if (demand > 0) {
        subscription.request(demand);
      }
    }

    @Override
    public void onNext(Message reply) {
      if (cancelled || ended) {
        reply.close();
      } else {
        subscriber.onNext(reply);
      }
    }

    @Override
    public void onComplete() {
      var _ =
          stream
              .closingAttributes()
              .subscribe(attributes -> onEnding(CallAttributes.Ending.read(attributes)));
    }

    private void onEnding(CallAttributes.Ending ending) {
      if (ending.status() == Status.OK && stream.hasGap()) {
        fail(Status.INTERNAL, "a reply was lost");
      } else {
        end(ending, null);
      }
    }

    @Override
    public void onError(Throwable error) {
      if (ended) {
        return;
      }
      if (stream.wasRefused()) {
        refusals.add(period);
        if (error instanceof RejectedException) {
          busy = "route '" + settings.route() + "' is full: " + error.getMessage();
        }
        stream.cancel(Reason.cancelled("it was refused"));
        exchange = null;
        findServer();
      } else if (error instanceof PeerLostException || error instanceof RelayClosedException) {
        fail(Status.UNAVAILABLE, String.valueOf(error.getMessage()));
      } else if (error instanceof RelayException) {
        fail(Status.INTERNAL, String.valueOf(error.getMessage()));
      } else {
        failWith(error);
      }
    }
  }
}
