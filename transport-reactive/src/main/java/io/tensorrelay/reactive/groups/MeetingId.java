package io.tensorrelay.reactive.groups;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.net.Addresses;
import io.tensorrelay.reactive.engine.net.Exposure;
import io.tensorrelay.store.Store;
import io.tensorrelay.store.StoreServer;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import reactor.core.publisher.Mono;
import reactor.util.Logger;
import reactor.util.Loggers;

/// A unique id between TensorRelay ranks: where a store is that was started for one group.
///
/// @param nonce keeps an old id from meeting a new store that has the same port
public record MeetingId(InetSocketAddress address, String nonce) {
  private static final Logger LOG = Loggers.getLogger(MeetingId.class);
  private static final Pattern FORM =
      Pattern.compile("tensor-relay/1 (\\S+) ([0-9]{1,5}) ([0-9a-f-]{36})");
  private static final Duration STORE_LIMIT = Duration.ofSeconds(5);

  /// On subscription, serves a store on `host` until its group has met, or for `expiry`.
  public static Mono<MeetingId> create(String host, RelaySettings.Access access, Duration expiry) {
    InetSocketAddress given = InetSocketAddress.createUnresolved(host, 0);
    return Addresses.resolve(given)
        // The server says why.
        .onErrorComplete()
        .doOnNext(found -> Exposure.checkRanks(found.getFirst().getAddress(), access))
        .then(StoreServer.listen(given, access.allowsOtherHosts()))
        .map(server -> {
          InetAddress bound = server.address().getAddress();
          MeetingId id =
              new MeetingId(
                  InetSocketAddress.createUnresolved(
                      Addresses.hidesThisHost(given, bound) ? host : bound.getHostAddress(),
                      server.address().getPort()),
                  UUID.randomUUID().toString());
          var _ =
              id.inStore(store -> store.await(List.of("met"), expiry))
                  .doFinally(_ -> server.close())
                  .subscribe(null, error -> LOG.debug("A unique id has expired", error));
          return id;
        });
  }

  public static MeetingId parse(String text) {
    Matcher fields = FORM.matcher(text);
    if (!fields.matches() || Integer.parseInt(fields.group(2)) > 65_535) {
      throw new IllegalArgumentException(
          "these bytes are no unique id of TensorRelay ranks. For NCCL's own id, set peers(Peers.NCCL)");
    }
    return new MeetingId(
        InetSocketAddress.createUnresolved(fields.group(1), Integer.parseInt(fields.group(2))),
        fields.group(3));
  }

  public String text() {
    return "tensor-relay/1 " + address.getHostString() + " " + address.getPort() + " " + nonce;
  }

  /// Lets the store go. Any one rank says so, once all have their links or the meeting has failed.
  void retire() {
    var _ =
        inStore(store -> store.set("met", new byte[0]))
            .subscribe(null, error -> LOG.debug("The store of a unique id has gone", error));
  }

  private Mono<Void> inStore(Function<Store, Mono<Void>> request) {
    return Store.connect(address, STORE_LIMIT)
        .flatMap(store -> request.apply(store.prefixed(nonce)).doFinally(_ -> store.close()));
  }
}
