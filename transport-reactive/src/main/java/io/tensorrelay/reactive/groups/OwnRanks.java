package io.tensorrelay.reactive.groups;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.group.Group;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.groups.collective.Communicators;
import io.tensorrelay.reactive.groups.collective.LaunchQueue;
import io.tensorrelay.reactive.groups.collective.ReceiveDelay;
import io.tensorrelay.reactive.groups.host.HostCommunicator;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.store.Store;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Base64;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Joins a group whose ranks all run TensorRelay.
///
/// The members of a group are linked by a relay named `group/PREFIX/NAME`, which no rank can
/// rejoin. A unique id is the text `tensor-relay/1 HOST PORT NONCE`, and its nonce takes the
/// prefix's place. On a stream named `hello`, each two ranks exchange the attribute `value`, of
/// four lines: the library's version with `, checked` or `, unchecked`; from rank 0 the library's
/// id in base 64; the id of the rank's GPU, if it has one; and the features that it knows, joined
/// by spaces, of which there is one, `meet`. The last line may be missing. Further lines are
/// ignored.
public final class OwnRanks {
  private OwnRanks() {}

  public static Mono<Group> join(GroupSettings settings) {
    if (settings.meeting() instanceof GroupSettings.Through(Group parent)) {
      return parent instanceof ReactiveGroup group
              && group.subgroups() instanceof OwnSubgroups subgroups
          ? subgroups.adopt(group, settings)
          : Mono.error(
              new IllegalArgumentException(
                  "a group can meet only through a group of TensorRelay ranks"));
    }
    return join(settings, null);
  }

  /// Joins, and listens on `address` unless the settings name another.
  static Mono<Group> join(GroupSettings settings, @Nullable InetAddress address) {
    return GroupResources.assemble(
        settings, false, (resources, attempt) -> join(resources, attempt, address));
  }

  private static Group join(
      GroupResources resources, Attempt attempt, @Nullable InetAddress address) {
    GroupSettings settings = resources.settings();
    MeetingId id =
        settings.meeting() instanceof GroupSettings.ById(String text)
            ? MeetingId.parse(new String(Base64.getDecoder().decode(text), UTF_8))
            : null;
    resources.link(id == null ? "" : id.nonce(), meeting(resources, id, address, attempt), attempt);
    CollectiveLibrary library = resources.groupBackend().library();
    Bootstrap bootstrap;
    try {
      bootstrap = Bootstrap.exchange(resources, attempt);
    } finally {
      if (id != null && settings.rank() == 0) {
        id.retire();
      }
    }
    SubgroupFactory subgroups = new OwnSubgroups(bootstrap.allAnswerRollCalls());
    if (library == null) {
      LaunchQueue launchQueue = LaunchQueue.of(new HostCommunicator(resources.relay()), _ -> {});
      return resources.start(Communicators.direct(launchQueue), subgroups);
    }
    LaunchQueue launchQueue =
        LaunchQueue.of(
            library.newCommunicator(),
            made -> made.connect(bootstrap.libraryId(), settings.rank(), settings.size()));
    ReactiveGroup group =
        resources.start(
            resources.threaded(launchQueue, null),
            subgroups,
            new ReceiveDelay(bootstrap.sharers(), library.headStart().toNanos()));
    group.awaitConnected(attempt);
    return group;
  }

  private static RelaySettings.Meeting meeting(
      GroupResources resources,
      @Nullable MeetingId id,
      @Nullable InetAddress address,
      Attempt attempt) {
    GroupSettings settings = resources.settings();
    InetSocketAddress listen =
        address == null ? null : InetSocketAddress.createUnresolved(address.getHostAddress(), 0);
    if (id != null) {
      return new RelaySettings.Meeting(null, id.address(), false, listen, null, "");
    }
    if (settings.meeting() instanceof GroupSettings.AtAddress at) {
      resources.host(at, attempt);
      return new RelaySettings.Meeting(null, at.address(), false, listen, null, "");
    }
    Store store =
        switch (settings.meeting()) {
          case GroupSettings.InStore(Store given) -> given;
          case GroupSettings.InFile file -> resources.open(file);
          default -> null;
        };
    return new RelaySettings.Meeting(store, null, false, listen, null, "");
  }
}
