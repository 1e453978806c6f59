package io.tensorrelay.reactive.channel.tagged;

import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.spi.Network;
import io.tensorrelay.spi.NetworkChannel;
import io.tensorrelay.spi.NetworkProvider;
import io.tensorrelay.spi.NetworkProvider.Scope;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/// Opens the transport of a [NetworkProvider], such as `ucx`, as a [TaggedChannel].
///
/// Its trial has four steps: each side says its `address` in hexadecimal and whether it takes `gpu`
/// memory, connects, sends the link's epoch with the tag 0, and accepts the path.
public final class TaggedProvider implements ChannelProvider {
  private final NetworkProvider provider;
  private final RelaySettings.Placement placement;
  private final long stallNs;
  private final boolean forServices;
  private final Optional<Boolean> takesGpu;
  private final Map<Network, Registrations> registrations = new ConcurrentHashMap<>();

  private record End(Network network, NetworkChannel channel) {}

  /// Makes a provider whose channels fail their link if no move finishes within `stallNs`.
  public TaggedProvider(
      NetworkProvider provider,
      RelaySettings.Placement placement,
      long stallNs,
      boolean forServices) {
    this.provider = provider;
    this.placement = placement;
    this.stallNs = stallNs;
    this.forServices = forServices;
    String option = provider.name() + ".takesGpu";
    String value = placement.options().get(option);
    if (value != null && !value.matches("true|false")) {
      throw new IllegalArgumentException(option + " must be true or false, not '" + value + "'");
    }
    this.takesGpu = Optional.ofNullable(value).map(Boolean::valueOf);
  }

  @Override
  public String name() {
    return provider.name();
  }

  /// Sources on a GPU try their back end first, and otherwise follow those on the host. A service
  /// has to name it, since each link takes a connection's memory even while it is idle.
  @Override
  public boolean suits(Direction direction) {
    return !direction.isFromGpu() && !forServices;
  }

  @Override
  public ChannelTable.Choice open(String transport, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    boolean named = !transport.equals(Transport.AUTO);
    List<End> made = new ArrayList<>();
    Fields peer =
        trial.exchange(() -> {
          Memories memories = context.memories();
          Network network =
              provider.open(
                  scopeOf(named, trial),
                  memories.hasGpu() ? memories.gpu() : null,
                  placement.options());
          NetworkChannel channel = network.newChannel();
          trial.onFailure(channel::close);
          made.add(new End(network, channel));
          return Map.of(
              "address",
              HexFormat.of().formatHex(channel.address()),
              "gpu",
              Boolean.toString(network.reachesGpu()));
        });
    Network network = made.getFirst().network();
    NetworkChannel channel = made.getFirst().channel();
    trial.confirm(() -> {
      channel.connect(peer.bytes("address"));
      return Map.of();
    });
    Probe.run(channel, trial);
    NetworkChannel.Path path = channel.path();
    trial.confirm(() -> {
      refuseIf(!named && !path.isRdma(), "its path is not RDMA, but " + path.description());
      return Map.of();
    });
    // Without RDMA a library copies each segment from the GPU and waits, which holds the loop.
    boolean reachesGpu =
        network.reachesGpu() && peer.text("gpu").equals("true") && takesGpu.orElse(path.isRdma());
    String reason = (path.isRdma() ? "RDMA over " : "no RDMA, but ") + path.description();
    if (context.memories().hasGpu()) {
      reason += reachesGpu ? "; it takes GPU memory" : "; GPU memory is staged through the host";
    }
    return new ChannelTable.Choice(
        new TaggedChannel(
            context,
            channel,
            registrations.computeIfAbsent(
                network, _ -> new Registrations(network, context.workers().serial())),
            reachesGpu,
            path.outlivesClose(),
            stallNs),
        new Transport(name(), reason));
  }

  private Scope scopeOf(boolean named, Trial trial) {
    refuseIf(trial.socket().isEncrypted(), "its bytes would bypass TLS");
    // A client could otherwise open a port, and a library's parser, that the server never chose.
    refuseIf(
        forServices
            && trial.peer().role() == Peer.Role.LEADER
            && !placement.transport().equals(name()),
        "a server has to ask for it by name");
    boolean loopback = trial.socket().isOnLoopback();
    refuseIf(!named && loopback, "the two sides are on one host");
    return !named ? Scope.RDMA : loopback ? Scope.LOOPBACK : Scope.ANY;
  }

  private static void refuseIf(boolean condition, String why) {
    if (condition) {
      throw new NativeFailureException(why);
    }
  }
}
