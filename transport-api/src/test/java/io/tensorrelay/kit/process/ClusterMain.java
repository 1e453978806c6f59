package io.tensorrelay.kit.process;

import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.SocketChannel;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/// The main class of a cluster's processes. It plays roles until the cluster hangs up.
public final class ClusterMain {
  private static final int FRAMES_PER_THREAD = 14;

  private ClusterMain() {}

  public static void main(String[] args) throws Exception {
    Line line = new Line(SocketChannel.open(UnixDomainSocketAddress.of(args[0])));
    try {
      serve(line);
    } catch (IOException e) {
      // The test is over or has died, and a stuck native thread must not keep this process alive.
      Runtime.getRuntime().halt(0);
    }
  }

  private static void serve(Line line) throws IOException, ClassNotFoundException {
    Executor stage =
        Executors.newSingleThreadExecutor(Thread.ofPlatform().name("role").daemon().factory());
    Member member = null;
    while (true) {
      switch (line.receive()) {
        case Note.Play play -> {
          Member next = new Member(line, play);
          member = next;
          stage.execute(() -> report(line, outcomeOf(play.role(), next)));
        }
        case Note.Tell(String topic, String value) -> member.topic(topic).complete(value);
        case Note.Exit() -> {
          return;
        }
        case Note.Dump() -> report(line, "had not finished\n" + threads());
        case Note other -> throw new IllegalStateException("unexpected " + other);
      }
    }
  }

  private static String outcomeOf(Role role, Member member) {
    try {
      role.play(member);
      return "";
    } catch (Throwable failure) {
      StringWriter trace = new StringWriter();
      failure.printStackTrace(new PrintWriter(trace));
      return "failed: " + trace;
    }
  }

  private static void report(Line line, String failure) {
    try {
      line.send(new Note.Done(failure));
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /// The threads that are in this project's code.
  private static String threads() {
    StringBuilder text = new StringBuilder();
    Thread.getAllStackTraces()
        .forEach((thread, frames) -> {
          List<StackTraceElement> ours =
              Arrays.stream(frames)
                  .filter(frame -> frame.getClassName().startsWith("io.tensorrelay."))
                  .filter(frame -> !frame.getClassName().contains("$$Lambda"))
                  .limit(FRAMES_PER_THREAD)
                  .toList();
          if (!ours.isEmpty() && !thread.equals(Thread.currentThread())) {
            text.append("  ")
                .append(thread.getName())
                .append(' ')
                .append(thread.getState())
                .append('\n');
            ours.forEach(frame -> text.append("\tat ").append(frame).append('\n'));
          }
        });
    return text.toString();
  }
}
