package io.tensorrelay.nccl.ffi;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;

/// Downcalls, one for each C signature in use. Every function returns an `int` status.
///
/// The function's address is an argument, so the handles are constants although the libraries are
/// chosen at run time. The arguments' types choose the overload: pass an `int` only where C has
/// one, a `long` for a 64-bit integer or pointer, and a segment for a structure passed by value. A
/// long signature is named after one function that has it.
@SuppressWarnings("restricted")
final class Calls {
  static final int IPC_HANDLE_BYTES = 64;
  static final int UNIQUE_ID_BYTES = 128;

  private static final MethodHandle NO_ARGUMENTS = handle();
  private static final MethodHandle INT = handle(JAVA_INT);
  private static final MethodHandle LONG = handle(JAVA_LONG);
  private static final MethodHandle INT_LONG = handle(JAVA_INT, JAVA_LONG);
  private static final MethodHandle LONG_INT = handle(JAVA_LONG, JAVA_INT);
  private static final MethodHandle LONG_LONG = handle(JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LONG_INT_INT = handle(JAVA_LONG, JAVA_INT, JAVA_INT);
  private static final MethodHandle LAUNCH =
      handle(
          JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT,
          JAVA_LONG, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LONG_INT_LONG = handle(JAVA_LONG, JAVA_INT, JAVA_LONG);
  private static final MethodHandle LONG_LONG_INT = handle(JAVA_LONG, JAVA_LONG, JAVA_INT);
  private static final MethodHandle LONG_LONG_LONG = handle(JAVA_LONG, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LONG_LONG_LONG_INT =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT);
  private static final MethodHandle LONG_LONG_LONG_LONG =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle SEND =
      handle(JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle COMM_SPLIT =
      handle(JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle ALL_GATHER =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle ALL_REDUCE =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle REDUCE =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LONG_INT_LONG_INT =
      handle(JAVA_LONG, JAVA_INT, JAVA_LONG, JAVA_INT);
  private static final MethodHandle LONG_INT_LONG_LONG =
      handle(JAVA_LONG, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle IPC_OPEN =
      handle(JAVA_LONG, opaque(IPC_HANDLE_BYTES), JAVA_INT);
  private static final MethodHandle COMM_INIT =
      handle(JAVA_LONG, JAVA_INT, opaque(UNIQUE_ID_BYTES), JAVA_INT, JAVA_LONG);
  private static final MethodHandle TEXT =
      Linker.nativeLinker().downcallHandle(FunctionDescriptor.of(ADDRESS, JAVA_LONG));

  private Calls() {}

  static int invoke(MemorySegment function) {
    try {
      return (int) NO_ARGUMENTS.invokeExact(function);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, int a) {
    try {
      return (int) INT.invokeExact(function, a);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a) {
    try {
      return (int) LONG.invokeExact(function, a);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, int a, long b) {
    try {
      return (int) INT_LONG.invokeExact(function, a, b);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b) {
    try {
      return (int) LONG_INT.invokeExact(function, a, b);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b) {
    try {
      return (int) LONG_LONG.invokeExact(function, a, b);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b, int c) {
    try {
      return (int) LONG_INT_INT.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b, long c) {
    try {
      return (int) LONG_INT_LONG.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b, long c, int d) {
    try {
      return (int) LONG_INT_LONG_INT.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b, long c, long d) {
    try {
      return (int) LONG_INT_LONG_LONG.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, int c) {
    try {
      return (int) LONG_LONG_INT.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, long c) {
    try {
      return (int) LONG_LONG_LONG.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, long c, int d) {
    try {
      return (int) LONG_LONG_LONG_INT.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, long c, long d) {
    try {
      return (int) LONG_LONG_LONG_LONG.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b, int c, long d, long e) {
    try {
      return (int) COMM_SPLIT.invokeExact(function, a, b, c, d, e);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, long c, int d, long e, long f) {
    try {
      return (int) ALL_GATHER.invokeExact(function, a, b, c, d, e, f);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, long c, int d, int e, long f, long g) {
    try {
      return (int) ALL_REDUCE.invokeExact(function, a, b, c, d, e, f, g);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(
      MemorySegment function, long a, long b, long c, int d, int e, int f, long g, long h) {
    try {
      return (int) REDUCE.invokeExact(function, a, b, c, d, e, f, g, h);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, long b, int c, int d, long e, long f) {
    try {
      return (int) SEND.invokeExact(function, a, b, c, d, e, f);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, MemorySegment b, int c) {
    try {
      return (int) IPC_OPEN.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int invoke(MemorySegment function, long a, int b, MemorySegment c, int d, long e) {
    try {
      return (int) COMM_INIT.invokeExact(function, a, b, c, d, e);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  /// The signature of `cuLaunchKernel`, for a flat grid of one-dimensional blocks.
  static int launch(
      MemorySegment function,
      long kernel,
      int x,
      int y,
      int threads,
      long stream,
      long parameters) {
    try {
      return (int)
          LAUNCH.invokeExact(function, kernel, x, y, 1, threads, 1, 1, 0, stream, parameters, 0L);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  /// Calls a function of one integer or pointer that returns a C string instead of a status.
  static String text(MemorySegment function, long a) {
    try {
      return string(((MemorySegment) TEXT.invokeExact(function, a)).address());
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static String string(long address) {
    return address == 0
        ? ""
        : MemorySegment.ofAddress(address).reinterpret(Long.MAX_VALUE).getString(0);
  }

  private static MethodHandle handle(MemoryLayout... parameters) {
    return Linker.nativeLinker().downcallHandle(FunctionDescriptor.of(JAVA_INT, parameters));
  }

  private static MemoryLayout opaque(int bytes) {
    return MemoryLayout.structLayout(MemoryLayout.sequenceLayout(bytes, JAVA_BYTE));
  }

  static RuntimeException unchecked(Throwable thrown) {
    if (thrown instanceof Error error) {
      throw error;
    }
    return thrown instanceof RuntimeException e ? e : new IllegalStateException(thrown);
  }
}
