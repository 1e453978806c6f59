package io.tensorrelay.benchmarks;

import io.tensorrelay.tensor.Device;
import java.time.Duration;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.Optional;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// What one run measures.
///
/// @param device where both sides hold tensors, or null for the relay's own choice
/// @param ncclLibrary empty for the default
/// @param seed what the data follows from
record Plan(
    String transport,
    Case kind,
    long bytes,
    int streams,
    @Nullable Device device,
    Duration warmup,
    Duration duration,
    String ncclLibrary,
    long seed) {
  static final int SENDER = 0;
  static final int RECEIVER = 1;

  /// The relay's default.
  static final int CREDITS = 64;

  /// The streams of the two phases: one whose every byte is checked, and one that is timed.
  static final String CHECKED = "checked";

  static final String TIMED = "timed-";

  enum Case {
    LATENCY,
    STREAM;

    @Override
    public String toString() {
      return name().toLowerCase(Locale.ROOT);
    }
  }

  static Plan fromArguments(List<String> arguments) {
    Iterator<String> each = arguments.iterator();
    return new Plan(
        each.next(),
        Case.valueOf(each.next()),
        Long.parseLong(each.next()),
        Integer.parseInt(each.next()),
        Optional.of(each.next()).filter(text -> !text.isEmpty()).map(Device::parse).orElse(null),
        Duration.parse(each.next()),
        Duration.parse(each.next()),
        each.next(),
        Long.parseLong(each.next()));
  }

  List<String> toArguments() {
    return Stream.<Object>of(
            transport,
            kind.name(),
            bytes,
            streams,
            device == null ? "" : device,
            warmup,
            duration,
            ncclLibrary,
            seed)
        .map(Object::toString)
        .toList();
  }

  /// What a stream may have under way: two tensors at least, so that rewriting one overlaps with
  /// moving another.
  long bytesInFlight() {
    return Math.max(64L << 20, 2 * bytes);
  }

  /// How many tensors that is, within the credits that one stream may take.
  int window() {
    return kind == Case.LATENCY ? 1 : (int) Math.min(bytesInFlight() / bytes, CREDITS - 1);
  }
}
