package io.tensorrelay.reactive.service;

import io.tensorrelay.reactive.engine.loop.Timer;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.service.Status;
import java.math.BigInteger;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.HashMap;
import java.util.Map;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;

/// The attributes with which a call is opened and ended.
///
/// Those that start with `:` are the protocol's, and unknown ones are ignored.
///
/// - The client's OPEN has `:route`; `:timeout`, the microseconds left in up to 19 digits, if there
///   is a deadline; `:single`, if exactly one request follows; and the headers.
/// - The server's JOIN has none.
/// - The server's END has `:status`, gRPC's code in decimal; `:message`, if there is one; and the
///   trailers.
///
/// A missing or malformed `:route` or `:timeout` gets JOIN and an END with status 13.
public final class CallAttributes {
  private static final String ROUTE = ":route";
  private static final String TIMEOUT = ":timeout";
  private static final String SINGLE = ":single";
  private static final String STATUS = ":status";
  private static final String MESSAGE = ":message";
  private static final Pattern DIGITS = Pattern.compile("[0-9]{1,19}");

  private CallAttributes() {}

  /// What a client opens a call with.
  ///
  /// @param single whether exactly one request follows
  public record Opening(
      String route, @Nullable Duration timeout, boolean single, Map<String, String> headers) {
    /// Null if it is malformed.
    public static @Nullable Opening read(Map<String, String> attributes) {
      String route = attributes.get(ROUTE);
      String micros = attributes.get(TIMEOUT);
      if (route == null || (micros != null && !DIGITS.matcher(micros).matches())) {
        return null;
      }
      Duration timeout =
          micros == null ? null : Duration.of(parse(micros, Long.MAX_VALUE), ChronoUnit.MICROS);
      return new Opening(route, timeout, attributes.containsKey(SINGLE), own(attributes));
    }

    public Map<String, String> write() {
      Map<String, String> attributes = new HashMap<>(headers);
      attributes.put(ROUTE, route);
      if (timeout != null) {
        // Rounded up, so that the server's deadline is never the earlier one.
        attributes.put(
            TIMEOUT, Long.toString(Math.ceilDiv(Math.max(0, Timer.nanos(timeout)), 1000)));
      }
      if (single) {
        attributes.put(SINGLE, "");
      }
      return attributes;
    }
  }

  /// What a server ends a call with.
  public record Ending(Status status, String description, Map<String, String> trailers) {
    public static Ending read(Map<String, String> attributes) {
      String code = attributes.getOrDefault(STATUS, "");
      if (!DIGITS.matcher(code).matches()) {
        return new Ending(
            Status.INTERNAL, "the server ended the call without a status", own(attributes));
      }
      Status status = Status.ofCode((int) parse(code, Integer.MAX_VALUE));
      return new Ending(
          status, Limits.printable(attributes.getOrDefault(MESSAGE, "")), own(attributes));
    }

    public Map<String, String> write() {
      Map<String, String> attributes = new HashMap<>(trailers);
      attributes.put(STATUS, Integer.toString(status.code()));
      if (!description.isEmpty()) {
        attributes.put(MESSAGE, Limits.printable(description));
      }
      return attributes;
    }
  }

  /// Refuses headers or trailers that take more than `kib` on the wire.
  public static void checkSize(String what, Map<String, String> attributes, int kib) {
    long bytes = Limits.sizeOf(attributes);
    if (bytes > kib * 1024L) {
      throw new IllegalArgumentException(
          "the " + what + " take " + bytes + " bytes, over the limit of " + kib + " KiB");
    }
  }

  private static long parse(String digits, long most) {
    return new BigInteger(digits).min(BigInteger.valueOf(most)).longValue();
  }

  /// Those of the application.
  private static Map<String, String> own(Map<String, String> attributes) {
    Map<String, String> own = new HashMap<>(attributes);
    own.keySet().removeIf(name -> name.startsWith(":"));
    return Map.copyOf(own);
  }
}
