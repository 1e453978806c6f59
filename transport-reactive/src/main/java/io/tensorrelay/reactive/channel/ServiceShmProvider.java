package io.tensorrelay.reactive.channel;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Transport;
import io.tensorrelay.reactive.channel.mapped.MappedChannel;
import io.tensorrelay.reactive.channel.mapped.Mapper;
import io.tensorrelay.reactive.channel.mapped.SameHost;
import io.tensorrelay.reactive.channel.mapped.ShmProvider;
import io.tensorrelay.reactive.channel.tcp.TcpProvider;
import io.tensorrelay.reactive.engine.channel.Channel;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.tensor.Device;

/// Opens `shm` between a client and a server. It takes no shared memory until a tensor needs some,
/// and uses the socket when there is none left.
record ServiceShmProvider(SharedMemory shared) implements ChannelProvider {
  @Override
  public String name() {
    return ShmProvider.NAME;
  }

  @Override
  public boolean suits(Direction direction) {
    return !direction.isFromGpu();
  }

  @Override
  public boolean isExtension() {
    return false;
  }

  @Override
  public ChannelTable.Choice open(String transport, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    String folder = SameHost.prove(shared, trial);
    Mapper mapper = Mapper.host(requireNonNull(shared.opened()), folder + "/");
    Staging staging =
        new Staging(
            context.memories().pool(Device.cpu()), false, context.loop(), context.workers());
    Channel socket = new TcpProvider().open(transport, context, trial).channel();
    return new ChannelTable.Choice(
        new MappedOrSocket(new MappedChannel(context, mapper, staging), socket),
        new Transport(name(), "the two sides can map each other's shared memory"));
  }
}
