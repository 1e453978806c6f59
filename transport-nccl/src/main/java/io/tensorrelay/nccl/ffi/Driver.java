package io.tensorrelay.nccl.ffi;

import io.tensorrelay.RelayBuilder;
import io.tensorrelay.error.NativeFailureException;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.lang.foreign.ValueLayout;
import java.util.HexFormat;
import java.util.Map;

/// The CUDA driver API, with statuses turned into exceptions. Handles and pointers are `long`s.
///
/// Most methods act on the calling thread's current context.
public final class Driver {
  /// The size of an IPC memory handle.
  public static final int IPC_HANDLE_BYTES = Calls.IPC_HANDLE_BYTES;

  private static final int UUID_BYTES = 16;
  private static final int INVALID_VALUE = 1;
  private static final int OUT_OF_MEMORY = 2;
  private static final int NOT_READY = 600;
  private static final int CAPTURE_IMPLICIT = 906;
  private static final int STREAM_NON_BLOCKING = 1;
  // The driver clamps it to what the device has.
  private static final int HIGHEST_PRIORITY = -100;
  private static final int EVENT_DISABLE_TIMING = 2;
  private static final int HOST_PORTABLE_AND_MAPPED = 1 | 2;
  private static final int IPC_LAZY_ENABLE_PEER_ACCESS = 1;

  static final LibrarySearch SEARCH =
      new LibrarySearch(
          "the CUDA driver",
          "libcuda.so.1",
          RelayBuilder.CUDA_LIBRARY,
          "TENSOR_RELAY_CUDA_LIBRARY",
          UsualFolders::ofDriver);

  private static final LibrarySlot<Driver> SLOT = new LibrarySlot<>(SEARCH, "cuInit", Driver::new);

  /// What the driver can tell about a pointer.
  public enum Attribute {
    /// 1 for the host, 2 for a device.
    MEMORY_TYPE(2),
    DEVICE_ORDINAL(9),
    RANGE_START(11),
    RANGE_SIZE(12);

    private final int code;

    Attribute(int code) {
      this.code = code;
    }
  }

  private final MemorySegment cuInit;
  private final MemorySegment cuGetErrorName;
  private final MemorySegment cuGetErrorString;
  private final MemorySegment cuDeviceGetCount;
  private final MemorySegment cuDeviceGet;
  private final MemorySegment cuDeviceGetUuid;
  private final MemorySegment cuDevicePrimaryCtxRetain;
  private final MemorySegment cuCtxGetCurrent;
  private final MemorySegment cuCtxSetCurrent;
  private final MemorySegment cuCtxPushCurrent;
  private final MemorySegment cuCtxPopCurrent;
  private final MemorySegment cuMemAlloc;
  private final MemorySegment cuMemFree;
  private final MemorySegment cuMemHostAlloc;
  private final MemorySegment cuMemHostRegister;
  private final MemorySegment cuMemHostUnregister;
  private final MemorySegment cuMemGetAddressRange;
  private final MemorySegment cuPointerGetAttribute;
  private final MemorySegment cuMemcpyAsync;
  private final MemorySegment cuStreamCreate;
  private final MemorySegment cuStreamDestroy;
  private final MemorySegment cuStreamQuery;
  private final MemorySegment cuStreamSynchronize;
  private final MemorySegment cuStreamWriteValue64;
  private final MemorySegment cuStreamCreateWithPriority;
  private final MemorySegment cuModuleLoadData;
  private final MemorySegment cuModuleGetFunction;
  private final MemorySegment cuLaunchKernel;
  private final MemorySegment cuEventCreate;
  private final MemorySegment cuEventRecord;
  private final MemorySegment cuStreamWaitEvent;
  private final MemorySegment cuStreamBatchMemOp;
  private final MemorySegment cuEventQuery;
  private final MemorySegment cuEventDestroy;
  private final MemorySegment cuIpcGetMemHandle;
  private final MemorySegment cuIpcOpenMemHandle;
  private final MemorySegment cuIpcCloseMemHandle;
  private final MemorySegment cuDeviceGetAttribute;
  private final MemorySegment cuThreadExchangeStreamCaptureMode;
  private final MemorySegment cuStreamIsCapturing;
  private final MemorySegment cuMemsetD8Async;

