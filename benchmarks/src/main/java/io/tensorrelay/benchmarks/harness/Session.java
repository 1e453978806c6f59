package io.tensorrelay.benchmarks.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;

/// A contender's running processes, which make one trial after another and sleep in between.
public final class Session implements AutoCloseable {
  private static final Duration PATIENCE = Duration.ofSeconds(90);

  private final Path folder;
  private final List<Child> children = new ArrayList<>();
  private final BlockingQueue<Optional<String>> answers = new LinkedBlockingQueue<>();

  private Session(Path folder) {
    this.folder = folder;
  }

  /// Starts the processes and waits until they are ready.
  ///
  /// @throws AbsentException if the contender cannot run here
  public static Session start(Contender contender) throws IOException, InterruptedException {
    Session session = new Session(Files.createTempDirectory("tensor-relay-bench"));
    try {
      for (ProcessBuilder builder : contender.processes(session.folder)) {
        String name = session.children.isEmpty() ? "the sender" : "the receiver";
        session.children.add(new Child(name, builder, session.answers::add));
      }
      String missing = session.awaitAnswers(PATIENCE).get("absent");
      if (missing != null) {
        throw new AbsentException("no " + missing);
      }
      return session;
    } catch (IOException | InterruptedException | RuntimeException e) {
      session.close();
      throw e;
    }
  }

  public Figures run(Plan plan) throws InterruptedException {
    return run(plan, plan);
  }

  /// Makes a trial, whose two sides agree only if they are given the same plan.
  public Figures run(Plan sending, Plan receiving) throws InterruptedException {
    for (int rank = 0; rank < children.size(); rank++) {
      children.get(rank).tell((rank == Plan.SENDER ? sending : receiving).toLine());
    }
    // A second more for each 64 MiB, which is filled and checked several times.
    Duration limit =
        PATIENCE
            .plus(sending.warmup())
            .plus(sending.duration())
            .plusSeconds(sending.transferBytes() >> 26);
    long bytes = sending.kind() == Case.BESIDE ? Payload.SMALL_BYTES : sending.transferBytes();
    return new Figures(bytes, awaitAnswers(limit));
  }

  private Map<String, String> awaitAnswers(Duration limit) throws InterruptedException {
    Map<String, String> reported = new HashMap<>();
    for (int i = 0; i < children.size(); i++) {
      Optional<String> answer = answers.poll(limit.toMillis(), TimeUnit.MILLISECONDS);
      if (answer == null) {
        throw new IllegalStateException("no answer in " + limit.toSeconds() + " s\n" + output());
      }
      if (answer.isEmpty()) {
        // The other may be about to say what went wrong.
        var _ = answers.poll(children.size() - 1L, TimeUnit.SECONDS);
        throw new IllegalStateException(output());
      }
      Arrays.stream(answer.get().split(" ", -1))
          .map(pair -> pair.split("=", 2))
          .filter(pair -> pair.length == 2)
          .forEach(pair -> reported.put(pair[0], pair[1]));
    }
    // Gloo announces every connection.
    output().lines().filter(line -> !line.startsWith("[Gloo]")).forEach(System.err::println);
    return reported;
  }

  private String output() {
    return children.stream()
        .flatMap(child -> child.takeOutput().stream())
        .collect(Collectors.joining("\n"));
  }

  @Override
  public void close() throws IOException {
    children.forEach(Child::dismiss);
    children.forEach(Child::close);
    Folders.delete(folder);
  }
}
