package io.tensorrelay.internal;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.group.Group;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.symmetric.SymmetricMemory;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.Optional;
import java.util.ServiceLoader;
import reactor.core.publisher.Mono;

/// What the API's builders and static factories call. Found through `ServiceLoader`.
public interface Implementation {
  Optional<Implementation> FOUND =
      ServiceLoader.load(Implementation.class, Implementation.class.getClassLoader()).findFirst();

  /// Throws if there is none.
  static Implementation get() {
    return FOUND.orElseThrow(() ->
        new IllegalStateException("no relay engine found: add io.tensorrelay:transport-reactive"));
  }

  Mono<Relay> connect(RelaySettings settings);

  Mono<TensorServer> listen(ServerSettings settings, boolean ready);

  TensorClient client(ClientSettings settings);

  String writeOffer(Offer offer);

  Offer readOffer(String json);

  Mono<Store> connectStore(InetSocketAddress address, Duration timeout);

  Mono<StoreServer> serveStore(InetSocketAddress address, boolean trustedNetwork);

  Mono<Group> join(GroupSettings settings);

  /// Starts a store on `host`, for one group to meet in, and emits the bytes that lead there.
  Mono<byte[]> newMeetingId(String host, RelaySettings.Access access, Duration expiry);

  /// Emits a unique id of the back end's own library.
  Mono<byte[]> newLibraryId(GroupSettings.Placement placement);

  Mono<SymmetricMemory> allocate(Group group, SymmetricSettings settings);
}