  Driver(Library library) {
    cuInit = library.function("cuInit");
    cuGetErrorName = library.function("cuGetErrorName");
    cuGetErrorString = library.function("cuGetErrorString");
    cuDeviceGetCount = library.function("cuDeviceGetCount");
    cuDeviceGet = library.function("cuDeviceGet");
    cuDeviceGetUuid = library.function("cuDeviceGetUuid_v2");
    cuDevicePrimaryCtxRetain = library.function("cuDevicePrimaryCtxRetain");
    cuCtxGetCurrent = library.function("cuCtxGetCurrent");
    cuCtxSetCurrent = library.function("cuCtxSetCurrent");
    cuCtxPushCurrent = library.function("cuCtxPushCurrent_v2");
    cuCtxPopCurrent = library.function("cuCtxPopCurrent_v2");
    cuMemAlloc = library.function("cuMemAlloc_v2");
    cuMemFree = library.function("cuMemFree_v2");
    cuMemHostAlloc = library.function("cuMemHostAlloc");
    cuMemHostRegister = library.function("cuMemHostRegister_v2");
    cuMemHostUnregister = library.function("cuMemHostUnregister");
    cuMemGetAddressRange = library.function("cuMemGetAddressRange_v2");
    cuPointerGetAttribute = library.function("cuPointerGetAttribute");
    cuMemcpyAsync = library.function("cuMemcpyAsync");
    cuStreamCreate = library.function("cuStreamCreate");
    cuStreamDestroy = library.function("cuStreamDestroy_v2");
    cuStreamQuery = library.function("cuStreamQuery");
    cuStreamSynchronize = library.function("cuStreamSynchronize");
    cuStreamWriteValue64 = library.function("cuStreamWriteValue64_v2");
    cuStreamCreateWithPriority = library.function("cuStreamCreateWithPriority");
    cuModuleLoadData = library.function("cuModuleLoadData");
    cuModuleGetFunction = library.function("cuModuleGetFunction");
    cuLaunchKernel = library.function("cuLaunchKernel");
    cuEventCreate = library.function("cuEventCreate");
    cuEventRecord = library.function("cuEventRecord");
    cuStreamWaitEvent = library.function("cuStreamWaitEvent");
    cuStreamBatchMemOp = library.function("cuStreamBatchMemOp_v2");
    cuEventQuery = library.function("cuEventQuery");
    cuEventDestroy = library.function("cuEventDestroy_v2");
    cuIpcGetMemHandle = library.function("cuIpcGetMemHandle");
    cuIpcOpenMemHandle = library.function("cuIpcOpenMemHandle_v2");
    cuIpcCloseMemHandle = library.function("cuIpcCloseMemHandle");
    cuDeviceGetAttribute = library.function("cuDeviceGetAttribute");
    cuThreadExchangeStreamCaptureMode = library.function("cuThreadExchangeStreamCaptureMode");
    cuStreamIsCapturing = library.function("cuStreamIsCapturing");
    cuMemsetD8Async = library.function("cuMemsetD8Async");
    check(Calls.invoke(cuInit, 0), "no usable GPU: cuInit of " + library.location());
  }

  /// The process's driver, loaded and initialised on first use.
  public static Driver load(Map<String, String> options) {
    return SLOT.get(options, System.getenv());
  }

  public int deviceCount() {
    try (Out count = new Out()) {
      check(Calls.invoke(cuDeviceGetCount, count.address()), "cuDeviceGetCount");
      return count.asInt();
    }
  }

  private int device(int ordinal) {
    try (Out device = new Out()) {
      check(Calls.invoke(cuDeviceGet, device.address(), ordinal), "cuDeviceGet");
      return device.asInt();
    }
  }

