package io.tensorrelay.reactive.relay;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.link.Link;
import io.tensorrelay.reactive.stream.Server;
import io.tensorrelay.reactive.transfer.Delivery;
import io.tensorrelay.reactive.transfer.Host;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A relay's current link to each rank, and the edges that it serves.
///
/// A rank that has not joined has an absent link, and one that was lost keeps its dead link, so
/// that every operation has somewhere to fail. Lookups are thread-safe; changes are for the loop.
public final class Neighbours {
  /// One rank, across all its links.
  static final class Neighbour {
    private volatile Link link;
    private volatile Edges edges;

    Neighbour(Link link, Edges edges) {
      this.link = link;
      this.edges = edges;
    }

    Link link() {
      return link;
    }
  }

  private final RelaySettings.Identity self;
  private final Map<Integer, Neighbour> byRank = new TreeMap<>();

  /// Replaced links that still hold memory.
  private final Set<Link> draining = new HashSet<>();

  /// The subscriber to all sources, which takes in each new link.
  private @Nullable Delivery<?> merged;

  Neighbours(Host host, Server server) {
    this.self = host.settings().identity();
    for (int rank = 0; rank < self.worldSize(); rank++) {
      Edges expected = Edges.expected(self, rank);
      if (expected.any()) {
        byRank.put(rank, new Neighbour(Link.absent(host, rank, server), expected));
      }
    }
  }

  /// The current link to a rank, or null if the topology rules it out.
  public @Nullable Link find(int peer) {
    Neighbour neighbour = byRank.get(peer);
    return neighbour == null ? null : neighbour.link;
  }

  /// The current link to each rank.
  Stream<Link> current() {
    return byRank.values().stream().map(Neighbour::link);
  }

  /// Every link that may hold something. For the loop.
  List<Link> links() {
    return Stream.concat(current(), draining.stream()).toList();
  }

  void replace(Link link, Edges edges, boolean resumed) {
    Neighbour neighbour = requireNonNull(byRank.get(link.wiring().peer().rank()));
    Link old = neighbour.link;
    draining.add(old);
    var _ = old.ended().subscribe(null, null, () -> draining.remove(old));
    link.succeed(old, resumed, edges.receives());
    neighbour.link = link;
    neighbour.edges = edges;
    if (merged != null && edges.receives()) {
      merged.include(link.receiver().defaultInbox());
    }
  }

  void exclude(int rank) {
    Neighbour neighbour = byRank.get(rank);
    if (neighbour != null && neighbour.link.isDown()) {
      neighbour.edges = new Edges(false, false);
      neighbour.link.receiver().defaultInbox().end(null);
    }
  }

  /// Subscribes to the default streams of all sources, present and future. For the loop.
  void merge(Delivery<?> delivery) {
    if (delivery.attach(
        sources().stream().map(rank -> source(rank).link.receiver().defaultInbox()).toList())) {
      merged = delivery;
    }
  }

  List<Integer> destinations() {
    return ranks(Edges::sends);
  }

  List<Integer> sources() {
    return ranks(Edges::receives);
  }

  Neighbour destination(int peer) {
    return require(peer, Edges::sends, "send to", "destinations");
  }

  Neighbour source(int peer) {
    return require(peer, Edges::receives, "receive from", "sources");
  }

  Neighbour neighbour(int peer) {
    return require(peer, Edges::any, "reach", "neighbours");
  }

  Neighbour onlyDestination() {
    List<Integer> destinations = destinations();
    if (destinations.size() != 1) {
      throw new IllegalArgumentException(
          "rank "
              + self.rank()
              + (destinations.isEmpty()
                  ? " sends to no rank"
                  : " has an ambiguous destination: it sends to ranks "
                      + destinations
                      + ", so name one"));
    }
    return destination(destinations.getFirst());
  }

  private Neighbour require(int peer, Predicate<Edges> edge, String verb, String noun) {
    Neighbour neighbour = byRank.get(peer);
    if (neighbour != null && edge.test(neighbour.edges)) {
      return neighbour;
    }
    throw new IllegalArgumentException(
        "rank "
            + self.rank()
            + " cannot "
            + verb
            + " rank "
            + peer
            + ", which is "
            + (peer < 0 || peer >= self.worldSize()
                ? "out of range for world size " + self.worldSize()
                : "outside its topology: its " + noun + " are " + ranks(edge)));
  }

  private List<Integer> ranks(Predicate<Edges> edge) {
    return byRank.entrySet().stream()
        .filter(entry -> edge.test(entry.getValue().edges))
        .map(Map.Entry::getKey)
        .toList();
  }
}
