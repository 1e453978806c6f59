package io.tensorrelay.benchmarks.soak.services;

import java.util.Locale;
import java.util.random.RandomGenerator;

/// The routes of every server. `soak_server.py` has the same.
enum SoakRoute {
  /// One request and one reply, without a thread.
  UNARY(30),
  /// The same on a thread.
  BLOCKING(12),
  /// The same in batches.
  BATCHED(12),
  /// One request, and a stream of plain replies.
  DOWNLOAD(12),
  /// The same on a thread, with replies from the call's pool.
  POOLED_DOWNLOAD(10),
  /// A stream of requests, and one reply.
  UPLOAD(10),
  /// Sends each request back, in leased memory.
  ECHO(14),
  /// A slow unary route with one place and a queue of one. It is called in bursts.
  NARROW(0);

  private final int percent;

  SoakRoute(int percent) {
    this.percent = percent;
  }

  static SoakRoute pick(RandomGenerator random) {
    int left = random.nextInt(100);
    for (SoakRoute route : values()) {
      left -= route.percent;
      if (left < 0) {
        return route;
      }
    }
    throw new IllegalStateException("the shares make less than 100");
  }

  String label() {
    return name().toLowerCase(Locale.ROOT);
  }

  boolean streamsRequests() {
    return this == UPLOAD || this == ECHO;
  }

  boolean streamsReplies() {
    return this == DOWNLOAD || this == POOLED_DOWNLOAD || this == ECHO;
  }
}
