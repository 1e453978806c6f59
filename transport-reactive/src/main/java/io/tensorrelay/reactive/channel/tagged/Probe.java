package io.tensorrelay.reactive.channel.tagged;

import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.spi.Network;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.LockSupport;
import reactor.core.publisher.Sinks;

/// Sends a word each way over a new channel, since two devices need not reach each other.
final class Probe {
  static final long TAG = 0;

  private static final Duration LIMIT = Duration.ofSeconds(10);
  private static final long PAUSE_NS = 200_000;

  private final NetworkChannel channel;
  private final Span out = word();
  private final Span in = word();
  private final Sinks.One<String> problem = Sinks.one();
  private int done;
  private volatile boolean stopped;

  private Probe(NetworkChannel channel) {
    this.channel = channel;
  }

  /// A thread of its own polls until both sides have the result: the peer may need this side to go
  /// on after its own moves are done.
  static void run(NetworkChannel channel, Trial trial) throws Trial.Unavailable {
    Probe probe = new Probe(channel);
    long epoch = trial.peer().epoch();
    CompletableFuture<Void> polling =
        CompletableFuture.runAsync(() -> probe.exchange(epoch), Workers.THREADS);
    try {
      trial.confirm(() -> {
        String problem = trial.await(probe.problem.asMono(), "has not answered on the network");
        if (!problem.isEmpty()) {
          throw new NativeFailureException(problem);
        }
        return Map.of();
      });
    } finally {
      probe.stopped = true;
      polling.join();
    }
  }

  private void exchange(long epoch) {
    long startNs = System.nanoTime();
    out.segment().set(JAVA_LONG, 0, epoch);
    try {
      channel.receive(TAG, in, Network.UNREGISTERED, () -> done++);
      channel.send(TAG, out, Network.UNREGISTERED, () -> done++);
      while (!stopped) {
        if (channel.poll() == 0) {
          LockSupport.parkNanos(PAUSE_NS);
        }
        if (done == 2) {
          problem.tryEmitValue(in.segment().get(JAVA_LONG, 0) == epoch ? "" : "wrong bytes came");
        } else if (System.nanoTime() - startNs > LIMIT.toNanos()) {
          problem.tryEmitValue("nothing came through in " + Timer.describe(LIMIT.toNanos()));
        }
      }
    } catch (RuntimeException e) {
      problem.tryEmitValue(String.valueOf(e.getMessage()));
    }
  }

  /// The channel keeps the span of an unfinished move, and with it this memory.
  private static Span word() {
    return new Span(new Region(Arena.ofAuto().allocate(JAVA_LONG), null), 0, Long.BYTES);
  }
}