  /// In hexadecimal. Each MIG instance has its own.
  public String deviceUuid(int ordinal) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment uuid = arena.allocate(UUID_BYTES);
      check(Calls.invoke(cuDeviceGetUuid, uuid.address(), device(ordinal)), "cuDeviceGetUuid");
      return HexFormat.of().formatHex(uuid.toArray(ValueLayout.JAVA_BYTE));
    }
  }

  int deviceAttribute(int code, int ordinal) {
    try (Out value = new Out()) {
      check(
          Calls.invoke(cuDeviceGetAttribute, value.address(), code, device(ordinal)),
          "cuDeviceGetAttribute");
      return value.asInt();
    }
  }

  /// Sets the thread's `CUstreamCaptureMode`, and returns the one before, through `scratch`.
  public int exchangeCaptureMode(int mode, MemorySegment scratch) {
    scratch.set(ValueLayout.JAVA_INT, 0, mode);
    check(
        Calls.invoke(cuThreadExchangeStreamCaptureMode, scratch.address()),
        "cuThreadExchangeStreamCaptureMode");
    return scratch.get(ValueLayout.JAVA_INT, 0);
  }

  /// Whether work on the stream would go into a graph, or break one. The legacy stream does that
  /// while a blocking stream is captured. Asking harms no capture.
  public boolean isCapturing(long stream) {
    try (Out state = new Out()) {
      int status = Calls.invoke(cuStreamIsCapturing, stream, state.address());
      check(status == CAPTURE_IMPLICIT ? 0 : status, "cuStreamIsCapturing");
      return status == CAPTURE_IMPLICIT || state.asInt() != 0;
    }
  }

  public long retainPrimaryContext(int ordinal) {
    try (Out context = new Out()) {
      check(
          Calls.invoke(cuDevicePrimaryCtxRetain, context.address(), device(ordinal)),
          "cuDevicePrimaryCtxRetain");
      return context.asLong();
    }
  }

  /// The thread's context, or 0. It is returned through `scratch`, so that nothing is allocated.
  public long currentContext(MemorySegment scratch) {
    check(Calls.invoke(cuCtxGetCurrent, scratch.address()), "cuCtxGetCurrent");
    return scratch.get(ValueLayout.JAVA_LONG, 0);
  }

  public void setContext(long context) {
    check(Calls.invoke(cuCtxSetCurrent, context), "cuCtxSetCurrent");
  }

  public void pushContext(long context) {
    check(Calls.invoke(cuCtxPushCurrent, context), "cuCtxPushCurrent");
  }

  public void popContext() {
    check(Calls.invoke(cuCtxPopCurrent, 0L), "cuCtxPopCurrent");
  }

  /// Device memory, or 0 if there is no room.
  public long allocate(long bytes) {
    try (Out address = new Out()) {
      int status = Calls.invoke(cuMemAlloc, address.address(), bytes);
      if (status == OUT_OF_MEMORY) {
        return 0;
      }
      check(status, "cuMemAlloc", bytes);
      return address.asLong();
    }
  }

  public void free(long address) {
    check(Calls.invoke(cuMemFree, address), "cuMemFree");
  }

  /// Pinned host memory that has the same address on every GPU, and is never freed.
  @SuppressWarnings("restricted")
  public MemorySegment allocatePinned(long bytes) {
    try (Out address = new Out()) {
      check(
          Calls.invoke(cuMemHostAlloc, address.address(), bytes, HOST_PORTABLE_AND_MAPPED),
          "cuMemHostAlloc",
          bytes);
      return MemorySegment.ofAddress(address.asLong()).reinterpret(bytes);
    }
  }

  public void pin(long address, long bytes) {
    check(
        Calls.invoke(cuMemHostRegister, address, bytes, HOST_PORTABLE_AND_MAPPED),
        "cuMemHostRegister",
        bytes);
  }

  public void unpin(long address) {
    check(Calls.invoke(cuMemHostUnregister, address), "cuMemHostUnregister");
  }

  /// The bytes from `address` to the end of its allocation or mapping.
  public long bytesFrom(long address) {
    try (Out base = new Out();
        Out size = new Out()) {
      check(
          Calls.invoke(cuMemGetAddressRange, base.address(), size.address(), address),
          "cuMemGetAddressRange");
      return base.asLong() + size.asLong() - address;
    }
  }

  /// An attribute of a pointer, or -1 if the driver does not know the pointer.
  public long attribute(Attribute attribute, long address) {
    try (Out value = new Out()) {
      int status = Calls.invoke(cuPointerGetAttribute, value.address(), attribute.code, address);
      if (status == INVALID_VALUE) {
        return -1;
      }
      check(status, "cuPointerGetAttribute");
      return value.asLong();
    }
  }

  public void copy(long destination, long source, long bytes, long stream) {
    check(Calls.invoke(cuMemcpyAsync, destination, source, bytes, stream), "cuMemcpyAsync", bytes);
  }

  public void clear(long address, long bytes, long stream) {
    check(Calls.invoke(cuMemsetD8Async, address, 0, bytes, stream), "cuMemsetD8Async", bytes);
  }

  /// A stream that does not synchronise with the default stream.
  public long createStream() {
    try (Out stream = new Out()) {
      check(Calls.invoke(cuStreamCreate, stream.address(), STREAM_NON_BLOCKING), "cuStreamCreate");
      return stream.asLong();
    }
  }

  /// As [#createStream()], with the highest priority.
  public long createUrgentStream() {
    try (Out stream = new Out()) {
      check(
          Calls.invoke(
              cuStreamCreateWithPriority, stream.address(), STREAM_NON_BLOCKING, HIGHEST_PRIORITY),
          "cuStreamCreateWithPriority");
      return stream.asLong();
    }
  }

  /// Compiles and loads PTX text.
  public long loadModule(String ptx) {
    try (Arena arena = Arena.ofConfined();
        Out module = new Out()) {
      check(
          Calls.invoke(cuModuleLoadData, module.address(), arena.allocateFrom(ptx).address()),
          "cuModuleLoadData");
      return module.asLong();
    }
  }

  public long function(long module, String name) {
    try (Arena arena = Arena.ofConfined();
        Out function = new Out()) {
      check(
          Calls.invoke(
              cuModuleGetFunction, function.address(), module, arena.allocateFrom(name).address()),
          "cuModuleGetFunction");
      return function.asLong();
    }
  }

  /// Launches a kernel. `parameters` points to the addresses of its arguments, which are read now.
  public void launch(
      long function, int gridX, int gridY, int threads, long stream, long parameters) {
    check(
        Calls.launch(cuLaunchKernel, function, gridX, gridY, threads, stream, parameters),
        "cuLaunchKernel");
  }

  public void destroyStream(long stream) {
    check(Calls.invoke(cuStreamDestroy, stream), "cuStreamDestroy");
  }

  /// Whether the stream's work is done. Throws if it has failed.
  public boolean isStreamIdle(long stream) {
    return isReady(Calls.invoke(cuStreamQuery, stream), "cuStreamQuery");
  }

  public void synchronize(long stream) {
    check(Calls.invoke(cuStreamSynchronize, stream), "cuStreamSynchronize");
  }

  /// Queues a store that becomes visible after everything queued before it.
  public void writeValue(long stream, long address, long value) {
    check(Calls.invoke(cuStreamWriteValue64, stream, address, value, 0), "cuStreamWriteValue64");
  }

  /// Queues `count` of the `CUstreamBatchMemOpParams` at this address.
  public void batchMemoryOperations(long stream, int count, long operations) {
    check(Calls.invoke(cuStreamBatchMemOp, stream, count, operations, 0), "cuStreamBatchMemOp");
  }

  public long createEvent() {
    try (Out event = new Out()) {
      check(Calls.invoke(cuEventCreate, event.address(), EVENT_DISABLE_TIMING), "cuEventCreate");
      return event.asLong();
    }
  }

  public void recordEvent(long event, long stream) {
    check(Calls.invoke(cuEventRecord, event, stream), "cuEventRecord");
  }

  /// Holds the stream's later work until the event, as last recorded, has fired.
  public void awaitEvent(long stream, long event) {
    check(Calls.invoke(cuStreamWaitEvent, stream, event, 0), "cuStreamWaitEvent");
  }

  public boolean hasFired(long event) {
    return isReady(Calls.invoke(cuEventQuery, event), "cuEventQuery");
  }

  public void destroyEvent(long event) {
    check(Calls.invoke(cuEventDestroy, event), "cuEventDestroy");
  }

  public byte[] exportMemory(long address) {
    try (Arena arena = Arena.ofConfined()) {
      MemorySegment handle = arena.allocate(IPC_HANDLE_BYTES, Long.BYTES);
      check(Calls.invoke(cuIpcGetMemHandle, handle.address(), address), "cuIpcGetMemHandle");
      return handle.toArray(ValueLayout.JAVA_BYTE);
    }
  }

  public long mapMemory(byte[] handle) {
    try (Arena arena = Arena.ofConfined();
        Out address = new Out()) {
      MemorySegment value = arena.allocateFrom(ValueLayout.JAVA_BYTE, handle);
      check(
          Calls.invoke(cuIpcOpenMemHandle, address.address(), value, IPC_LAZY_ENABLE_PEER_ACCESS),
          "cuIpcOpenMemHandle");
      return address.asLong();
    }
  }

  public void unmapMemory(long address) {
    check(Calls.invoke(cuIpcCloseMemHandle, address), "cuIpcCloseMemHandle");
  }

  private boolean isReady(int status, String call) {
    check(status == NOT_READY ? 0 : status, call);
    return status == 0;
  }

  private void check(int status, String call) {
    if (status != 0) {
      throw failure(status, call);
    }
  }

  private void check(int status, String call, long bytes) {
    if (status != 0) {
      throw failure(status, call + " of " + bytes + " bytes");
    }
  }

  private NativeFailureException failure(int status, String call) {
    return new NativeFailureException(
        call
            + " failed with "
            + describe(cuGetErrorName, status)
            + " ("
            + status
            + "): "
            + describe(cuGetErrorString, status));
  }

  private static String describe(MemorySegment function, int status) {
    try (Out text = new Out()) {
      return Calls.invoke(function, status, text.address()) == 0
          ? Calls.string(text.asLong())
          : "an unknown error";
    }
  }
}
