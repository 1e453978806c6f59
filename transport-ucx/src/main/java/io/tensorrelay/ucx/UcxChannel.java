package io.tensorrelay.ucx;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.Network;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.tensor.Span;
import io.tensorrelay.ucx.Struct.Field;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandles;
import java.lang.ref.Reference;
import java.util.ArrayDeque;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/// A UCP worker with one endpoint.
///
/// Each link has a worker of its own, because a receive that has begun cannot be cancelled, and
/// only destroying its worker makes UCX let go. It also keeps peers out of each other's tags.
@SuppressWarnings("restricted")
final class UcxChannel implements NetworkChannel {
  private static final int THREAD_SERIALIZED = 1;
  private static final int ERROR_MODE_PEER = 1;
  private static final int CLOSE_FORCE = 1;
  private static final int ALWAYS_A_REQUEST = 1 << 16;
  private static final int MAX_LANES = 64;
  // Over TCP a step moves one segment, so this is about the 1 MiB that the loop copies in a turn.
  private static final int STEPS_PER_POLL = 16;
  private static final long DRAIN_NS = 1_000_000_000;
  private static final long DRAIN_PAUSE_NS = 100_000;
  private static final MemorySegment ON_ERROR = errorCallback();

  /// `request` is 0 for a send that was done at once.
  private record Move(long request, boolean isReceive, Span span, Runnable onDone) {}

  private final Ucp ucp;
  private final long worker;
  private final Arena arena = Arena.ofAuto();
  private final Struct parameters = Struct.in(arena);

  /// A `ucp_tag_recv_info_t`: the tag and the length.
  private final MemorySegment received = arena.allocate(JAVA_LONG, 2);

  /// Where UCX's callback leaves the status of a failed endpoint.
  private final MemorySegment endpointStatus = arena.allocate(JAVA_BYTE);

  private final ArrayDeque<Move> moves = new ArrayDeque<>();
  private long endpoint;

  UcxChannel(Ucp ucp, long context) {
    this.ucp = ucp;
    this.worker =
        ucp.create(
            "ucp_worker_create",
            context,
            parameters.setInt(Field.THREAD_MODE, THREAD_SERIALIZED).address());
  }

  @Override
  public byte[] address() {
    Struct attributes = Struct.in(arena).want(Field.WORKER_ADDRESS);
    ucp.call("ucp_worker_query", worker, attributes.address());
    long address = attributes.getLong(Field.WORKER_ADDRESS);
    try {
      return MemorySegment.ofAddress(address)
          .reinterpret(attributes.getLong(Field.WORKER_ADDRESS_BYTES))
          .toArray(JAVA_BYTE);
    } finally {
      ucp.run("ucp_worker_release_address", worker, address);
    }
  }

  @Override
  public void connect(byte[] peerAddress) {
    Struct wanted =
        Struct.in(arena)
            .setLong(Field.PEER_ADDRESS, arena.allocateFrom(JAVA_BYTE, peerAddress).address())
            // Without it UCX may abort the process when a peer dies.
            .setInt(Field.ERROR_MODE, ERROR_MODE_PEER)
            .setLong(Field.ERROR_CALLBACK, ON_ERROR.address())
            .setLong(Field.ERROR_ARGUMENT, endpointStatus.address());
    endpoint = ucp.create("ucp_ep_create", worker, wanted.address());
  }

  @Override
  public Path path() {
    // Each entry points to the names of a transport and of its device.
    MemorySegment names = arena.allocate(JAVA_LONG, 2 * MAX_LANES);
    Struct attributes =
        Struct.in(arena)
            .setLong(Field.LANES, names.address())
            .setInt(Field.LANE_COUNT, MAX_LANES)
            .setLong(Field.LANE_BYTES, 2 * Long.BYTES);
    ucp.call("ucp_ep_query", endpoint, attributes.address());
    return Lanes.judge(
        IntStream.range(0, attributes.getInt(Field.LANE_COUNT))
            .mapToObj(lane ->
                new Lanes.Lane(
                    Ucp.string(names.getAtIndex(JAVA_LONG, 2L * lane)),
                    Ucp.string(names.getAtIndex(JAVA_LONG, 2L * lane + 1))))
            .toList());
  }

