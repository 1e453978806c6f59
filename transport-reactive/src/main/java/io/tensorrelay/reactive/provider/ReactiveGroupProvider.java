package io.tensorrelay.reactive.provider;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.GroupProvider;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.foreign.ForeignRanks;
import io.tensorrelay.reactive.group.Equipment;
import io.tensorrelay.reactive.group.MeetingId;
import io.tensorrelay.reactive.group.OwnRanks;
import io.tensorrelay.reactive.engine.net.Libraries;
import java.time.Duration;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Gives the API its groups.
public final class ReactiveGroupProvider implements GroupProvider {
  public ReactiveGroupProvider() {}

  @Override
  public Mono<Group> join(GroupSettings settings) {
    Libraries.check();
    return settings.peers() == Peers.TENSOR_RELAY
        ? OwnRanks.join(settings)
        : ForeignRanks.join(settings);
  }

  @Override
  public Mono<byte[]> newMeetingId(String host, RelaySettings.Access access, Duration expiry) {
    return MeetingId.create(host, access, expiry).map(id -> id.text().getBytes(UTF_8));
  }

  @Override
  public Mono<byte[]> newLibraryId(GroupSettings.Placement placement) {
    return Mono.fromCallable(
            () -> requireNonNull(Equipment.open(placement, true).library()).newId())
        .subscribeOn(Schedulers.boundedElastic());
  }
}
