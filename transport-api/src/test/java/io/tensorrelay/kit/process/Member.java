package io.tensorrelay.kit.process;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/// A process's part in one run: who it is, and a way to keep step with the others.
public final class Member {
  private final Line line;
  private final Note.Play play;
  private final Map<String, CompletableFuture<String>> topics = new ConcurrentHashMap<>();
  private int meetings;

  Member(Line line, Note.Play play) {
    this.line = line;
    this.play = play;
  }

  public int index() {
    return play.index();
  }

  public int size() {
    return play.size();
  }

  /// How long any one wait may take.
  public Duration patience() {
    return play.patience();
  }

  /// Publishes a value under a topic, once a run. Any thread may call it.
  public void tell(String topic, String value) {
    send(new Note.Tell(topic, value));
  }

  /// Waits until some member has told this topic, and returns the value.
  public String await(String topic) {
    try {
      return topic(topic).get(patience().toMillis(), TimeUnit.MILLISECONDS);
    } catch (InterruptedException | ExecutionException | TimeoutException e) {
      throw new AssertionError("nobody told '" + topic + "'", e);
    }
  }

  /// Waits until every other member has come as far, or has crashed or frozen.
  public void meet() {
    String meeting = "meeting " + ++meetings + " of ";
    tell(meeting + index(), "");
    for (int other = 0; other < size(); other++) {
      CompletableFuture<String> arrival = topic(meeting + other);
      var _ = topic(gone(other)).thenAccept(arrival::complete);
      await(meeting + other);
    }
  }

  /// Has this process killed, with no chance to clean up. Does not return.
  public void crash() {
    suffer(true);
  }

  /// Has this process stopped until the run is over, with its sockets open. Does not return.
  public void freeze() {
    suffer(false);
  }

  /// The topic that is told once a member has crashed or frozen.
  public static String gone(int index) {
    return "gone " + index;
  }

  private void suffer(boolean fatal) {
    send(new Note.Signal(fatal));
    await("the end of this process");
  }

  CompletableFuture<String> topic(String name) {
    return topics.computeIfAbsent(name, _ -> new CompletableFuture<>());
  }

  private void send(Note note) {
    try {
      line.send(note);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
