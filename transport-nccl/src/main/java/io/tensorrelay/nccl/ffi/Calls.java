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
/// chosen at run time. A name spells the parameters: `i` is an `int`, `l` a 64-bit integer or
/// pointer, and `s` a structure passed by value.
@SuppressWarnings("restricted")
final class Calls {
  static final int IPC_HANDLE_BYTES = 64;
  static final int UNIQUE_ID_BYTES = 128;

  private static final MethodHandle NONE = handle();
  private static final MethodHandle I = handle(JAVA_INT);
  private static final MethodHandle L = handle(JAVA_LONG);
  private static final MethodHandle IL = handle(JAVA_INT, JAVA_LONG);
  private static final MethodHandle LI = handle(JAVA_LONG, JAVA_INT);
  private static final MethodHandle LL = handle(JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LII = handle(JAVA_LONG, JAVA_INT, JAVA_INT);
  private static final MethodHandle LAUNCH =
      handle(
          JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_INT,
          JAVA_LONG, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LIL = handle(JAVA_LONG, JAVA_INT, JAVA_LONG);
  private static final MethodHandle LLI = handle(JAVA_LONG, JAVA_LONG, JAVA_INT);
  private static final MethodHandle LLL = handle(JAVA_LONG, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LLLI = handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT);
  private static final MethodHandle LLLL = handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LLIILL =
      handle(JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LIILL =
      handle(JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LLLILL =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LLLIILL =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LLLIIILL =
      handle(JAVA_LONG, JAVA_LONG, JAVA_LONG, JAVA_INT, JAVA_INT, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LILI = handle(JAVA_LONG, JAVA_INT, JAVA_LONG, JAVA_INT);
  private static final MethodHandle LILL = handle(JAVA_LONG, JAVA_INT, JAVA_LONG, JAVA_LONG);
  private static final MethodHandle LSI = handle(JAVA_LONG, opaque(IPC_HANDLE_BYTES), JAVA_INT);
  private static final MethodHandle LISIL =
      handle(JAVA_LONG, JAVA_INT, opaque(UNIQUE_ID_BYTES), JAVA_INT, JAVA_LONG);
  private static final MethodHandle TEXT =
      Linker.nativeLinker().downcallHandle(FunctionDescriptor.of(ADDRESS, JAVA_LONG));

  private Calls() {}

  static int none(MemorySegment function) {
    try {
      return (int) NONE.invokeExact(function);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int i(MemorySegment function, int a) {
    try {
      return (int) I.invokeExact(function, a);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int l(MemorySegment function, long a) {
    try {
      return (int) L.invokeExact(function, a);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int il(MemorySegment function, int a, long b) {
    try {
      return (int) IL.invokeExact(function, a, b);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int li(MemorySegment function, long a, int b) {
    try {
      return (int) LI.invokeExact(function, a, b);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int ll(MemorySegment function, long a, long b) {
    try {
      return (int) LL.invokeExact(function, a, b);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lii(MemorySegment function, long a, int b, int c) {
    try {
      return (int) LII.invokeExact(function, a, b, c);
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

  static int lil(MemorySegment function, long a, int b, long c) {
    try {
      return (int) LIL.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lili(MemorySegment function, long a, int b, long c, int d) {
    try {
      return (int) LILI.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lill(MemorySegment function, long a, int b, long c, long d) {
    try {
      return (int) LILL.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lli(MemorySegment function, long a, long b, int c) {
    try {
      return (int) LLI.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lll(MemorySegment function, long a, long b, long c) {
    try {
      return (int) LLL.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int llli(MemorySegment function, long a, long b, long c, int d) {
    try {
      return (int) LLLI.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int llll(MemorySegment function, long a, long b, long c, long d) {
    try {
      return (int) LLLL.invokeExact(function, a, b, c, d);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int liill(MemorySegment function, long a, int b, int c, long d, long e) {
    try {
      return (int) LIILL.invokeExact(function, a, b, c, d, e);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lllill(MemorySegment function, long a, long b, long c, int d, long e, long f) {
    try {
      return (int) LLLILL.invokeExact(function, a, b, c, d, e, f);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int llliill(MemorySegment function, long a, long b, long c, int d, int e, long f, long g) {
    try {
      return (int) LLLIILL.invokeExact(function, a, b, c, d, e, f, g);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int llliiill(
      MemorySegment function, long a, long b, long c, int d, int e, int f, long g, long h) {
    try {
      return (int) LLLIIILL.invokeExact(function, a, b, c, d, e, f, g, h);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lliill(MemorySegment function, long a, long b, int c, int d, long e, long f) {
    try {
      return (int) LLIILL.invokeExact(function, a, b, c, d, e, f);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lsi(MemorySegment function, long a, MemorySegment b, int c) {
    try {
      return (int) LSI.invokeExact(function, a, b, c);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  static int lisil(MemorySegment function, long a, int b, MemorySegment c, int d, long e) {
    try {
      return (int) LISIL.invokeExact(function, a, b, c, d, e);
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
