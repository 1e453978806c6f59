package io.tensorrelay.nccl.ffi;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.nccl.comm.NcclTransport;
import io.tensorrelay.nccl.cuda.Gpu;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.SymmetricHeap;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.LongStream;

/// A stand-in for the CUDA driver and NCCL, for hardware and releases that tests cannot have. It
/// records each call, and those that it has no answer for succeed and do nothing.
@SuppressWarnings("restricted")
public final class StandIn {
  public static final int COMPUTE_MAJOR = 75;
  public static final int COMPUTE_MINOR = 76;
  public static final int HOST_POINTERS = 91;
  public static final int WIDE_OPERATIONS = 122;

  private static final int RELAXED = 2;
  private static final int NOT_READY = 600;
  private static final int CAPTURE_UNSUPPORTED = 900;
  private static final int ARGUMENTS = 6;

  /// Some of the calls that CUDA forbids during a capture in the global mode.
  private static final Set<String> UNSAFE =
      Set.of(
          "cuEventQuery",
          "cuStreamQuery",
          "cuStreamSynchronize",
          "cuMemAlloc_v2",
          "cuMemFree_v2",
          "cuMemHostAlloc",
          "cuMemHostRegister_v2",
          "cuMemHostUnregister");

  /// One call, with the registers that may have held its arguments.
  public record Invocation(String function, List<Long> arguments, Thread thread) {}

  public final List<Invocation> calls = new CopyOnWriteArrayList<>();
  public final Map<Integer, Integer> attributes =
      new HashMap<>(
          Map.of(COMPUTE_MAJOR, 9, COMPUTE_MINOR, 0, HOST_POINTERS, 1, WIDE_OPERATIONS, 1));
  public final ThreadLocal<Integer> captureMode = ThreadLocal.withInitial(() -> 0);

  /// The stream that some thread is capturing, or 0.
  public volatile long capturing;

  /// The events that have not fired.
  public final Set<Long> pending = ConcurrentHashMap.newKeySet();

  public volatile int ncclVersion = 22809;

  /// The `minCTAs` and `maxCTAs` of the last communicator.
  public volatile List<Integer> ctas = List.of();

  private final Library library = new Library("a stand-in", name -> Optional.of(stub(name)));
  private final AtomicLong handles = new AtomicLong(1L << 40);

  public Driver driver() {
    return new Driver(library);
  }

  public Nccl nccl() {
    return new Nccl(library);
  }

  public Gpu gpu() {
    return new Gpu(
        driver(),
        0,
        gpu ->
            new Gpu.Transports() {
              @Override
              public DeviceTransport transport(String name, Map<String, String> options) {
                return new NcclTransport(nccl(), gpu);
              }

              @Override
              public Optional<CollectiveLibrary> collectives(
                  String name, Map<String, String> options) {
                return Optional.empty();
              }

              @Override
              public Optional<SymmetricHeap> symmetric(String name, Map<String, String> options) {
                return Optional.empty();
              }
            });
  }

  public List<Invocation> callsOf(String function) {
    return calls.stream().filter(call -> call.function().equals(function)).toList();
  }

  private MemorySegment stub(String name) {
    MemoryLayout[] registers =
        Collections.nCopies(ARGUMENTS, JAVA_LONG).toArray(MemoryLayout[]::new);
    try {
      MethodHandle answer =
          MethodHandles.lookup()
              .bind(this, "answer", MethodType.methodType(int.class, String.class, long[].class))
              .bindTo(name)
              .asCollector(long[].class, ARGUMENTS);
      return Linker.nativeLinker()
          .upcallStub(answer, FunctionDescriptor.of(JAVA_INT, registers), Arena.global());
    } catch (ReflectiveOperationException e) {
      throw new LinkageError(name, e);
    }
  }

  int answer(String name, long[] with) {
    calls.add(new Invocation(name, LongStream.of(with).boxed().toList(), Thread.currentThread()));
    if (capturing != 0 && UNSAFE.contains(name) && captureMode.get() != RELAXED) {
      return CAPTURE_UNSUPPORTED;
    }
    if (name.equals("cuEventQuery") && pending.contains(with[0])) {
      return NOT_READY;
    }
    switch (name) {
      case "cuDeviceGetCount" -> at(with[0]).set(JAVA_INT, 0, 1);
      case "cuDeviceGetAttribute" -> at(with[0]).set(JAVA_INT, 0, attributes.get((int) with[1]));
      case "cuThreadExchangeStreamCaptureMode" -> {
        int before = captureMode.get();
        captureMode.set(at(with[0]).get(JAVA_INT, 0));
        at(with[0]).set(JAVA_INT, 0, before);
      }
      case "cuStreamIsCapturing" -> at(with[1]).set(JAVA_INT, 0, with[0] == capturing ? 1 : 0);
      case "cuMemHostAlloc" ->
          at(with[0]).set(JAVA_LONG, 0, Arena.global().allocate(with[1], 128).address());
      case "cuMemAlloc_v2", "cuStreamCreate", "cuStreamCreateWithPriority", "cuEventCreate" ->
          at(with[0]).set(JAVA_LONG, 0, handles.addAndGet(1L << 30));
      case "ncclGetVersion" -> at(with[0]).set(JAVA_INT, 0, ncclVersion);
      case "ncclCommInitRankConfig" -> {
        // On x86-64 the id goes on the stack, and elsewhere its address takes a register.
        MemorySegment config = at(with[System.getProperty("os.arch").equals("amd64") ? 3 : 4]);
        ctas = List.of(config.get(JAVA_INT, 24), config.get(JAVA_INT, 28));
      }
      default -> {}
    }
    return 0;
  }

  private static MemorySegment at(long address) {
    return MemorySegment.ofAddress(address).reinterpret(Integer.MAX_VALUE);
  }
}
