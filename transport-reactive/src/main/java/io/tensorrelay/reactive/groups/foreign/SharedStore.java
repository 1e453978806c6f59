package io.tensorrelay.reactive.groups.foreign;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.HostedStores;
import io.tensorrelay.reactive.ranks.store.FileStore;
import io.tensorrelay.store.Store;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicInteger;

/// A store that a group and its subgroups use, which closes with the last of them. Thread-safe.
final class SharedStore {
  private final Store store;
  private final Runnable close;
  private final AtomicInteger users = new AtomicInteger();

  private SharedStore(Store store, Runnable close) {
    this.store = store;
    this.close = close;
  }

  /// Reaches the store of the resources's group, as a PyTorch rank would. Blocks.
  static SharedStore open(GroupResources resources, Attempt attempt) {
    GroupSettings settings = resources.settings();
    SharedStore shared =
        switch (settings.meeting()) {
          case GroupSettings.InStore(Store given) -> new SharedStore(given, () -> {});
          case GroupSettings.InFile(Path path) -> {
            Store file = FileStore.open(path, settings.size(), settings.timing().connect());
            yield new SharedStore(file, file::close);
          }
          case GroupSettings.AtAddress at -> connect(at, settings, attempt);
          default ->
              throw new IllegalArgumentException(
                  "peers "
                      + settings.peers()
                      + " meet in a store: give its address, a file or the store itself");
        };
    shared.shareWith(resources);
    if (settings.meeting() instanceof GroupSettings.AtAddress) {
      var _ = attempt.await(shared.store.checkIn(), () -> "the store does not answer");
    }
    return shared;
  }

  private static SharedStore connect(
      GroupSettings.AtAddress at, GroupSettings settings, Attempt attempt) {
    // These peers know no secret, so one must not open the store to other hosts.
    var access =
        new RelaySettings.Access(null, null, settings.linkSettings().access().trustedNetwork());
    Runnable stopServing =
        at.hosts() ? HostedStores.serve(at.address(), access, attempt) : () -> {};
    try {
      Store store =
          attempt.await(
              Store.connect(at.address(), attempt.timeout().plusSeconds(1)),
              () ->
                  "no store answers at "
                      + at.address().getHostString()
                      + ":"
                      + at.address().getPort());
      return new SharedStore(
          store,
          () -> {
            store.close();
            stopServing.run();
          });
    } catch (RuntimeException e) {
      stopServing.run();
      throw e;
    }
  }

  /// The store under the settings' prefix.
  Store under(GroupSettings settings) {
    return settings.prefix().isEmpty() ? store : store.prefixed(settings.prefix());
  }

  /// Keeps the store open for as long as this resources.
  void shareWith(GroupResources resources) {
    if (users.getAndUpdate(count -> count < 0 ? count : count + 1) < 0) {
      throw new RelayClosedException("the parent group is closed", Arrival.NO);
    }
    resources.onClose(() -> {
      if (users.updateAndGet(count -> count == 1 ? -1 : count - 1) < 0) {
        close.run();
      }
    });
  }
}
