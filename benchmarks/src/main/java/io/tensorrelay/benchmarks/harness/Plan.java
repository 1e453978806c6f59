package io.tensorrelay.benchmarks.harness;

import java.time.Duration;
import java.util.Locale;
import java.util.SplittableRandom;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/// What one trial measures.
///
/// @param bytes the size of a tensor, or of a page
/// @param streams how many streams send
/// @param open how many are open, with those that send
/// @param pause what comes before each put of `parked`
/// @param seed what the data follows from
public record Plan(
    Case kind,
    long bytes,
    int pages,
    int streams,
    int open,
    Duration warmup,
    Duration duration,
    Duration pause,
    long seed) {
  public static final int SENDER = 0;
  public static final int RECEIVER = 1;

  /// The credits that one stream may take by default.
  public static final int MAX_WINDOW = 127;

  private static final Duration USUAL_PAUSE = Duration.ofMillis(120);
  private static final long WINDOW_BYTES = 64L << 20;

  public static Plan of(Case kind, long bytes, Duration warmup, Duration duration, long seed) {
    return new Plan(kind, bytes, 1, 1, 1, warmup, duration, USUAL_PAUSE, seed);
  }

  public Plan withPages(int count) {
    return new Plan(kind, bytes, count, streams, open, warmup, duration, pause, seed);
  }

  public Plan withStreams(int sending, int all) {
    return new Plan(kind, bytes, pages, sending, all, warmup, duration, pause, seed);
  }

  public Plan withSpans(Duration untimed, Duration timed) {
    return new Plan(kind, bytes, pages, streams, open, untimed, timed, pause, seed);
  }

  public Plan withPause(Duration each) {
    return new Plan(kind, bytes, pages, streams, open, warmup, duration, each, seed);
  }

  /// The size of the timed tensor with this number.
  public long bytesOf(long transfer) {
    return kind == Case.VARIED ? 1 + new SplittableRandom(seed + transfer).nextLong(bytes) : bytes;
  }

  /// The mean size of a transfer.
  public long transferBytes() {
    return kind == Case.VARIED ? (bytes + 1) / 2 : bytes * pages;
  }

  /// How many tensors a stream may have under way: two at least, so that rewriting one overlaps
  /// with moving another.
  public int window() {
    return kind == Case.STREAM || kind == Case.BESIDE
        ? Math.clamp(WINDOW_BYTES / bytes, 2, MAX_WINDOW)
        : 1;
  }

  /// The line that starts this trial. The floors and the Python peers read it too.
  String toLine() {
    return Stream.<Object>of(
            kind,
            bytes,
            window(),
            warmup.toNanos(),
            duration.toNanos(),
            pages,
            seed,
            streams,
            open,
            pause.toNanos())
        .map(Object::toString)
        .collect(Collectors.joining(" "));
  }

  static Plan parse(String line) {
    String[] words = line.split(" ", -1);
    return new Plan(
        Case.valueOf(words[0].toUpperCase(Locale.ROOT).replace('-', '_')),
        Long.parseLong(words[1]),
        Integer.parseInt(words[5]),
        Integer.parseInt(words[7]),
        Integer.parseInt(words[8]),
        Duration.ofNanos(Long.parseLong(words[3])),
        Duration.ofNanos(Long.parseLong(words[4])),
        Duration.ofNanos(Long.parseLong(words[9])),
        Long.parseLong(words[6]));
  }
}
