package io.tensorrelay.ucx;

import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.nccl.ffi.Library;
import io.tensorrelay.nccl.ffi.RareCall;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.util.Collections;

/// The functions of `ucp.h`. Pointers are `long`s. Thread-safe, as far as those functions are.
@SuppressWarnings("restricted")
final class Ucp {
  static final int OK = 0;
  static final int IN_PROGRESS = 1;

  /// `ucs_memory_type_t`.
  static final int HOST = 0;

  static final int CUDA = 1;

  /// The first that says which transports an endpoint uses.
  private static final int LEAST_MINOR = 14;

  private static final int LAST_ERROR = -100;
  private static final long WHOLE_TAG = -1;

  private static final MethodHandle ONE = handle(JAVA_BYTE, 1);
  private static final MethodHandle TWO = handle(JAVA_BYTE, 2);
  private static final MethodHandle PROGRESS = handle(JAVA_INT, 1);
  private static final MethodHandle SEND = handle(JAVA_LONG, 5);
  private static final MethodHandle RECEIVE = handle(JAVA_LONG, 6);

  private final Library library;
  private final String version;
  private final MemorySegment progress;
  private final MemorySegment send;
  private final MemorySegment receive;
  private final MemorySegment checkStatus;
  private final MemorySegment testReceive;
  private final MemorySegment free;

  Ucp(Library library) {
    this.library = library;
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment parts = arena.allocate(JAVA_INT, 3);
      long at = parts.address();
      run("ucp_get_version", at, at + Integer.BYTES, at + 2 * Integer.BYTES);
      int[] numbers = parts.toArray(JAVA_INT);
      this.version = numbers[0] + "." + numbers[1] + "." + numbers[2];
      if (numbers[0] == 1 && numbers[1] < LEAST_MINOR) {
        throw new NativeFailureException(
            "%s is UCX %s, and 1.%d or newer is needed: give the path of one in TENSOR_RELAY_UCX_LIBRARY"
                .formatted(library.location(), version, LEAST_MINOR));
      }
    }
    this.progress = library.function("ucp_worker_progress");
    this.send = library.function("ucp_tag_send_nbx");
    this.receive = library.function("ucp_tag_recv_nbx");
    this.checkStatus = library.function("ucp_request_check_status");
    this.testReceive = library.function("ucp_tag_recv_request_test");
    this.free = library.function("ucp_request_free");
  }

  String describe() {
    return version + ", " + library.location();
  }

  /// Calls a function that is rare and returns a status, and throws unless that is OK.
  void call(String function, Object... arguments) {
    // ucs_status_t is a packed enum, of one byte.
    check(function, (byte) RareCall.toInt(library.function(function), arguments));
  }

  /// The same for one whose last parameter takes the handle that it makes.
  long create(String function, long first, long second) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment handle = arena.allocate(JAVA_LONG);
      call(function, first, second, handle.address());
      return handle.get(JAVA_LONG, 0);
    }
  }

  /// Calls one that returns nothing.
  void run(String function, Object... arguments) {
    RareCall.run(library.function(function), arguments);
  }

  /// Calls one that returns a request, 0 or an error.
  long start(String function, Object... arguments) {
    return RareCall.toLong(library.function(function), arguments);
  }

  static boolean isError(long request) {
    return request < 0 && request >= LAST_ERROR;
  }

  void check(String what, int status) {
    if (status != OK) {
      throw new NativeFailureException(
          what + " failed: " + string(start("ucs_status_string", status)));
    }
  }

  static String string(long address) {
    return MemorySegment.ofAddress(address).reinterpret(Integer.MAX_VALUE).getString(0);
  }

  int progress(long worker) {
    try {
      return (int) PROGRESS.invokeExact(progress, worker);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  long send(long endpoint, long address, long bytes, long tag, long parameters) {
    try {
      return (long) SEND.invokeExact(send, endpoint, address, bytes, tag, parameters);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  long receive(long worker, long address, long bytes, long tag, long parameters) {
    try {
      return (long)
          RECEIVE.invokeExact(receive, worker, address, bytes, tag, WHOLE_TAG, parameters);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  int status(long request) {
    try {
      return (byte) ONE.invokeExact(checkStatus, request);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  /// The status of a receive. Once it is done, this fills a `ucp_tag_recv_info_t`.
  int status(long request, long info) {
    try {
      return (byte) TWO.invokeExact(testReceive, request, info);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  void free(long request) {
    try {
      var _ = (byte) ONE.invokeExact(free, request);
    } catch (Throwable thrown) {
      throw unchecked(thrown);
    }
  }

  private static MethodHandle handle(MemoryLayout result, int parameters) {
    return Linker.nativeLinker()
        .downcallHandle(
            FunctionDescriptor.of(
                result, Collections.nCopies(parameters, JAVA_LONG).toArray(MemoryLayout[]::new)));
  }

  private static RuntimeException unchecked(Throwable thrown) {
    if (thrown instanceof Error error) {
      throw error;
    }
    return thrown instanceof RuntimeException e ? e : new IllegalStateException(thrown);
  }
}
