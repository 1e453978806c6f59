package io.tensorrelay.reactive.engine.loop;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongSupplier;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.jctools.queues.atomic.MpscUnboundedAtomicArrayQueue;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// Owns all of a relay's transfer state. It has no thread of its own: a driver calls [#turn()].
///
/// Other threads, and subscribers that the loop itself is calling, reach that state only through
/// [#execute], so the engine is never re-entered. Every other method is for the driver's thread.
///
/// Each turn runs commands from a JCTools queue, expires deadlines, and polls each link that is
/// awake: read frames, copy, poll tickets, issue, flush, and then call subscribers. A link sleeps
/// after 100 ms without work, until a frame or a command wakes it. Frames that are ready together
/// leave in one write. Over shared memory a turn reads at most 32 frames, so that both sides work
/// at once.
///
/// The queue has no bound, because cancel, request and close must never need room. What a command
/// leaves behind is bounded.
public final class Loop implements Executor {
  private static final Logger LOG = Loggers.getLogger(Loop.class);

  /// Waking a link costs its peer a write to a socket, so one sleeps only after this long.
  public static final long QUIET_NS = 100_000_000;

  private static final int COMMANDS_PER_TURN = 1024;
  private static final int OWN_COMMANDS = 256;

  // Unbounded so that cancel, request and close never need room. A command never waits in it.
  private final Queue<Runnable> commands = new MpscUnboundedAtomicArrayQueue<>(1024);

  /// The owner's own commands, which need no atomic step. Each is older than all in `commands`.
  private final Queue<Runnable> ownCommands = new ArrayDeque<>(OWN_COMMANDS);

  private final Timers timers = new Timers();
  private final AtomicInteger lateDrains = new AtomicInteger();
  private final LongSupplier clock;
  private final Runnable wake;
  private final Map<Poller, Waker> pollers = new LinkedHashMap<>();
  private final List<Waker> awake = new ArrayList<>();
  private final long quietNs;
  private int socketSleepers;
  private long nowNs;
  private boolean firstCommand;
  private @Nullable Thread owner;
  private volatile boolean stopped;

  /// What cut the last turn off, and the command or timer that was running then.
  private @Nullable Throwable fault;

  private @Nullable Object cutOff;

  /// Makes a loop that calls `wake`, from any thread, after each command is queued. A poller may
  /// sleep once it has had no work for `quietNs`.
  public Loop(LongSupplier clock, Runnable wake, long quietNs) {
    this.quietNs = quietNs;
    this.clock = clock;
    this.wake = wake;
    this.nowNs = clock.getAsLong();
  }

  /// Queues a command. Once the loop has stopped, commands run one at a time on their callers'
  /// threads, so that a late operation still gets its error.
  @Override
  public void execute(Runnable command) {
    boolean own = Thread.currentThread().equals(owner) && !stopped;
    (own && commands.isEmpty() && ownCommands.size() < OWN_COMMANDS ? ownCommands : commands)
        .add(command);
    if (stopped) {
      drainLate();
    } else {
      wake.run();
    }
  }

  /// On subscription, computes a value on the loop.
  public <T> Mono<T> call(Supplier<T> supplier) {
    return Mono.create(sink ->
        execute(
            Operation.of(
                () -> {
                  try {
                    sink.success(supplier.get());
                  } catch (RuntimeException e) {
                    sink.error(e);
                  }
                },
                sink::error)));
  }

  /// Runs commands, due timers and the pollers that are awake once, and returns how much work that
  /// was.
  public int turn() {
    checkThread();
    try {
      if (fault != null) {
        recover(fault);
      }
      long startNs = clock.getAsLong();
      nowNs = startNs;
      firstCommand = true;
      int work = runCommands();
      for (Timer timer; (timer = timers.earliest()) != null && timer.deadlineNs - startNs <= 0; ) {
        timers.cancel(timer);
        try {
          timer.onDeadline();
        } catch (Throwable e) {
          onThrown(timer, e);
        }
      }
      return work + poll(startNs);
    } catch (OutOfMemoryError full) {
      onFault(full);
      return 1;
    }
  }

  private int poll(long startNs) {
    int work = 0;
    for (int i = 0; i < awake.size(); ) {
      Waker waker = awake.get(i);
      work += waker.poll(startNs);
      if (waker.trySleep(startNs, quietNs)) {
        awake.remove(i);
        socketSleepers += waker.poller().hasSocket() && !waker.isClosed() ? 1 : 0;
      } else {
        i++;
      }
    }
    return work;
  }

  /// Has the next turn fail whatever is unfinished. It allocates nothing.
  void onFault(Throwable thrown) {
    fault = thrown;
  }

  private void recover(Throwable thrown) {
    abort(cutOff, thrown);
    cutOff = null;
    for (Poller poller : List.copyOf(pollers.keySet())) {
      poller.onFault(thrown);
    }
    LOG.error("The relay's thread was cut off, and has failed what was unfinished", thrown);
    fault = null;
  }

