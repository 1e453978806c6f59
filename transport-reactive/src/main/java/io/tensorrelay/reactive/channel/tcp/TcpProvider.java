package io.tensorrelay.reactive.channel.tcp;

import io.tensorrelay.Transport;
import io.tensorrelay.reactive.engine.channel.ChannelContext;
import io.tensorrelay.reactive.engine.channel.ChannelProvider;
import io.tensorrelay.reactive.engine.channel.ChannelTable;
import io.tensorrelay.reactive.engine.channel.Direction;
import io.tensorrelay.reactive.engine.channel.Trial;

/// Opens `tcp`, which works wherever a link does.
public final class TcpProvider implements ChannelProvider {
  public static final String NAME = "tcp";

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
  public ChannelTable.Choice open(String transport, ChannelContext context, Trial trial) {
    return new ChannelTable.Choice(
        new TcpChannel(context, trial.socket()), new Transport(NAME, ""));
  }
}
