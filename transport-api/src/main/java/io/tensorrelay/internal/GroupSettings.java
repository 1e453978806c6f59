package io.tensorrelay.internal;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Relay;
import io.tensorrelay.RelayBuilder;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.GroupBuilder;
import io.tensorrelay.group.Peers;
import io.tensorrelay.spi.Backend;
import io.tensorrelay.store.Store;
import io.tensorrelay.tensor.Device;
import java.net.InetSocketAddress;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/// A [GroupBuilder]'s settings, checked and with defaults filled in.
///
/// @param prefix goes before every key in the store; empty for none
/// @param links sets up the relay between the members
public record GroupSettings(
    String name,
    int rank,
    int size,
    Meeting meeting,
    String prefix,
    Peers peers,
    boolean checked,
    Placement placement,
    Timing timing,
    Map<String, String> environment,
    Consumer<RelayBuilder> links) {
  private static @Nullable Function<GroupBuilder, GroupSettings> reader;

  /// [GroupBuilder] hands its private method over with this, as it is initialised.
  public static void readWith(Function<GroupBuilder, GroupSettings> settings) {
    reader = settings;
  }

  /// A builder's settings as they stand, checked.
  public static GroupSettings of(GroupBuilder builder) {
    return requireNonNull(reader).apply(builder);
  }

  /// How the ranks find each other.
  public sealed interface Meeting {}

  /// A world of one, which meets nobody.
  public record Alone() implements Meeting {}

  /// At a store's address, which this rank serves if it `hosts`.
  public record AtAddress(InetSocketAddress address, boolean hosts) implements Meeting {}

  /// In a file, laid out as PyTorch's `FileStore` does.
  public record InFile(Path path) implements Meeting {}

  /// In a store of the caller's.
  public record InStore(Store store) implements Meeting {}

  /// Over the links of a group that has the same members.
  public record Through(Group parent) implements Meeting {}

  /// By a unique id, in base 64.
  public record ById(String id) implements Meeting {}

  /// The back end and its device. A null is left for the engine to choose.
  public record Placement(
      @Nullable String backendName,
      @Nullable Backend backend,
      @Nullable Device device,
      int localRank,
      Map<String, String> options) {}

  /// How long things may take.
  public record Timing(Duration operation, Duration connect, Duration close) {}

  /// What `links` and the environment choose for the relay between the members.
  public RelaySettings linkSettings() {
    return linkSettings(environment, links, timing.connect());
  }

  public static RelaySettings linkSettings(
      Map<String, String> environment, Consumer<RelayBuilder> links, Duration timeout) {
    RelayBuilder builder = Relay.builder().environment(environment);
    links.accept(builder);
    return RelaySettings.of(
        builder.rank(0).worldSize(1).device(Device.cpu()).timeout(timeout).connectTimeout(timeout));
  }

  /// These settings, with `more` said to the links last.
  public GroupSettings withLinks(Consumer<RelayBuilder> more) {
    return new GroupSettings(
        name,
        rank,
        size,
        meeting,
        prefix,
        peers,
        checked,
        placement,
        timing,
        environment,
        links.andThen(more));
  }

  /// The settings of another group on the same device.
  public GroupSettings child(String childName, int childRank, int childSize, Meeting where) {
    return new GroupSettings(
        childName,
        childRank,
        childSize,
        where,
        "",
        peers,
        checked,
        placement,
        timing,
        environment,
        links);
  }
}
