package io.tensorrelay;

import static io.tensorrelay.launch.Checks.positive;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.tensor.DeviceOrder;
import java.time.Duration;
import org.jspecify.annotations.Nullable;

/// Settings of one operation. Start from [#DEFAULT] or a static method, and chain the others.
///
/// @param timeout the deadline, counted from subscription, or null for the relay's
/// @param order GPU work that must finish first: a source's last writer, a destination's last
///   reader. It is captured on subscription, or for `send` as each element is emitted
/// @param key makes a put arrive once however often it is retried; empty for none
/// @param keepOpen whether `send` leaves a named stream open when its publisher completes
public record TransferOptions(
    @Nullable Duration timeout, @Nullable DeviceOrder order, String key, boolean keepOpen) {
  public static final TransferOptions DEFAULT = new TransferOptions(null, null, "", false);

  public TransferOptions {
    requireNonNull(key, "key");
    if (timeout != null) {
      positive("a timeout", timeout);
    }
  }

  public static TransferOptions within(Duration timeout) {
    return DEFAULT.withTimeout(timeout);
  }

  public static TransferOptions after(DeviceOrder order) {
    return DEFAULT.withOrder(order);
  }

  public static TransferOptions keyed(String key) {
    return DEFAULT.withKey(key);
  }

  public TransferOptions withTimeout(Duration timeout) {
    return new TransferOptions(timeout, order, key, keepOpen);
  }

  public TransferOptions withOrder(DeviceOrder order) {
    return new TransferOptions(timeout, order, key, keepOpen);
  }

  public TransferOptions withKey(String key) {
    return new TransferOptions(timeout, order, key, keepOpen);
  }

  public TransferOptions keepingOpen() {
    return new TransferOptions(timeout, order, key, true);
  }
}
