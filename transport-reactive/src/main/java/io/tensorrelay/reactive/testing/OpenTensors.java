package io.tensorrelay.reactive.testing;

import io.tensorrelay.Relay;
import io.tensorrelay.reactive.engine.memory.Block;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.wire.Limits;
import io.tensorrelay.service.TensorPool;
import io.tensorrelay.tensor.TensorFactory;
import io.tensorrelay.tensor.TensorSpec;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Collectors;

/// The tensors of one rank that are open, and where each was made. Thread-safe.
final class OpenTensors implements Pool.Tracker {
  private static final int LISTED = 10;
  private static final String ENGINE = "io.tensorrelay.reactive.";

  private record Origin(TensorSpec spec, String place) {}

  private final Map<Block, Origin> open = new LinkedHashMap<>();

  @Override
  public synchronized void onTensor(Block block, TensorSpec spec) {
    open.put(block, new Origin(spec, place()));
  }

  @Override
  public synchronized void onRelease(Block block) {
    open.remove(block);
  }

  /// A line for each of the oldest.
  synchronized String describe() {
    return open.values().stream()
        .limit(LISTED)
        .map(origin -> "\n  " + Limits.printable(origin.spec.toString()) + ", " + origin.place)
        .collect(Collectors.joining("", "", open.size() > LISTED ? "\n  ..." : ""));
  }

  /// Work runs on the thread that causes it, so the application's call is somewhere on the stack.
  private static String place() {
    return StackWalker.getInstance(StackWalker.Option.RETAIN_CLASS_REFERENCE)
        .walk(frames -> {
          var callers = frames.dropWhile(OpenTensors::isMemory).iterator();
          boolean received = callers.next().getClassName().startsWith(ENGINE + "engine.receive.");
          while (callers.hasNext()) {
            StackWalker.StackFrame frame = callers.next();
            if (!isLibrary(frame.getDeclaringClass())) {
              return (received ? "received during " : "allocated at ")
                  + frame.toStackTraceElement();
            }
          }
          return received ? "received" : "allocated";
        });
  }

  private static boolean isMemory(StackWalker.StackFrame frame) {
    return frame.getDeclaringClass() == OpenTensors.class
        || frame.getClassName().startsWith(ENGINE + "engine.memory.");
  }

  private static boolean isLibrary(Class<?> type) {
    String name = type.getName();
    return name.startsWith("java.")
        || name.startsWith("reactor.")
        || type == Relay.class
        || type == TensorFactory.class
        || type == TensorPool.class
        || (name.startsWith(ENGINE) && isSameJar(type));
  }

  private static boolean isSameJar(Class<?> type) {
    return Objects.equals(
        type.getProtectionDomain().getCodeSource(),
        OpenTensors.class.getProtectionDomain().getCodeSource());
  }
}
