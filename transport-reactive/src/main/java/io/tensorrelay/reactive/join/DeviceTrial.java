package io.tensorrelay.reactive.join;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.loop.Timer;
import io.tensorrelay.reactive.loop.Workers;
import io.tensorrelay.reactive.memory.Slab;
import io.tensorrelay.reactive.memory.Staging;
import io.tensorrelay.reactive.route.MappedRoute;
import io.tensorrelay.reactive.route.Mapper;
import io.tensorrelay.reactive.route.PairedRoute;
import io.tensorrelay.reactive.route.Route;
import io.tensorrelay.reactive.route.RouteContext;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.wire.Limits;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.spi.PairChannel;
import io.tensorrelay.spi.PairedTransport;
import java.lang.foreign.MemorySegment;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Tries one of the back end's transports with a peer, and makes its route if it works. Blocks.
final class DeviceTrial {
  private static final SecureRandom RANDOM = new SecureRandom();
  private static final HexFormat HEX = HexFormat.of();
  private static final int PROBE_BYTES = 32;

  private final Host host;
  private final Hardware hardware;
  private final Greeting greeting;
  private final Talks talks;
  private final List<Staging> staging = new ArrayList<>();
  private @Nullable DeviceTransport transport;
  private @Nullable PairChannel channel;

  DeviceTrial(Host host, Hardware hardware, Greeting greeting, Talks talks) {
    this.host = host;
    this.hardware = hardware;
    this.greeting = greeting;
    this.talks = talks;
  }

  Route run(String name, RouteContext context) throws Talks.Unavailable {
    Fields peer = talks.exchange(() -> load(name));
    return switch (requireNonNull(transport)) {
      case MappingTransport mapping -> tryMapping(mapping, context);
      case PairedTransport paired -> tryPair(paired, peer.text("version"), context);
    };
  }

  private Map<String, String> load(String name) {
    Accelerator gpu = hardware.gpu();
    if (gpu == null || !hardware.transports().contains(name)) {
      throw new NativeFailureException(
          gpu == null
              ? "there is no GPU: " + hardware.whyNoGpu()
              : "the back end has no such transport");
    }
    transport = gpu.transport(name, host.settings().placement().options());
    addStaging();
    if (transport instanceof PairedTransport paired) {
      addStaging();
      return Map.of("version", paired.version());
    }
    return Map.of();
  }

  private void addStaging() {
    Staging slots = new Staging(host.memories().pool(host.memories().gpu().device()), true);
    talks.onFailure(slots::close);
    staging.add(slots);
  }

  /// Each side reads random bytes out of the other's memory. Host names would prove nothing.
  private Route tryMapping(MappingTransport mapping, RouteContext context)
      throws Talks.Unavailable {
    Accelerator gpu = host.memories().gpu();
    Slab slab = staging.getFirst().slab();
    Fields peer =
        talks.exchange(() -> {
          byte[] probe = new byte[PROBE_BYTES];
          RANDOM.nextBytes(probe);
          gpu.write(slab.address(), MemorySegment.ofArray(probe));
          return Map.of(
              "handle",
              HEX.formatHex(mapping.export(slab.address(), slab.byteSize())),
              "probe",
              HEX.formatHex(probe));
        });
    talks.confirm(() -> {
      byte[] seen = new byte[PROBE_BYTES];
      try (MappingTransport.Mapping theirs = mapping.open(peer.bytes("handle"), PROBE_BYTES)) {
        gpu.read(theirs.address(), MemorySegment.ofArray(seen));
      }
      if (!Arrays.equals(seen, peer.bytes("probe"))) {
        throw new NativeFailureException("the peer's handle opened other memory");
      }
      return Map.of();
    });
    return new MappedRoute(context, Mapper.device(mapping, host.memories()), staging.getFirst());
  }

  private Route tryPair(PairedTransport paired, String peerVersion, RouteContext context)
      throws Talks.Unavailable {
    int self = greeting.own().rank();
    int other = greeting.peer().rank();
    if (!Limits.printable(paired.version()).equals(peerVersion)) {
      throw new Talks.Unavailable(
          "rank "
              + self
              + " has "
              + paired.version()
              + ", but rank "
              + other
              + " has "
              + peerVersion);
    }
    PairedRoute.Role role =
        self == other
            ? PairedRoute.Role.ALONE
            : self < other ? PairedRoute.Role.LEADER : PairedRoute.Role.FOLLOWER;
    Map<String, String> own = new HashMap<>();
    Fields peer =
        talks.exchange(() -> {
          own.put("id", role == PairedRoute.Role.FOLLOWER ? "" : HEX.formatHex(paired.newId()));
          return own;
        });
    byte[] id = (role == PairedRoute.Role.FOLLOWER ? peer : new Fields(own)).bytes("id");
    talks.confirmAlone(() -> {
      PairChannel connected =
          talks.await(connect(paired, id, role), "has not joined the communicator");
      talks.onFailure(() -> Workers.THREADS.execute(connected::abort));
      channel = connected;
      return Map.of();
    });
    RelaySettings.Timing timing = host.settings().timing();
    long stallNs = Math.max(Timer.nanos(timing.operation()), 2 * Timer.nanos(timing.peer()));
    return new PairedRoute(
        context, requireNonNull(channel), role, staging.get(0), staging.get(1), stallNs);
  }

  /// On a thread of its own, since it never returns if the peer has gone.
  private static Mono<PairChannel> connect(
      PairedTransport paired, byte[] id, PairedRoute.Role role) {
    return Mono.create(sink ->
        Workers.THREADS.execute(() -> {
          try {
            PairChannel connected =
                paired.connect(
                    id,
                    role == PairedRoute.Role.FOLLOWER ? 1 : 0,
                    role == PairedRoute.Role.ALONE ? 1 : 2);
            sink.onCancel(connected::abort).success(connected);
          } catch (RuntimeException e) {
            sink.error(e);
          }
        }));
  }
}
