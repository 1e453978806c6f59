package io.tensorrelay.benchmarks.soak.services;

import java.time.Duration;
import java.util.SplittableRandom;
import java.util.random.RandomGenerator;
import org.jspecify.annotations.Nullable;

/// One call, with the faults that its client injects. It follows from the seed and its id.
///
/// @param slow whether it asks for one reply at a time
/// @param hangUpAfter the number of replies at which it hangs up, or 0
/// @param hangUpIn the time after which it hangs up, if any
record CallPlan(
    Script script,
    SoakRoute route,
    boolean leasedRequests,
    boolean leasedReplies,
    boolean slow,
    int hangUpAfter,
    @Nullable Duration hangUpIn,
    @Nullable Duration deadline) {
  /// Enough calls in a row to fill the narrow route of every server.
  private static final int BURST = 24;

  private static final int BURST_EVERY = 1024;
  private static final int MAX_MESSAGES = 6;
  private static final int MIB = 1 << 20;

  static CallPlan of(long seed, int id) {
    SplittableRandom random =
        new SplittableRandom(new SplittableRandom(seed).nextLong() + id).split();
    SoakRoute route =
        id % BURST_EVERY >= BURST_EVERY - BURST ? SoakRoute.NARROW : SoakRoute.pick(random);
    int bytes = size(random);
    int streamed = random.nextInt(1 + (bytes >= MIB ? 2 : MAX_MESSAGES));
    int replies = route.streamsReplies() ? streamed : 1;

    int fault = random.nextInt(100);
    Duration hangUpIn = fault < 10 ? moment(random) : null;
    int hangUpAfter = fault >= 10 && fault < 16 && replies > 0 ? 1 + random.nextInt(replies) : 0;
    Duration deadline = fault >= 16 && fault < 22 ? moment(random) : null;
    boolean cutShort = hangUpIn != null || hangUpAfter > 0 || deadline != null;
    Script.Ending ending =
        cutShort && route.streamsReplies() && random.nextBoolean()
            ? Script.Ending.STALL
            : random.nextInt(25) == 0 ? Script.Ending.FAIL : Script.Ending.OK;

    Script script =
        new Script(
            id, random.nextLong(), bytes, route.streamsRequests() ? streamed : 1, replies, ending);
    return new CallPlan(
        script,
        route,
        random.nextBoolean(),
        random.nextInt(3) == 0,
        random.nextInt(4) == 0,
        hangUpAfter,
        hangUpIn,
        deadline);
  }

  /// Mostly small, with some on either side of what rides in an offer, and a few of several chunks.
  private static int size(RandomGenerator random) {
    int kind = random.nextInt(2048);
    return kind == 0
        ? 4 * MIB + random.nextInt(MIB)
        : kind <= 4
            ? MIB + random.nextInt(MIB)
            : kind <= 256 ? random.nextInt(128 << 10) : kind <= 288 ? 0 : random.nextInt(4097);
  }

  /// From 10 µs to 40 ms, with as many in each doubling.
  private static Duration moment(RandomGenerator random) {
    return Duration.ofNanos((long) (10_000 * Math.pow(2, random.nextDouble(12))));
  }

  /// The index of the message that must come as this reply.
  int indexOfReply(int number) {
    return route == SoakRoute.ECHO ? number : Script.REPLY + number;
  }

  /// How many replies come if nothing cuts it short.
  int expectedReplies() {
    return script.ending() == Script.Ending.FAIL && !route.streamsReplies() ? 0 : script.replies();
  }
}
