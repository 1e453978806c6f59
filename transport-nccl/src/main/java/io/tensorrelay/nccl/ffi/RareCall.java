package io.tensorrelay.nccl.ffi;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.lang.invoke.MethodHandle;
import java.util.stream.Stream;

/// A downcall whose signature follows from its arguments, for functions that are called only to set
/// something up. Arguments are `Integer` or `Long`.
@SuppressWarnings("restricted")
public final class RareCall {
  private RareCall() {}

  public static int toInt(MemorySegment function, Object... arguments) {
    return (int) invoke(function, JAVA_INT, arguments);
  }

  public static long toLong(MemorySegment function, Object... arguments) {
    return (long) invoke(function, JAVA_LONG, arguments);
  }

  /// For a function that returns nothing: what is in the result's register is ignored.
  public static void run(MemorySegment function, Object... arguments) {
    var _ = toInt(function, arguments);
  }

  /// For a function that returns a structure of `count` ints.
  static int[] toInts(MemorySegment function, int count, Object... arguments) {
    MemoryLayout result = MemoryLayout.structLayout(MemoryLayout.sequenceLayout(count, JAVA_INT));
    return ((MemorySegment) invoke(function, result, arguments)).toArray(JAVA_INT);
  }

  private static Object invoke(MemorySegment function, MemoryLayout result, Object[] arguments) {
    MemoryLayout[] parameters =
        Stream.of(arguments)
            .map(argument -> argument instanceof Long ? JAVA_LONG : JAVA_INT)
            .toArray(MemoryLayout[]::new);
    MethodHandle handle =
        Linker.nativeLinker().downcallHandle(function, FunctionDescriptor.of(result, parameters));
    try {
      return (result instanceof ValueLayout ? handle : handle.bindTo(Arena.ofAuto()))
          .invokeWithArguments(arguments);
    } catch (Throwable thrown) {
      throw Calls.unchecked(thrown);
    }
  }
}
