package io.tensorrelay.reactive.engine.loop;

import io.netty.buffer.AdaptiveByteBufAllocator;
import io.netty.buffer.ByteBufAllocator;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.ManualIoEventLoop;
import io.netty.channel.epoll.Epoll;
import io.netty.channel.epoll.EpollIoHandler;
import io.netty.channel.nio.NioIoHandler;
import io.netty.util.concurrent.FastThreadLocal;
import io.netty.util.concurrent.FastThreadLocalThread;
import io.tensorrelay.IdleStrategy;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.NonBlocking;

/// The platform thread that turns a [Loop] and runs its sockets.
///
/// It runs them through Netty's `ManualIoEventLoop`. Without work it sleeps until a command, a
/// deadline or a socket wakes it, though [BackOff] lets it poll first. Nothing announces that a GPU
/// has finished, so it polls while one has work.
public final class LoopThread extends FastThreadLocalThread implements NonBlocking {
  private static final long SPIN_NS = 5_000;
  // What a GPU finishes wakes nobody.
  private static final long BUSY_YIELD_NS = 30_000_000;
  private static final long BUSY_PARK_NS = 100_000;
  private static final long MAX_PARK_NS = 1_000_000_000;
  private static final int TURNS_PER_SOCKET_POLL = 512;
  private static final long SLEEPERS_POLL_NS = 20_000;
  // Each poll is a system call, which a link that is working pays for.
  private static final long WORKING_POLL_NS = 200_000;

  /// Netty frees an allocator's memory only in a finalizer, so an ended thread leaves it to the
  /// next.
  private static final Queue<ByteBufAllocator> SPARE_BUFFERS = new ConcurrentLinkedQueue<>();

  private final ByteBufAllocator buffers =
      Objects.requireNonNullElseGet(SPARE_BUFFERS.poll(), AdaptiveByteBufAllocator::new);
  private final Loop loop;
  private final ManualIoEventLoop io =
      new ManualIoEventLoop(
          this, Epoll.isAvailable() ? EpollIoHandler.newFactory() : NioIoHandler.newFactory());
  private final Sinks.Empty<Void> ended = Sinks.empty();
  private final AtomicLong turns = new AtomicLong();
  private final BackOff backOff = new BackOff(System.nanoTime());
  private final long maxParkNs;
  private IdleStrategy strategy;
  private long busyParkNs = BUSY_PARK_NS;
  private volatile boolean parked;
  private volatile boolean running = true;

  public LoopThread(String name, IdleStrategy strategy) {
    this(name, strategy, MAX_PARK_NS);
  }

  LoopThread(String name, IdleStrategy strategy, long maxParkNs) {
    super(name);
    this.maxParkNs = maxParkNs;
    this.strategy = strategy;
    this.loop =
        new Loop(
            System::nanoTime,
            this::wake,
            strategy == IdleStrategy.SPIN ? Long.MAX_VALUE : Loop.QUIET_NS);
    setDaemon(true);
    loop.confineTo(this);
  }

  public Loop loop() {
    return loop;
  }

  /// The event loop for this relay's sockets.
  public EventLoopGroup sockets() {
    return io;
  }

  /// The allocator for its sockets. The shared one would make threads wait for each other.
  public ByteBufAllocator buffers() {
    return buffers;
  }

  /// On subscription, closes the sockets and ends the thread.
  public Mono<Void> finish() {
    return ended.asMono().doFirst(() -> loop.execute(() -> running = false));
  }

  /// Has the thread sleep from now on, for the little that a closed relay still waits for.
  public void rest() {
    loop.execute(() -> {
      strategy = IdleStrategy.PARK;
      busyParkNs = MAX_PARK_NS / 10;
    });
  }

  /// Without this promise Netty recycles nothing on this thread, and each write makes garbage.
  @Override
  @SuppressWarnings("deprecation") // Its successor asks this method.
  public boolean willCleanupFastThreadLocals() {
    return true;
  }

  @Override
  public void start() {
    super.start();
    Watchdog.watch(this, () -> parked ? Watchdog.RESTING : turns.getAcquire());
  }

  @Override
  public void run() {
    try {
      long lastWorkNs = System.nanoTime();
      long polledNs = lastWorkNs;
      for (long turn = 0; running; turn++) {
        turns.setRelease(turn);
        try {
          Headroom.await();
          if (loop.readsSocket()
              || turn % TURNS_PER_SOCKET_POLL == 0
              || (loop.hasSocketSleepers() && areSleepersDue(polledNs, lastWorkNs))) {
            polledNs = loop.nowNs();
            io.runNow();
          }
          if (loop.turn() > 0) {
            lastWorkNs = loop.nowNs();
            backOff.onWork(lastWorkNs);
          } else {
            idle(loop.nowNs() - lastWorkNs);
          }
        } catch (Throwable e) {
          parked = false;
          loop.onFault(e);
          Headroom.pause();
        }
      }
    } finally {
      var _ = io.shutdownGracefully(0, 0, TimeUnit.SECONDS);
      while (!io.isTerminated()) {
        io.runNow();
      }
      loop.stop();
      FastThreadLocal.removeAll();
      SPARE_BUFFERS.add(buffers);
      ended.tryEmitEmpty();
    }
  }

  private boolean areSleepersDue(long polledNs, long lastWorkNs) {
    boolean working = loop.nowNs() - lastWorkNs < SLEEPERS_POLL_NS;
    return loop.nowNs() - polledNs > (working ? WORKING_POLL_NS : SLEEPERS_POLL_NS);
  }

  @SuppressWarnings("ThreadPriorityCheck") // Yielding lets a caller or peer on this core run.
  private void idle(long idleNs) {
    if (strategy == IdleStrategy.SPIN || (strategy == IdleStrategy.BACK_OFF && idleNs < SPIN_NS)) {
      Thread.onSpinWait();
      return;
    }
    boolean busy = loop.isBusy();
    if (strategy == IdleStrategy.BACK_OFF
        && (busy
            ? idleNs < BUSY_YIELD_NS
            : backOff.shouldPoll(loop.nowNs(), loop.awaitsAnswer()))) {
      Thread.yield();
      return;
    }
    parked = true;
    long limitNs = Math.min(loop.untilNextDeadlineNs(), busy ? busyParkNs : maxParkNs);
    if (loop.prepareToPark() && limitNs > 0) {
      io.run(limitNs);
    }
    parked = false;
    loop.unparked();
  }

  boolean isParked() {
    return parked;
  }

  private void wake() {
    if (parked) {
      // A task, since a bare wake-up is lost if it comes before Netty has begun to wait.
      try {
        io.execute(() -> {});
      } catch (RejectedExecutionException ended) {
        // The thread has stopped since, and drains the commands as it goes.
      }
    }
  }
}