  private void onThrown(Object task, Throwable thrown) {
    if (thrown instanceof OutOfMemoryError full && !stopped) {
      cutOff = task;
      throw full;
    }
    report(thrown);
    guarded(() -> abort(task, thrown));
  }

  private static void abort(@Nullable Object task, Throwable thrown) {
    if (task instanceof Operation operation) {
      operation.abort(
          new NativeFailureException("the relay's thread met " + thrown, Arrival.MAYBE, thrown));
    }
  }

  /// The clock as it was last read: at the start of this turn, or for a deadline.
  public long nowNs() {
    return nowNs;
  }

  /// The time now. Callable from any thread.
  public long readClock() {
    return clock.getAsLong();
  }

  /// Reads the clock again, since a callback may have held this turn for long.
  public void schedule(Timer timer, long delayNs) {
    checkThread();
    nowNs = clock.getAsLong();
    timers.schedule(timer, nowNs + delayNs);
  }

  /// As [#schedule], for a command that has called nobody yet. The first of a turn needs no clock.
  public void scheduleFirst(Timer timer, long delayNs) {
    if (firstCommand) {
      timers.schedule(timer, nowNs + delayNs);
    } else {
      schedule(timer, delayNs);
    }
  }

  public void cancel(Timer timer) {
    checkThread();
    timers.cancel(timer);
  }

  /// The time until the next deadline, or `Long.MAX_VALUE`.
  public long untilNextDeadlineNs() {
    Timer timer = timers.earliest();
    return timer == null ? Long.MAX_VALUE : timer.deadlineNs - nowNs;
  }

  /// Makes a place for a poller, which sleeps until the result wakes it.
  public Waker register(Poller poller) {
    checkThread();
    Waker waker = new Waker(poller, nowNs, this::onWake);
    pollers.put(poller, waker);
    socketSleepers += poller.hasSocket() ? 1 : 0;
    return waker;
  }

  public void add(Poller poller) {
    register(poller).wake();
  }

  private void onWake(Waker waker) {
    awake.add(waker);
    socketSleepers -= waker.poller().hasSocket() ? 1 : 0;
  }

  public void remove(Poller poller) {
    checkThread();
    Waker waker = pollers.remove(poller);
    if (waker != null) {
      waker.wake();
      waker.close();
    }
  }

  /// Says that the driver has made its last turn.
  public void stop() {
    stopped = true;
    drainLate();
  }

  public boolean isBusy() {
    return any(Poller::isBusy);
  }

  boolean awaitsAnswer() {
    return any(Poller::awaitsAnswer);
  }

  private boolean any(Predicate<Poller> test) {
    for (int i = 0; i < awake.size(); i++) {
      if (!awake.get(i).isClosed() && test.test(awake.get(i).poller())) {
        return true;
      }
    }
    return false;
  }

  /// Has every later use from another thread refused. Call it before the loop is shared.
  void confineTo(Thread thread) {
    owner = thread;
  }

  private void checkThread() {
    if (owner != null && !owner.equals(Thread.currentThread()) && !stopped) {
      throw new IllegalStateException(
          Thread.currentThread().getName() + " touched the state of " + owner.getName());
    }
  }

  boolean readsSocket() {
    // Not through any(), whose call of a predicate shows in every turn.
    for (int i = 0; i < awake.size(); i++) {
      if (awake.get(i).poller().readsSocket() && !awake.get(i).isClosed()) {
        return true;
      }
    }
    return false;
  }

  /// Whether a socket may have to wake a poller.
  boolean hasSocketSleepers() {
    return socketSleepers > 0;
  }

  boolean prepareToPark() {
    return ownCommands.isEmpty() && commands.isEmpty() && !any(poller -> !poller.prepareToPark());
  }

  void unparked() {
    for (int i = 0; i < awake.size(); i++) {
      if (!awake.get(i).isClosed()) {
        awake.get(i).poller().unparked();
      }
    }
  }

  private int runCommands() {
    int count = 0;
    for (Runnable command;
        count < COMMANDS_PER_TURN && (command = nextCommand()) != null;
        count++) {
      try {
        command.run();
      } catch (Throwable e) {
        onThrown(command, e);
      }
      firstCommand = false;
    }
    firstCommand = false;
    return count;
  }

  private @Nullable Runnable nextCommand() {
    Runnable command = ownCommands.poll();
    return command != null ? command : commands.poll();
  }

  private void drainLate() {
    if (lateDrains.getAndIncrement() == 0) {
      int missed = 1;
      while (runCommands() > 0 || (missed = lateDrains.addAndGet(-missed)) != 0) {
        Thread.onSpinWait();
      }
    }
  }

  /// Runs code that may be a subscriber's. Whatever it throws must not stop other transfers.
  public static void guarded(Runnable action) {
    try {
      action.run();
    } catch (Throwable e) {
      report(e);
    }
  }

  /// Reports what a subscriber threw.
  public static void report(Throwable thrown) {
    try {
      LOG.error("A callback threw on the relay's thread", thrown);
    } catch (OutOfMemoryError full) {
      // The line is lost, and the caller's work goes on.
    }
  }
}
