package io.tensorrelay.reactive.collective;

import io.tensorrelay.IdleStrategy;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.spi.Communicator;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.IntFunction;
import org.jspecify.annotations.Nullable;
import reactor.core.Exceptions;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.util.Logger;
import reactor.util.Loggers;

/// A group's communicators: it posts on them, polls them and ends them. For the loop.
public final class Channels {
  private static final Logger LOG = Loggers.getLogger(Channels.class);
  private static final long HEALTH_NS = 100_000_000;

  private final Channel whole;
  private final @Nullable IntFunction<Channel> newPair;
  private final Map<Integer, Channel> pairs = new HashMap<>();
  private final List<Channel> all = new ArrayList<>();
  private final @Nullable Issuer issuer;
  private int flights;
  private long checkedNs;

  private Channels(Channel whole, @Nullable IntFunction<Channel> newPair, @Nullable Issuer issuer) {
    this.whole = whole;
    this.newPair = newPair;
    this.issuer = issuer;
    all.add(whole);
  }

  /// For a communicator whose posts never block.
  public static Channels direct(Channel whole) {
    return new Channels(whole, null, null);
  }

  /// With a thread of their own for posting.
  ///
  /// @param newPair makes the channel for lone sends and receives with a rank, if those have their
  ///   own
  public static Channels threaded(
      String name, IdleStrategy idle, Channel whole, @Nullable IntFunction<Channel> newPair) {
    Issuer issuer = new Issuer("tensor-relay-group-" + name, idle);
    issuer.start();
    return new Channels(whole, newPair, issuer);
  }

  /// The whole group's communicator. Any thread may ask.
  public Communicator communicator() {
    return whole.communicator();
  }

  /// Gives `task` that communicator on the posting thread, connected and idle.
  <T> CompletableFuture<T> whenIdle(Function<Communicator, T> task) {
    return CompletableFuture.supplyAsync(
        () -> task.apply(whole.idle()), issuer != null ? issuer : Runnable::run);
  }

  void post(Flight flight, long nowNs) {
    Channel channel = channelFor(flight.works.getFirst().plan.lonePeer);
    channel.flights.add(flight);
    if (flights++ == 0) {
      checkedNs = nowNs;
    }
    if (issuer == null) {
      channel.post(flight, false);
    } else {
      issuer.execute(() -> channel.post(flight, true));
    }
  }

  private Channel channelFor(int lonePeer) {
    if (newPair == null || lonePeer < 0) {
      return whole;
    }
    Channel pair = pairs.get(lonePeer);
    if (pair == null) {
      pair = newPair.apply(lonePeer);
      pairs.put(lonePeer, pair);
      all.add(pair);
    }
    return pair;
  }

  boolean isBusy() {
    return flights > 0;
  }

  /// Hands on the operations that have finished, and throws if a communicator has failed.
  int poll(long nowNs, Consumer<Work> onFinished) {
    if (flights == 0) {
      return 0;
    }
    int work = 0;
    for (int i = 0; i < all.size(); i++) {
      work += poll(all.get(i), onFinished);
    }
    if (nowNs - checkedNs > HEALTH_NS) {
      checkedNs = nowNs;
      all.forEach(Channel::checkHealth);
    }
    return work;
  }

  private int poll(Channel channel, Consumer<Work> onFinished) {
    int work = 0;
    for (Flight flight; (flight = channel.flights.peek()) != null; work++) {
      long ticket = flight.ticket;
      if (ticket == 0 || channel.communicator().finished() < ticket) {
        break;
      }
      channel.flights.remove();
      flights--;
      flight.works.forEach(onFinished);
    }
    // Only the newest are unseen.
    if (!channel.flights.isEmpty() && !channel.flights.getLast().seen) {
      notePosted(channel);
    }
    return work;
  }

  private static void notePosted(Channel channel) {
    for (Flight flight : channel.flights) {
      Throwable error = flight.error;
      if (error != null) {
        throw Exceptions.propagate(error);
      }
      if (flight.ticket == 0) {
        return;
      }
      if (!flight.seen) {
        flight.seen = true;
        flight.works.stream().filter(work -> work.terms.earlyReply()).forEach(Work::succeed);
      }
    }
  }

  /// Posts nothing more, and takes no ticket for a success from now on.
  void stop() {
    all.forEach(Channel::stop);
    flights = 0;
    if (issuer != null) {
      issuer.stop();
    }
  }

  /// Ends channels that no group was started on. Any thread may call it.
  public void discard() {
    stop();
    var _ = end(Communicator::abort);
  }

  /// Ends every communicator, each on a thread of its own, and completes when all have ended. The
  /// memory of one that never does stays leased.
  Mono<Void> end(Consumer<Communicator> how) {
    List<Mono<Void>> endings = new ArrayList<>();
    for (Channel channel : all) {
      List<Work> works = channel.flights.stream().flatMap(flight -> flight.works.stream()).toList();
      channel.flights.clear();
      Sinks.Empty<Void> ended = Sinks.empty();
      endings.add(ended.asMono());
      Workers.THREADS.execute(() -> {
        try {
          channel.end(how);
          works.forEach(Work::release);
        } catch (RuntimeException | Error e) {
          LOG.warn("A group's communicator did not end cleanly", e);
        } finally {
          ended.tryEmitEmpty();
        }
      });
    }
    return Mono.when(endings);
  }
}
