package io.tensorrelay.internal;

import io.tensorrelay.Message;
import io.tensorrelay.service.CallResult;
import io.tensorrelay.tensor.DeviceOrder;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;

/// What a [ClientCall] has been told.
///
/// @param leased whether its replies land in the pool
public record CallSettings(
    String route,
    Map<String, String> headers,
    @Nullable Duration timeout,
    @Nullable String affinity,
    boolean waitForReady,
    @Nullable DeviceOrder order,
    Consumer<CallResult> onEnd,
    boolean leased) {
  /// Makes calls, on each subscription.
  public interface Caller {
    Flux<Message> call(CallSettings settings, Publisher<Message> requests);
  }

  public static CallSettings of(String route) {
    return new CallSettings(route, Map.of(), null, null, false, null, _ -> {}, false);
  }

  public CallSettings withHeader(String name, String value) {
    Map<String, String> more = new HashMap<>(headers);
    more.put(checkName(name), value);
    return new CallSettings(
        route, Map.copyOf(more), timeout, affinity, waitForReady, order, onEnd, leased);
  }

  /// A deadline can only come nearer.
  public CallSettings within(Duration limit) {
    Duration nearer = timeout != null && timeout.compareTo(limit) < 0 ? timeout : limit;
    return new CallSettings(
        route, headers, Timeouts.capped(nearer), affinity, waitForReady, order, onEnd, leased);
  }

  public CallSettings withAffinity(String key) {
    return new CallSettings(route, headers, timeout, key, waitForReady, order, onEnd, leased);
  }

  public CallSettings waitingForReady() {
    return new CallSettings(route, headers, timeout, affinity, true, order, onEnd, leased);
  }

  public CallSettings after(DeviceOrder work) {
    return new CallSettings(route, headers, timeout, affinity, waitForReady, work, onEnd, leased);
  }

  public CallSettings alsoOnEnd(Consumer<? super CallResult> listener) {
    return new CallSettings(
        route, headers, timeout, affinity, waitForReady, order, onEnd.andThen(listener), leased);
  }

  public CallSettings leasing() {
    return new CallSettings(route, headers, timeout, affinity, waitForReady, order, onEnd, true);
  }

  /// Refuses what cannot name a header or a trailer.
  public static String checkName(String name) {
    if (name.isEmpty() || name.startsWith(":")) {
      throw new IllegalArgumentException(
          "the name of a header or a trailer cannot be empty, or start with ':'");
    }
    return name;
  }
}
