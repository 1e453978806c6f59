package io.tensorrelay.kit.process;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/// JVMs that play the roles of one test after another. They start when first needed, and are
/// replaced after a failure, so that one test cannot spoil the next.
public final class Cluster implements AutoCloseable {
  /// How long the others may go on after a failure, since theirs may be the cause.
  private static final Duration GRACE = Duration.ofSeconds(1);

  private final Map<Integer, Child> children = new HashMap<>();
  private final BlockingQueue<Child.Event> events = new LinkedBlockingQueue<>();
  private int sharers;

  /// As the other `run`, with a patience of 20 s.
  public void run(Role... roles) {
    run(Duration.ofSeconds(20), List.of(roles));
  }

  /// Plays each role in a process of its own, and fails if one fails. No wait within a role may
  /// exceed `patience`, and the whole run not twice that.
  public void run(Duration patience, List<Role> roles) {
    boolean passed = false;
    try {
      new Run(patience, roles).play();
      passed = true;
    } catch (IOException | InterruptedException e) {
      throw new AssertionError("the run broke off", e);
    } finally {
      if (!passed) {
        close();
      }
    }
  }

  /// Notes that the first `count` processes keep something from one run to the next.
  public void markSharers(int count) {
    sharers = Math.max(sharers, count);
  }

  /// Plays `release` in the processes that still keep something. Those replaced since do not.
  public void releaseSharers(Duration patience, Role release) {
    int holders = sharers;
    sharers = 0;
    run(patience, Collections.nCopies(holders, release));
  }

  @Override
  public void close() {
    sharers = 0;
    List.copyOf(children.values()).forEach(this::discard);
  }

  private void discard(Child child) {
    children.remove(child.index());
    try {
      child.discard();
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private final class Run {
    private final Duration patience;
    private final List<Role> roles;
    private final List<Child> cast = new ArrayList<>();
    private final Set<Child> playing = new HashSet<>();
    private final List<Child> killed = new ArrayList<>();
    private final StringBuilder failures = new StringBuilder();

    Run(Duration patience, List<Role> roles) {
      this.patience = patience;
      this.roles = roles;
    }

    void play() throws IOException, InterruptedException {
      start();
      follow(patience.multipliedBy(2), true);
      follow(GRACE, false);
      for (Child child : playing) {
        child.send(new Note.Dump());
      }
      follow(Duration.ofSeconds(5), false);
      playing.forEach(child -> fail(child, "does not answer"));
      if (!failures.isEmpty()) {
        throw new AssertionError(failures + logs());
      }
      killed.forEach(Cluster.this::discard);
    }

    private void start() throws IOException, InterruptedException {
      for (int index = 0; index < roles.size(); index++) {
        if (!children.containsKey(index)) {
          children.put(index, new Child(index, events));
        }
        cast.add(children.get(index));
      }
      for (Child child : cast) {
        child.markLog();
        child.send(new Note.Play(roles.get(child.index()), child.index(), roles.size(), patience));
        playing.add(child);
      }
    }

    private void follow(Duration limit, boolean untilFailure)
        throws IOException, InterruptedException {
      long deadlineNs = System.nanoTime() + limit.toNanos();
      while (!playing.isEmpty() && (failures.isEmpty() || !untilFailure)) {
        Child.Event event = events.poll(deadlineNs - System.nanoTime(), TimeUnit.NANOSECONDS);
        if (event == null) {
          return;
        }
        if (playing.contains(event.from())) {
          handle(event.from(), event.note());
        }
      }
    }

    private void handle(Child from, Note note) throws IOException, InterruptedException {
      switch (note) {
        case Note.Tell tell -> broadcast(tell);
        case Note.Signal signal -> {
          deliver(signal.kind(), cast.get(signal.target()));
          broadcast(new Note.Tell(signal.receipt(), ""));
        }
        case Note.Done(String failure) -> {
          playing.remove(from);
          if (!failure.isEmpty()) {
            fail(from, failure);
          }
        }
        default -> throw new IllegalStateException("unexpected " + note);
      }
    }

    private void deliver(Note.Signal.Kind kind, Child target)
        throws IOException, InterruptedException {
      switch (kind) {
        case STOP -> target.pause();
        case CONT -> target.resume();
        case KILL, EXIT -> {
          playing.remove(target);
          killed.add(target);
          if (kind == Note.Signal.Kind.EXIT && !target.exitsCleanly()) {
            fail(target, "did not exit with code 0 after its main method had returned");
          }
          target.kill();
          broadcast(new Note.Tell(Member.gone(target.index()), ""));
        }
      }
    }

    private void broadcast(Note note) throws InterruptedException {
      for (Child child : playing) {
        try {
          child.send(note);
        } catch (IOException e) {
          fail(child, "cannot be reached: " + e);
        }
      }
    }

    private void fail(Child child, String how) {
      failures.append("\nprocess ").append(child.index()).append(' ').append(how);
    }

    private String logs() throws IOException {
      StringBuilder logs = new StringBuilder();
      for (Child child : cast) {
        String log = child.log();
        if (!log.isBlank()) {
          logs.append("\nprocess ").append(child.index()).append(" printed:\n").append(log);
        }
      }
      return logs.toString();
    }
  }
}
