package io.tensorrelay.reactive.channel;

import io.tensorrelay.Transport;
import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.reactive.channel.mapped.MappedChannel;
import io.tensorrelay.reactive.channel.mapped.Mapper;
import io.tensorrelay.reactive.channel.mapped.MappingTrial;
import io.tensorrelay.reactive.channel.mapped.SameHost;
import io.tensorrelay.reactive.channel.paired.PairTrial;
import io.tensorrelay.reactive.channel.paired.PairedChannel;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.reactive.engine.wire.Fields;
import io.tensorrelay.reactive.engine.wire.Peer;
import io.tensorrelay.spi.Accelerator;
import io.tensorrelay.spi.DeviceTransport;
import io.tensorrelay.spi.MappingTransport;
import io.tensorrelay.spi.PairedTransport;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.StringJoiner;
import org.jspecify.annotations.Nullable;

/// Opens the transports of a GPU back end, each as a mapped or a paired channel.
///
/// @param transports the back end's, best first
/// @param whyNoGpu what to tell a peer that wants one, if `gpu` is null
/// @param stallNs how long a posted group may take
/// @param services set for the links of services, which prove with it that they share a host
record GpuProvider(
    @Nullable Accelerator gpu,
    List<String> transports,
    String whyNoGpu,
    Map<String, String> options,
    long stallNs,
    @Nullable SharedMemory services)
    implements ChannelProvider {
  GpuProvider forServices(SharedMemory shared) {
    return new GpuProvider(gpu, transports, whyNoGpu, options, stallNs, shared);
  }

  @Override
  public String name() {
    return "a GPU transport";
  }

  /// Any name, so that a peer which has the transport hears why this side has not.
  @Override
  public boolean answersTo(String transport) {
    return true;
  }

  @Override
  public boolean suits(Direction direction) {
    return direction.isFromGpu();
  }

  @Override
  public boolean isExtension() {
    return false;
  }

  @Override
  public ChannelTable.Choice open(String transport, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    if (!transport.equals(Transport.AUTO)) {
      if (services == null) {
        shareLanesIfPossible(trial);
      }
      return openOne(transport, true, context, trial);
    }
    StringJoiner problems = new StringJoiner("; ");
    for (String name : common(trial)) {
      try {
        ChannelTable.Choice opened = trial.attempt(() -> openOne(name, false, context, trial));
        String reason = problems.add(opened.transport().reason()).toString();
        return new ChannelTable.Choice(opened.channel(), new Transport(name, reason));
      } catch (Trial.Unavailable e) {
        problems.add(name + " did not work: " + e.getMessage());
      }
    }
    throw new Trial.Unavailable(
        problems.setEmptyValue("the back ends have none in common").toString());
  }

  private static void shareLanesIfPossible(Trial trial) {
    try {
      trial.shareLanes();
    } catch (Trial.Unavailable e) {
      // Frames stay on the socket.
    }
  }

  /// The transports that both back ends have, in the leader's order.
  private List<String> common(Trial trial) throws Trial.Unavailable {
    Fields peer =
        trial.exchange(() -> {
          var _ = requireGpu();
          return Map.of("transports", String.join(",", transports));
        });
    List<String> theirs = Fields.list(peer.text("transports"));
    return (trial.peer().role() == Peer.Role.LEADER ? transports : theirs)
        .stream().filter(name -> transports.contains(name) && theirs.contains(name)).toList();
  }

  private ChannelTable.Choice openOne(
      String name, boolean named, ChannelContext context, Trial trial) throws Trial.Unavailable {
    List<Staging> slots = new ArrayList<>();
    Runnable addSlots =
        () -> {
          slots.add(new Staging(context.memories().pool(requireGpu().device()), true));
          trial.onFailure(slots.getLast()::close);
        };
    List<DeviceTransport> loaded = new ArrayList<>();
    Fields peer =
        trial.exchange(() -> {
          loaded.add(load(name));
          if (services != null && !named && loaded.getFirst() instanceof PairedTransport) {
            throw new NativeFailureException(
                "it takes GPU memory for each idle link, so a service has to ask for it by name");
          }
          addSlots.run();
          if (loaded.getFirst() instanceof PairedTransport paired) {
            addSlots.run();
            return Map.of("version", paired.version());
          }
          return Map.of();
        });
    return switch (loaded.getFirst()) {
      case MappingTransport mapping ->
          new ChannelTable.Choice(
              openMapped(mapping, slots.getFirst(), context, trial),
              new Transport(name, "the two sides can map each other's GPU memory"));
      case PairedTransport paired ->
          new ChannelTable.Choice(
              new PairedChannel(
                  context,
                  PairTrial.connect(paired, peer.text("version"), trial),
                  trial.peer().role(),
                  slots.get(0),
                  slots.get(1),
                  stallNs),
              new Transport(name, "both sides have a GPU and the same version of it"));
    };
  }

  private Channel openMapped(
      MappingTransport mapping, Staging slots, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    if (services == null) {
      return new MappedChannel(
          context, MappingTrial.run(mapping, slots.slab(), context, trial), slots);
    }
    var _ = SameHost.prove(services, trial);
    Mapper mapper = MappingTrial.run(mapping, slots.slab(), context, trial);
    slots.close();
    Pool pool = context.memories().pool(requireGpu().device());
    return new MappedChannel(
        context, mapper, new Staging(pool, true, context.loop(), context.workers()));
  }

  private DeviceTransport load(String name) {
    Accelerator present = requireGpu();
    if (!transports.contains(name)) {
      throw new NativeFailureException("the back end has no such transport");
    }
    return present.transport(name, options);
  }

  private Accelerator requireGpu() {
    if (gpu == null) {
      throw new NativeFailureException("there is no GPU: " + whyNoGpu);
    }
    return gpu;
  }
}
