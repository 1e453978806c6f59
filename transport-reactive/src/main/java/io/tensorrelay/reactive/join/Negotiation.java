package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Transport;
import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.memory.Allocation;
import io.tensorrelay.reactive.memory.Staging;
import io.tensorrelay.reactive.net.SocketPipe;
import io.tensorrelay.reactive.route.DirectRoute;
import io.tensorrelay.reactive.route.MappedRoute;
import io.tensorrelay.reactive.route.Mapper;
import io.tensorrelay.reactive.route.Route;
import io.tensorrelay.reactive.route.RouteContext;
import io.tensorrelay.reactive.route.Routes;
import io.tensorrelay.reactive.route.TcpRoute;
import io.tensorrelay.reactive.shm.Lane;
import io.tensorrelay.reactive.shm.RingPipe;
import io.tensorrelay.reactive.shm.SharedDirectory;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.transfer.Peer;
import io.tensorrelay.reactive.transfer.Wiring;
import io.tensorrelay.reactive.wire.FrameWriter;
import io.tensorrelay.reactive.wire.Pipe;
import io.tensorrelay.reactive.wire.ProtocolException;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Region;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.BiFunction;
import org.jspecify.annotations.Nullable;

/// Chooses the pipe and the routes to one peer by trying them, best first. Blocks.
final class Negotiation {
  private record DirectEnd(Lane lane, Map<Long, Region> lent) {}

  /// Where relays in this JVM leave their ends for each other during a handshake.
  private static final Map<String, DirectEnd> DIRECT_ENDS = new ConcurrentHashMap<>();

  private static final String BY_NAME = "asked for by name";

  /// What the two ends of an `shm` link take of shared memory.
  private static final long SHM_LINK_BYTES = 2 * (Staging.HOST_BYTES + Lane.BYTES);

  private final Host host;
  private final Hardware hardware;
  private final SharedMemory shared;
  private final Greeting greeting;
  private final Talks talks;
  private final FrameWriter out = new FrameWriter();
  private @Nullable Lane outLane;
  private @Nullable Lane inLane;
  private @Nullable Staging hostStaging;

  Negotiation(Host host, Hardware hardware, SharedMemory shared, Greeting greeting, Talks talks) {
    this.host = host;
    this.hardware = hardware;
    this.shared = shared;
    this.greeting = greeting;
    this.talks = talks;
  }

  /// Negotiates, and has `adopt` make the link on the loop.
  Link run(BiFunction<Wiring, Pipe, Link> adopt) {
    Hello own = greeting.own();
    Hello peer = greeting.peer();
    String transport = own.transportWith(peer);
    boolean linked = false;
    try {
      Routes routes = choose(transport);
      // Nothing but link frames and doorbells follows this step.
      talks.confirm(Map::of);
      Wiring wiring =
          new Wiring(
              host,
              Peer.of(peer.rank(), peer.identity().engineId(), own.epochWith(peer)),
              out,
              routes,
              outLane,
              inLane);
      Link link = requireNonNull(host.loop().call(() -> adopt.apply(wiring, pipe())).block());
      linked = true;
      return link;
    } catch (Talks.Unavailable e) {
      throw new NativeFailureException(
          "transport "
              + transport
              + " cannot link rank "
              + own.rank()
              + " and rank "
              + peer.rank()
              + ": "
              + e.getMessage());
    } catch (ProtocolException e) {
      throw new PeerLostException(
          "lost rank " + peer.rank() + " while connecting: " + e.getMessage(),
          peer.rank(),
          Arrival.NO);
    } finally {
      if (!linked) {
        talks.undoTo(0);
      }
    }
  }

  private Pipe pipe() {
    SocketPipe socket = greeting.conversation().socket();
    return outLane == null
        ? socket
        : new RingPipe(outLane, requireNonNull(inLane), socket.asDoorbell());
  }

  private Routes choose(String transport) throws Talks.Unavailable {
    if (transport.equals(Transport.AUTO)) {
      return sharesMemory() ? direct() : automatic();
    }
    Route route =
        switch (transport) {
          case Hardware.TCP -> tcp();
          case Hardware.SHM -> shm();
          default -> {
            // Control frames take the ring where there is one, and the socket otherwise.
            var _ = attempt(this::shareLanes);
            yield new DeviceTrial(host, hardware, greeting, talks).run(transport, context(0));
          }
        };
    return Routes.single(route, new Transport(transport, BY_NAME));
  }

  /// Whether the peer is in this JVM, with memory that this relay's GPU, or its lack of one, can
  /// reach.
  private boolean sharesMemory() throws Talks.Unavailable {
    String gpu = hardware.gpu() == null ? "" : hardware.gpu().device().toString();
    return greeting.own().process().equals(greeting.peer().process())
        && talks.exchange(() -> Map.of("gpu", gpu)).raw("gpu").equals(gpu);
  }

