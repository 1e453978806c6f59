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
  private int signals;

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

  /// Waits until every other member has come as far, or has been killed.
  public void meet() {
    String meeting = "meeting " + ++meetings + " of ";
    tell(meeting + index(), "");
    for (int other = 0; other < size(); other++) {
      CompletableFuture<String> arrival = topic(meeting + other);
      var _ = topic(gone(other)).thenAccept(arrival::complete);
      await(meeting + other);
    }
  }

  /// Kills another member's process, which gets no chance to clean up. Its role counts as passed.
  public void kill(int other) {
    signal(other, Note.Signal.Kind.KILL);
  }

  /// Lets another member's main method return. The run fails unless its JVM then exits cleanly.
  public void exit(int other) {
    signal(other, Note.Signal.Kind.EXIT);
  }

  /// Stops another member's process where it is, with its sockets open.
  public void pause(int other) {
    signal(other, Note.Signal.Kind.STOP);
  }

  public void resume(int other) {
    signal(other, Note.Signal.Kind.CONT);
  }

  private void signal(int other, Note.Signal.Kind kind) {
    String receipt = "signal " + ++signals + " of " + index();
    send(new Note.Signal(other, kind, receipt));
    await(receipt);
  }

  /// The topic that is told once a member has been killed.
  static String gone(int index) {
    return "gone " + index;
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
