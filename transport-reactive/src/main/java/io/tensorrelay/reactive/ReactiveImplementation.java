package io.tensorrelay.reactive;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.tensorrelay.Offer;
import io.tensorrelay.Relay;
import io.tensorrelay.group.Group;
import io.tensorrelay.group.Peers;
import io.tensorrelay.internal.ClientSettings;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.Implementation;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.internal.ServerSettings;
import io.tensorrelay.reactive.engine.net.Libraries;
import io.tensorrelay.reactive.groups.GroupBackend;
import io.tensorrelay.reactive.groups.MeetingId;
import io.tensorrelay.reactive.groups.OwnRanks;
import io.tensorrelay.reactive.groups.foreign.ForeignRanks;
import io.tensorrelay.reactive.groups.symmetric.SymmetricMemories;
import io.tensorrelay.reactive.ranks.OfferJson;
import io.tensorrelay.reactive.ranks.Relays;
import io.tensorrelay.reactive.ranks.store.TcpStores;
import io.tensorrelay.reactive.service.client.ReactiveClient;
import io.tensorrelay.reactive.service.server.Acceptor;
import io.tensorrelay.service.TensorClient;
import io.tensorrelay.service.TensorServer;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import io.tensorrelay.symmetric.SymmetricMemory;
import java.net.InetSocketAddress;
import java.time.Duration;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Gives the API its relays, services, stores, groups and symmetric memory.
public final class ReactiveImplementation implements Implementation {
  public ReactiveImplementation() {}

  @Override
  public Mono<Relay> connect(RelaySettings settings) {
    return Relays.connect(settings);
  }

  @Override
  public Mono<TensorServer> listen(ServerSettings settings, boolean ready) {
    Libraries.check();
    return Acceptor.listen(settings, ready);
  }

  @Override
  public TensorClient client(ClientSettings settings) {
    Libraries.check();
    return ReactiveClient.of(settings);
  }

  @Override
  public String writeOffer(Offer offer) {
    return OfferJson.write(offer);
  }

  @Override
  public Offer readOffer(String json) {
    return OfferJson.read(json);
  }

  @Override
  public Mono<Store> connectStore(InetSocketAddress address, Duration timeout) {
    return TcpStores.connect(address, timeout);
  }

  @Override
  public Mono<StoreServer> serveStore(InetSocketAddress address, boolean trustedNetwork) {
    return TcpStores.listen(address, trustedNetwork);
  }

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
            () -> requireNonNull(GroupBackend.open(placement, true).library()).newId())
        .subscribeOn(Schedulers.boundedElastic());
  }

  @Override
  public Mono<SymmetricMemory> allocate(Group group, SymmetricSettings settings) {
    return SymmetricMemories.allocate(group, settings);
  }
}