  private Routes automatic() throws Talks.Unavailable {
    Outcome<Route> shm = attempt(this::shm);
    Route hostRoute = shm.value() != null ? shm.value() : tcp();
    Transport hostTransport =
        shm.value() != null
            ? new Transport(Hardware.SHM, "the two ranks can map each other's shared memory")
            : new Transport(Hardware.TCP, "shm did not work: " + shm.problem());
    StringJoiner problems = new StringJoiner("; ");
    Outcome<List<String>> candidates = attempt(this::commonDeviceTransports);
    if (candidates.value() == null) {
      problems.add(candidates.problem());
    }
    for (String name : Objects.requireNonNullElse(candidates.value(), List.<String>of())) {
      Outcome<Route> trial =
          attempt(() -> new DeviceTrial(host, hardware, greeting, talks).run(name, context(1)));
      if (trial.value() != null) {
        String reason =
            trial.value() instanceof MappedRoute
                ? "the two ranks can map each other's GPU memory"
                : "both ranks have a GPU and the same version of it";
        return new Routes(
            hostRoute,
            hostTransport,
            trial.value(),
            new Transport(name, problems.add(reason).toString()));
      }
      problems.add(name + " did not work: " + trial.problem());
    }
    return new Routes(
        hostRoute,
        hostTransport,
        hostRoute,
        new Transport(hostTransport.name(), problems.add(hostTransport.reason()).toString()));
  }

  /// The transports that both back ends have, in the lower rank's order.
  private List<String> commonDeviceTransports() throws Talks.Unavailable {
    List<String> own = hardware.transports();
    List<String> theirs =
        Fields.list(
            talks
                .exchange(() -> {
                  if (hardware.gpu() == null) {
                    throw new NativeFailureException("there is no GPU: " + hardware.whyNoGpu());
                  }
                  return Map.of("transports", String.join(",", own));
                })
                .text("transports"));
    boolean lower = greeting.own().rank() < greeting.peer().rank();
    return (lower ? own : theirs)
        .stream().filter(name -> own.contains(name) && theirs.contains(name)).toList();
  }

  private Routes direct() throws Talks.Unavailable {
    DirectEnd own = new DirectEnd(Lane.inProcess(), new ConcurrentHashMap<>());
    String name = Hello.randomName();
    DIRECT_ENDS.put(name, own);
    try {
      DirectEnd theirs = DIRECT_ENDS.get(talks.exchange(() -> Map.of("end", name)).raw("end"));
      if (theirs == null) {
        throw new ProtocolException("it is not in this JVM");
      }
      talks.confirm(Map::of);
      outLane = own.lane();
      inLane = theirs.lane();
      return DirectRoute.routes(context(0), own.lent(), theirs.lent());
    } finally {
      DIRECT_ENDS.remove(name);
    }
  }

  private Route shm() throws Talks.Unavailable {
    talks.confirm(() -> {
      SharedDirectory directory = shared.directory();
      if (!directory.hasRoom(SHM_LINK_BYTES)) {
        var _ = host.memories().pool(Device.cpu()).shrink();
        directory.awaitRoom(SHM_LINK_BYTES);
      }
      hostStaging = staging();
      if (hostStaging.slab().handle().isEmpty()) {
        throw new IOException(directory.describeShortage(hostStaging.slab().byteSize()));
      }
      return Map.of();
    });
    var _ = shareLanes();
    return new MappedRoute(
        context(0),
        Mapper.host(requireNonNull(shared.opened()), host.memories()),
        requireNonNull(hostStaging));
  }

  /// Each side makes the lane that it writes, and maps the other's.
  private boolean shareLanes() throws Talks.Unavailable {
    List<Lane> lanes = new ArrayList<>();

    Fields peer =
        talks.exchange(() -> {
          Allocation memory = shared.directory().allocate(Lane.BYTES, null);
          lanes.add(lane(memory));

          lanes.getFirst().setToken(greeting.own().salt());
          return Map.of("lane", memory.handle());
        });
    talks.confirm(() -> {
      lanes.add(lane(shared.directory().open(peer.raw("lane"), Lane.BYTES, null)));
      if (lanes.getLast().token() != greeting.peer().salt()) {
        throw new IOException("the peer's shared memory holds something else");
      }
      return Map.of();
    });
    outLane = lanes.get(0);
    inLane = lanes.get(1);
    return true;
  }

  private Lane lane(Allocation memory) {
    Lane lane = new Lane(memory.region().segment(), memory.free());
    talks.onFailure(lane::close);
    return lane;
  }

  private Route tcp() {
    boolean gpu = host.memories().hasGpu();
    return new TcpRoute(
        context(0), greeting.conversation().socket(), staging(), gpu ? staging() : null);
  }

  private Staging staging() {
    Staging slots = new Staging(host.memories().pool(Device.cpu()), false);
    talks.onFailure(slots::close);
    return slots;
  }

  private RouteContext context(int index) {
    return new RouteContext(host.loop(), host.workers(), host.memories(), out, index);
  }

  private record Outcome<T>(@Nullable T value, String problem) {}

  private interface Trial<T> {
    T run() throws Talks.Unavailable;
  }

  /// Runs a trial, and frees what it made if it does not work.
  private <T> Outcome<T> attempt(Trial<T> trial) {
    int mark = talks.mark();
    try {
      return new Outcome<>(trial.run(), "");
    } catch (Talks.Unavailable e) {
      talks.undoTo(mark);
      return new Outcome<>(null, String.valueOf(e.getMessage()));
    }
  }
}
