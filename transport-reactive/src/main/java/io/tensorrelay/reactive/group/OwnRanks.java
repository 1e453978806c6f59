package io.tensorrelay.reactive.group;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.group.Group;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.collective.Channel;
import io.tensorrelay.reactive.collective.Channels;
import io.tensorrelay.reactive.collective.HeadStart;
import io.tensorrelay.reactive.host.HostCommunicator;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.spi.CollectiveLibrary;
import io.tensorrelay.store.Store;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Base64;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Joins a group whose ranks all run TensorRelay.
public final class OwnRanks {
  private OwnRanks() {}

  public static Mono<Group> join(GroupSettings settings) {
    if (settings.meeting() instanceof GroupSettings.Through(Group parent)) {
      return parent instanceof ReactiveGroup group && group.family() instanceof OwnFamily family
          ? family.adopt(group, settings)
          : Mono.error(
              new IllegalArgumentException(
                  "a group can meet only through a group of TensorRelay ranks"));
    }
    return join(settings, null);
  }

  /// Joins, and listens on `address` unless the settings name another.
  static Mono<Group> join(GroupSettings settings, @Nullable InetAddress address) {
    return Rig.assemble(settings, false, (rig, attempt) -> join(rig, attempt, address));
  }

  private static Group join(Rig rig, Attempt attempt, @Nullable InetAddress address) {
    GroupSettings settings = rig.settings();
    MeetingId id =
        settings.meeting() instanceof GroupSettings.ById(String text)
            ? MeetingId.parse(new String(Base64.getDecoder().decode(text), UTF_8))
            : null;
    rig.link(id == null ? "" : id.nonce(), meeting(rig, id, address, attempt), attempt);
    CollectiveLibrary library = rig.equipment().library();
    Greetings greetings;
    try {
      greetings = Greetings.exchange(rig, attempt);
    } finally {
      if (id != null && settings.rank() == 0) {
        id.retire();
      }
    }
    Family family = new OwnFamily(greetings.allAnswerRollCalls());
    if (library == null) {
      Channel channel = Channel.of(new HostCommunicator(rig.relay()), _ -> {});
      return rig.start(Channels.direct(channel), family);
    }
    Channel channel =
        Channel.of(
            library.newCommunicator(),
            made -> made.connect(greetings.libraryId(), settings.rank(), settings.size()));
    ReactiveGroup group =
        rig.start(
            rig.threaded(channel, null),
            family,
            new HeadStart(greetings.sharers(), library.headStart().toNanos()));
    group.awaitConnected(attempt);
    return group;
  }

  private static RelaySettings.Meeting meeting(
      Rig rig, @Nullable MeetingId id, @Nullable InetAddress address, Attempt attempt) {
    GroupSettings settings = rig.settings();
    InetSocketAddress listen =
        address == null ? null : InetSocketAddress.createUnresolved(address.getHostAddress(), 0);
    if (id != null) {
      return new RelaySettings.Meeting(null, id.address(), false, listen, null, "");
    }
    if (settings.meeting() instanceof GroupSettings.AtAddress at) {
      rig.host(at, attempt);
      return new RelaySettings.Meeting(null, at.address(), false, listen, null, "");
    }
    Store store =
        switch (settings.meeting()) {
          case GroupSettings.InStore(Store given) -> given;
          case GroupSettings.InFile file -> rig.open(file);
          default -> null;
        };
    return new RelaySettings.Meeting(store, null, false, listen, null, "");
  }
}
