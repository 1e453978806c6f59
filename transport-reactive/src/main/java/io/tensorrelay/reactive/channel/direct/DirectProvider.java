package io.tensorrelay.reactive.channel.direct;

import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;
import io.tensorrelay.reactive.engine.memory.Memories;
import io.tensorrelay.reactive.engine.shm.Lane;
import io.tensorrelay.reactive.engine.wire.ProtocolException;
import io.tensorrelay.tensor.Region;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;

/// Links engines in one JVM that have the same GPU, or none.
public final class DirectProvider implements ChannelProvider {
  private record End(Lane lane, Map<Long, Region> exposed) {}

  /// Where engines leave their ends for each other during a handshake.
  private static final Map<String, End> ENDS = new ConcurrentHashMap<>();

  @Override
  public String name() {
    return "direct";
  }

  @Override
  public boolean answersTo(String transport) {
    return false;
  }

  @Override
  public boolean suits(Direction direction) {
    return true;
  }

  @Override
  public boolean isExtension() {
    return false;
  }

  @Override
  public boolean failsQuietly() {
    return true;
  }

  @Override
  public ChannelTable.Choice open(String transport, ChannelContext context, Trial trial)
      throws Trial.Unavailable {
    Memories memories = context.memories();
    String gpu = memories.hasGpu() ? memories.gpu().device().toString() : "";
    if (!trial.isSameProcess()
        || !trial.exchange(() -> Map.of("gpu", gpu)).raw("gpu").equals(gpu)) {
      throw new Trial.Unavailable("the two sides have different processes or GPUs");
    }
    End own = new End(Lane.inProcess(), new ConcurrentHashMap<>());
    String name = UUID.randomUUID().toString();
    ENDS.put(name, own);
    try {
      End theirs = ENDS.get(trial.exchange(() -> Map.of("end", name)).raw("end"));
      if (theirs == null) {
        throw new ProtocolException("it is not in this JVM");
      }
      trial.confirm(Map::of);
      trial.useLanes(own.lane(), theirs.lane());
      return DirectChannel.open(context, own.exposed(), theirs.exposed());
    } finally {
      ENDS.remove(name);
    }
  }
}
