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
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/// Opens `shm`, between sides that can map each other's files of shared memory.
public final class ShmProvider implements ChannelProvider {
  public static final String NAME = "shm";

  /// What the two ends of a link take of shared memory.
  private static final long LINK_BYTES = 2 * (Staging.HOST_BYTES + Lane.BYTES);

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
    List<Staging> made = new ArrayList<>();
    trial.confirm(() -> {
      SharedDirectory directory = shared.directory();
      if (!directory.hasRoom(LINK_BYTES)) {
        var _ = pool.shrink();
        directory.awaitRoom(LINK_BYTES);
      }
      // Made now, since shared memory may be full by the time that they are needed.
      Staging staging = new Staging(pool, false);
      trial.onFailure(staging::close);
      if (staging.slab().handle().isEmpty()) {
        throw new IOException(directory.describeShortage(staging.slab().byteSize()));
      }
      made.add(staging);
      return Map.of();
    });
    trial.shareLanes();
    Mapper mapper = Mapper.host(requireNonNull(shared.opened()), context.memories(), "");
    return new ChannelTable.Choice(
        new MappedChannel(context, mapper, made.getFirst()),
        new Transport(NAME, "the two sides can map each other's shared memory"));
  }
}
