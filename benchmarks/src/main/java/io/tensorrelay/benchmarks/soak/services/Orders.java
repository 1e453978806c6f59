package io.tensorrelay.benchmarks.soak.services;

import io.tensorrelay.RelayStats;
import io.tensorrelay.benchmarks.harness.Usage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.locks.LockSupport;
import reactor.core.publisher.Mono;

/// The lines by which the soak drives its clients and servers. Each order gets one answer.
final class Orders {
  /// Starts an answer. A process gives the first when it is ready, and a server says its address in
  /// that.
  static final String ANSWER = "soak:ANSWER ";

  /// Checks that nothing is held once all is quiet, and answers with a [Usage].
  static final String MEASURE = "measure";

  /// Gives the clients their addresses.
  static final String SERVERS = "servers";

  /// Names a server that is about to be killed.
  static final String DOOMED = "doomed";

  /// Lets calls start up to the second id, and answers `true` when the first has, or `false` once a
  /// call has hung.
  static final String CALL = "call";

  /// Waits for the calls that may start, and answers with the counts so far, as `NAME=N`.
  static final String COUNT = "count";

  /// Closes the clients.
  static final String CLOSE = "close";

  /// What a process does with an order, which comes as its words.
  interface Follower {
    String follow(List<String> order) throws InterruptedException;
  }

  private Orders() {}

  /// Answers orders. Only the soak holds the other end of the input, so the process ends however
  /// that dies.
  static void follow(String ready, Follower follower) throws InterruptedException {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
      System.getLogger(thread.getName())
          .log(System.Logger.Level.ERROR, "The process failed", error);
      Runtime.getRuntime().halt(1);
    });
    BlockingQueue<String> lines = new LinkedBlockingQueue<>();
    Thread.ofPlatform()
        .daemon()
        .start(() -> {
          new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII))
              .lines()
              .forEach(lines::add);
          Runtime.getRuntime().halt(1);
        });
    for (String answer = ready; ; answer = follower.follow(List.of(lines.take().split(" ", -1)))) {
      System.out.println(ANSWER + answer);
    }
  }

  /// Carries out [#MEASURE] for the clients or the server that have these stats.
  static String measure(List<Mono<RelayStats>> holders, ServicePlan plan) {
    long deadlineNs = System.nanoTime() + plan.patience().toNanos();
    for (Mono<RelayStats> holder : holders) {
      for (RelayStats stats = holder.block();
          !RelayStats.IDLE.equals(stats);
          stats = holder.block()) {
        if (System.nanoTime() - deadlineNs > 0) {
          Finding.LEAKED.say("it holds " + stats);
          break;
        }
        LockSupport.parkNanos(10_000_000);
      }
    }
    return Usage.measure(plan.device()).toLine();
  }
}
