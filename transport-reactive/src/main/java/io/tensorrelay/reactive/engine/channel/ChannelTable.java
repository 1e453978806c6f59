package io.tensorrelay.reactive.engine.channel;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Transport;
import io.tensorrelay.tensor.Device;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// The channel that a link uses in each [Direction]. Both sides have the same table.
public final class ChannelTable {
  /// A channel, and how it is reported.
  public record Choice(Channel channel, Transport transport) {}

  private final Map<Direction, Choice> choices;
  private final List<Channel> channels;
  private final boolean dependsOnDestination;

  /// Makes a table, whose frames name `channels` by index.
  public ChannelTable(List<Channel> channels, Map<Direction, Choice> choices) {
    this.choices = new EnumMap<>(choices);
    this.channels = List.copyOf(channels);
    this.dependsOnDestination =
        Stream.of(Direction.values()).anyMatch(way -> !of(way).equals(of(way.usual())));
  }

  public static ChannelTable single(Choice choice) {
    return new ChannelTable(
        List.of(choice.channel()),
        Stream.of(Direction.values()).collect(Collectors.toMap(way -> way, _ -> choice)));
  }

  public Channel of(Direction direction) {
    return requireNonNull(choices.get(direction)).channel();
  }

  public Transport transportOf(Direction direction) {
    return requireNonNull(choices.get(direction)).transport();
  }

  /// Whether a sender has to be told where each tensor lands.
  public boolean dependsOnDestination() {
    return dependsOnDestination;
  }

  /// Whether chunks from this memory can be sent before the receiver has said where they land.
  public boolean skipsChunksFrom(Device source) {
    return !dependsOnDestination && of(Direction.usualFrom(source)).canSkip();
  }

  /// How a sender writes into the receiver's memory of this kind, or null if it cannot.
  public @Nullable Writes writesInto(boolean gpu) {
    return channels.stream()
        .map(Channel::writes)
        .filter(writes -> writes != null && writes.isOnGpu() == gpu)
        .findFirst()
        .orElse(null);
  }

  /// Each channel once, by index.
  public List<Channel> all() {
    return channels;
  }

  /// See [Channel#needsPeerToLetGo()].
  public boolean needsPeerToLetGo() {
    return channels.stream().anyMatch(Channel::needsPeerToLetGo);
  }
}
