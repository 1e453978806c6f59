package io.tensorrelay.reactive.groups.collective;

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
public final class Communicators {
  private static final Logger LOG = Loggers.getLogger(Communicators.class);
  private static final long HEALTH_NS = 100_000_000;

  private final LaunchQueue whole;
  private final @Nullable IntFunction<LaunchQueue> newPair;
  private final Map<Integer, LaunchQueue> pairs = new HashMap<>();
  private final List<LaunchQueue> all = new ArrayList<>();
  private final @Nullable PostingThread postingThread;
  private int launches;
  private long checkedNs;

  private Communicators(
      LaunchQueue whole,
      @Nullable IntFunction<LaunchQueue> newPair,
      @Nullable PostingThread postingThread) {
    this.whole = whole;
    this.newPair = newPair;
    this.postingThread = postingThread;
    all.add(whole);
  }

  /// For a communicator whose posts never block.
  public static Communicators direct(LaunchQueue whole) {
    return new Communicators(whole, null, null);
  }

  /// With a thread of their own for posting.
  ///
  /// @param newPair makes the launch queue for lone sends and receives with a rank, if those have
  ///   their own
  public static Communicators threaded(
      String name,
      IdleStrategy idle,
      LaunchQueue whole,
      @Nullable IntFunction<LaunchQueue> newPair) {
    PostingThread postingThread = new PostingThread("tensor-relay-group-" + name, idle);
    postingThread.start();
    return new Communicators(whole, newPair, postingThread);
  }

  /// The whole group's communicator. Any thread may ask.
  public Communicator communicator() {
    return whole.communicator();
  }

  /// Gives `task` that communicator on the posting thread, connected and idle.
  <T> CompletableFuture<T> whenIdle(Function<Communicator, T> task) {
    return CompletableFuture.supplyAsync(
        () -> task.apply(whole.idle()), postingThread != null ? postingThread : Runnable::run);
  }

  void post(PendingLaunch launch, long nowNs) {
    LaunchQueue launchQueue = launchQueueFor(launch.works.getFirst().plan.lonePeer);
    launchQueue.launches.add(launch);
    if (launches++ == 0) {
      checkedNs = nowNs;
    }
    if (postingThread == null) {
      launchQueue.post(launch, false);
    } else {
      postingThread.execute(() -> launchQueue.post(launch, true));
    }
  }

  private LaunchQueue launchQueueFor(int lonePeer) {
    if (newPair == null || lonePeer < 0) {
      return whole;
    }
    LaunchQueue pair = pairs.get(lonePeer);
    if (pair == null) {
      pair = newPair.apply(lonePeer);
      pairs.put(lonePeer, pair);
      all.add(pair);
    }
    return pair;
  }

  boolean isBusy() {
    return launches > 0;
  }

  /// Hands on the operations that have finished, and throws if a communicator has failed.
  int poll(long nowNs, Consumer<Work> onFinished) {
    if (launches == 0) {
      return 0;
    }
    int work = 0;
    for (int i = 0; i < all.size(); i++) {
      work += poll(all.get(i), onFinished);
    }
    if (nowNs - checkedNs > HEALTH_NS) {
      checkedNs = nowNs;
      all.forEach(LaunchQueue::checkHealth);
    }
    return work;
  }

  private int poll(LaunchQueue launchQueue, Consumer<Work> onFinished) {
    int work = 0;
    for (PendingLaunch launch; (launch = launchQueue.launches.peek()) != null; work++) {
      long ticket = launch.ticket;
      if (ticket == 0 || launchQueue.communicator().finished() < ticket) {
        break;
      }
      launchQueue.launches.remove();
      launches--;
      launch.works.forEach(onFinished);
    }
    // Only the newest are unseen.
    if (!launchQueue.launches.isEmpty() && !launchQueue.launches.getLast().seen) {
      notePosted(launchQueue);
    }
    return work;
  }

  private static void notePosted(LaunchQueue launchQueue) {
    for (PendingLaunch launch : launchQueue.launches) {
      Throwable error = launch.error;
      if (error != null) {
        throw Exceptions.propagate(error);
      }
      if (launch.ticket == 0) {
        return;
      }
      if (!launch.seen) {
        launch.seen = true;
        launch.works.stream().filter(work -> work.terms.earlyReply()).forEach(Work::succeed);
      }
    }
  }

  /// Posts nothing more, and takes no ticket for a success from now on.
  void stop() {
    all.forEach(LaunchQueue::stop);
    launches = 0;
    if (postingThread != null) {
      postingThread.stop();
    }
  }

  /// Ends launch queues that no group was started on. Any thread may call it.
  public void discard() {
    stop();
    var _ = end(Communicator::abort);
  }

  /// Ends every communicator, each on a thread of its own, and completes when all have ended. The
  /// memory of one that never does stays leased.
  Mono<Void> end(Consumer<Communicator> how) {
    List<Mono<Void>> endings = new ArrayList<>();
    for (LaunchQueue launchQueue : all) {
      List<Work> works =
          launchQueue.launches.stream().flatMap(launch -> launch.works.stream()).toList();
      launchQueue.launches.clear();
      Sinks.Empty<Void> ended = Sinks.empty();
      endings.add(ended.asMono());
      Workers.THREADS.execute(() -> {
        try {
          launchQueue.end(how);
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
