package io.tensorrelay.reactive.channel.mapped;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Transport;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.Pool;
import io.tensorrelay.reactive.engine.memory.Staging;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.shm.SharedDirectory;
import io.tensorrelay.reactive.engine.shm.SharedMemory;
import io.tensorrelay.tensor.Device;
import java.io.IOException;
import java.util.Map;

/// Opens `shm`, between sides that can map each other's files of shared memory.
public final class ShmProvider implements ChannelProvider {
  public static final String NAME = "shm";

  /// What the two ends of a link take of shared memory.
  private static final long LINK_BYTES = 2 * (Staging.RESERVE_BYTES + Lane.Size.FULL.bytes());

  private final SharedMemory shared;

  public ShmProvider(SharedMemory shared) {
    this.shared = shared;
  }

  @Override
  public String name() {
    return NAME;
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
    Pool pool = context.memories().pool(Device.cpu());
    Staging staging = new Staging(pool, false, context.loop(), context.workers());
    trial.onFailure(staging::close);
    trial.confirm(() -> {
      SharedDirectory directory = shared.directory();
      if (!directory.hasRoom(LINK_BYTES)) {
        var _ = pool.shrink();
        directory.awaitRoom(LINK_BYTES);
      }
      // Made now, since shared memory may be full by the time that it is needed.
      if (staging.makeReserve().handle().isEmpty()) {
        throw new IOException(directory.describeShortage(Staging.RESERVE_BYTES));
      }
      return Map.of();
    });
    trial.shareLanes();
    Mapper mapper = Mapper.host(requireNonNull(shared.opened()), "");
    MappedChannel channel = new MappedChannel(context, mapper, staging);
    var _ = channel.exposeRegion(staging.slab());
    staging.adoptIf(channel::share);
    return new ChannelTable.Choice(
        channel, new Transport(NAME, "the two sides can map each other's shared memory"));
  }
}
