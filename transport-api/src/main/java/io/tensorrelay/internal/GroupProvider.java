package io.tensorrelay.internal;

import io.tensorrelay.group.Group;
import java.time.Duration;
import reactor.core.publisher.Mono;

/// The engine behind [Group#builder()]. Found through `ServiceLoader`.
public interface GroupProvider {
  Mono<Group> join(GroupSettings settings);

  /// Starts a store on `host`, for one group to meet in, and emits the bytes that lead there.
  Mono<byte[]> newMeetingId(String host, RelaySettings.Access access, Duration expiry);

  /// Emits a unique id of the back end's own library.
  Mono<byte[]> newLibraryId(GroupSettings.Placement placement);
}