  @Override
  public void send(long tag, Span source, long registration, Runnable onDone) {
    long described = describe(source, registration, 0);
    long request = ucp.send(endpoint, source.address(), source.bytes(), tag, described);
    add(new Move(request, false, source, onDone));
  }

  @Override
  public void receive(long tag, Span destination, long registration, Runnable onDone) {
    long described = describe(destination, registration, ALWAYS_A_REQUEST);
    long request = ucp.receive(worker, destination.address(), destination.bytes(), tag, described);
    add(new Move(request, true, destination, onDone));
  }

  private long describe(Span span, long registration, int flags) {
    parameters.reset(flags).setInt(Field.MEMORY_TYPE, span.isOnGpu() ? Ucp.CUDA : Ucp.HOST);
    if (registration != Network.UNREGISTERED) {
      parameters.setLong(Field.REGISTRATION, registration);
    }
    return parameters.address();
  }

  private void add(Move move) {
    if (Ucp.isError(move.request())) {
      ucp.check(nameOf(move), (int) move.request());
    }
    moves.add(move);
  }

  @Override
  public int poll() {
    int work = 0;
    while (work < STEPS_PER_POLL && ucp.progress(worker) > 0) {
      work++;
    }
    for (int left = moves.size(); left > 0; left--) {
      boolean done = isDone(moves.element());
      Move move = moves.remove();
      if (done) {
        work++;
        free(move.request());
        move.onDone().run();
      } else {
        moves.add(move);
      }
    }
    if (work == 0) {
      ucp.check("UCX's connection", endpointStatus.get(JAVA_BYTE, 0));
    }
    return work;
  }

  private boolean isDone(Move move) {
    if (move.request() == 0) {
      return true;
    }
    int status =
        move.isReceive()
            ? ucp.status(move.request(), received.address())
            : ucp.status(move.request());
    if (status == Ucp.IN_PROGRESS) {
      return false;
    }
    ucp.check(nameOf(move), status);
    if (move.isReceive() && received.getAtIndex(JAVA_LONG, 1) != move.span().bytes()) {
      throw new NativeFailureException("the peer sent fewer bytes than it had announced");
    }
    return true;
  }

  private static String nameOf(Move move) {
    return move.isReceive() ? "a receive in UCX" : "a send in UCX";
  }

  @Override
  public void close() {
    moves.stream()
        .filter(Move::isReceive)
        .forEach(move -> ucp.run("ucp_request_cancel", worker, move.request()));
    if (endpoint != 0) {
      Struct force = parameters.reset(0).setInt(Field.FLAGS, CLOSE_FORCE);
      drain(ucp.start("ucp_ep_close_nbx", endpoint, force.address()));
    }
    // This also waits for the copies that UCX has queued on a GPU.
    drain(ucp.start("ucp_worker_flush_nbx", worker, parameters.reset(0).address()));
    moves.forEach(move -> free(move.request()));
    try {
      ucp.run("ucp_worker_destroy", worker);
    } finally {
      // Until now UCX may have written to the status and to the moves' memory.
      Reference.reachabilityFence(this);
    }
    moves.clear();
  }

  private void drain(long request) {
    if (request == 0 || Ucp.isError(request)) {
      return;
    }
    long startNs = System.nanoTime();
    while (ucp.status(request) == Ucp.IN_PROGRESS && System.nanoTime() - startNs < DRAIN_NS) {
      if (ucp.progress(worker) == 0) {
        LockSupport.parkNanos(DRAIN_PAUSE_NS);
      }
    }
    free(request);
  }

  private void free(long request) {
    if (request != 0) {
      ucp.free(request);
    }
  }

  @SuppressWarnings({"UnusedMethod", "UnusedVariable"}) // UCX calls it, as a ucp_err_handler_cb_t.
  private static void onError(MemorySegment cell, long endpoint, byte status) {
    cell.reinterpret(1).set(JAVA_BYTE, 0, status);
  }

  private static MemorySegment errorCallback() {
    FunctionDescriptor signature = FunctionDescriptor.ofVoid(ADDRESS, JAVA_LONG, JAVA_BYTE);
    try {
      return Linker.nativeLinker()
          .upcallStub(
              MethodHandles.lookup()
                  .findStatic(UcxChannel.class, "onError", signature.toMethodType()),
              signature,
              Arena.global());
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("UcxChannel has lost its callback", e);
    }
  }
}
