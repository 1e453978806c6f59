package io.tensorrelay.reactive.ranks.store;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.function.Consumer;
import org.jspecify.annotations.Nullable;

/// A server's values, queues and waiters. Confined to its event loop. Stored arrays never change.
final class Table {
  /// Roughly what the heap spends on an entry beside its bytes.
  private static final int ENTRY_BYTES = 128;

  private final long capacity;
  private final Map<String, byte[]> values = new HashMap<>();
  private final Map<String, Queue<byte[]>> queues = new HashMap<>();
  private final Map<String, Set<Waiter>> waiters = new HashMap<>();
  private long used;

  /// Waits until each of its keys exists or, for a barrier, has counted up to `threshold`.
  static final class Waiter {
    private final Set<String> missing;
    private final @Nullable Long threshold;
    private final Consumer<Waiter> onRelease;

    Waiter(List<String> keys, @Nullable Long threshold, Consumer<Waiter> onRelease) {
      this.missing = new HashSet<>(keys);
      this.threshold = threshold;
      this.onRelease = onRelease;
    }
  }

  Table(long capacity) {
    this.capacity = capacity;
  }

  long capacity() {
    return capacity;
  }

  /// The value, which is empty for an absent key.
  byte[] get(String key) {
    return values.getOrDefault(key, new byte[0]);
  }

  boolean exists(String key) {
    return values.containsKey(key) || queues.containsKey(key);
  }

  Set<String> keys() {
    return values.keySet();
  }

  void set(String key, byte[] value) {
    charge(cost(key, value) - cost(key, values.get(key)));
    values.put(key, value);
    wake(key, Integer.MAX_VALUE);
  }

  void append(String key, byte[] more) {
    byte[] old = get(key);
    byte[] joined = Arrays.copyOf(old, old.length + more.length);
    System.arraycopy(more, 0, joined, old.length, more.length);
    set(key, joined);
  }

  byte[] compareAndSet(String key, byte[] expected, byte[] desired) {
    if (Arrays.equals(get(key), expected)) {
      set(key, desired);
      return desired;
    }
    return values.getOrDefault(key, expected);
  }

  long add(String key, long delta) {
    Long count = counter(key);
    if (count == null) {
      throw new ProtocolViolation("it added to a value that is not a number");
    }
    set(key, Long.toString(count + delta).getBytes(ISO_8859_1));
    return count + delta;
  }

  private @Nullable Long counter(String key) {
    byte[] text = values.get(key);
    try {
      return text == null ? 0 : Long.parseLong(new String(text, ISO_8859_1).strip());
    } catch (NumberFormatException e) {
      return null;
    }
  }

  boolean delete(String key) {
    byte[] old = values.remove(key);
    used -= cost(key, old);
    return old != null;
  }

  void push(String key, byte[] value) {
    charge(cost(key, value));
    queues.computeIfAbsent(key, _ -> new ArrayDeque<>()).add(value);
    // PyTorch's blocking pop fails if it is woken for an element that another has taken.
    wake(key, 1);
  }

  byte @Nullable [] pop(String key) {
    Queue<byte[]> queue = queues.get(key);
    if (queue == null) {
      return null;
    }
    byte[] head = queue.remove();
    used -= cost(key, head);
    if (queue.isEmpty()) {
      queues.remove(key);
    }
    return head;
  }

  int queueLength(String key) {
    Queue<byte[]> queue = queues.get(key);
    return queue == null ? 0 : queue.size();
  }

  /// Releases the waiter now, or once it is satisfied.
  void await(Waiter waiter) {
    waiter.missing.removeIf(key -> satisfies(key, waiter));
    charge(waiter.missing.stream().mapToLong(Table::cost).sum());
    for (String key : waiter.missing) {
      waiters.computeIfAbsent(key, _ -> new LinkedHashSet<>()).add(waiter);
    }
    if (waiter.missing.isEmpty()) {
      waiter.onRelease.accept(waiter);
    }
  }

  void cancel(Waiter waiter) {
    List.copyOf(waiter.missing).forEach(key -> strike(key, waiter));
  }

  private void wake(String key, int most) {
    List<Waiter> due =
        waiters.getOrDefault(key, Set.of()).stream()
            .filter(waiter -> satisfies(key, waiter))
            .limit(most)
            .toList();
    for (Waiter waiter : due) {
      if (strike(key, waiter) && waiter.missing.isEmpty()) {
        waiter.onRelease.accept(waiter);
      }
    }
  }

  private boolean strike(String key, Waiter waiter) {
    waiter.missing.remove(key);
    Set<Waiter> others = waiters.get(key);
    if (others == null || !others.remove(waiter)) {
      return false;
    }
    used -= cost(key);
    if (others.isEmpty()) {
      waiters.remove(key);
    }
    return true;
  }

  private boolean satisfies(String key, Waiter waiter) {
    if (waiter.threshold == null) {
      return exists(key);
    }
    Long count = counter(key);
    return count != null && count >= waiter.threshold;
  }

  /// Counts bytes against the capacity, or gives them back if they are negative.
  void charge(long bytes) {
    if (bytes > capacity - used) {
      throw new ProtocolViolation("the store is full, at " + capacity + " bytes");
    }
    used += bytes;
  }

  private static long cost(String key) {
    return ENTRY_BYTES + (long) key.length();
  }

  private static long cost(String key, byte @Nullable [] value) {
    return value == null ? 0 : cost(key) + value.length;
  }
}
