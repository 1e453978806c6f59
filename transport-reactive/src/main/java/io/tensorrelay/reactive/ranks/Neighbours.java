package io.tensorrelay.reactive.ranks;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.PeerLostException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.Engine;
import io.tensorrelay.reactive.engine.link.DefaultStream;
import io.tensorrelay.reactive.engine.link.Link;
import io.tensorrelay.reactive.engine.receive.Delivery;
import io.tensorrelay.reactive.engine.receive.Inbox;
import io.tensorrelay.reactive.engine.send.Outbox;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.transfer.Connection;
import io.tensorrelay.reactive.engine.wire.Identity;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.function.Predicate;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// A relay's current link to each rank, and the edges that it serves. A rank may come late, or
/// again.
///
/// One that was lost keeps its dead link, which fails operations with the cause. Lookups are
/// thread-safe; changes are for the loop.
public final class Neighbours {
  /// One rank, across all its links.
  static final class Neighbour implements Put.Target {
    private final Identity identity;
    private final DefaultStream stream;
    private volatile @Nullable Link link;
    private volatile Edges edges;

    /// Names the start of the rank that `link` leads to.
    private String start = "";

    Neighbour(Identity identity, DefaultStream stream, Edges edges) {
      this.identity = identity;
      this.stream = stream;
      this.edges = edges;
    }

    Identity identity() {
      return identity;
    }

    Inbox inbox() {
      return stream.inbox();
    }

    /// Null until the rank has joined.
    @Nullable Link link() {
      return link;
    }

    /// @throws PeerLostException until the rank has joined
    Link requireLink() {
      Link current = link;
      if (current == null) {
        throw absent(Arrival.NO);
      }
      return current;
    }

    RelayException absent(Arrival arrival) {
      return new PeerLostException(identity.label() + " has not joined", identity.id(), arrival);
    }

    @Override
    public Outbox outbox() {
      return requireLink().sender().defaultOutbox();
    }
  }

  private final RelaySettings.Identity self;
  private final Engine engine;
  private final Map<Integer, Neighbour> byRank = new TreeMap<>();
  private Runnable onChange = () -> {};

  /// The subscriber to all sources, which carries on with each new link.
  private @Nullable Delivery<?> merged;

  Neighbours(RelaySettings.Identity self, Engine engine) {
    this.self = self;
    this.engine = engine;
    for (int rank = 0; rank < self.worldSize(); rank++) {
      Edges expected = Edges.expected(self, rank);
      if (expected.any()) {
        Identity peer = Ranks.peer(rank, "rank-" + rank);
        byRank.put(rank, new Neighbour(peer, engine.newDefaultStream(peer), expected));
      }
    }
  }

  /// Sets what runs when edges may have changed.
  void onChange(Runnable action) {
    onChange = action;
  }

  /// Whether the topology leaves room for a link to a rank.
  public boolean has(int peer) {
    return byRank.containsKey(peer);
  }

  /// The latest link to a rank, or null if there has been none.
  public @Nullable Link find(int peer) {
    Neighbour neighbour = byRank.get(peer);
    return neighbour == null ? null : neighbour.link;
  }

  Stream<Link> current() {
    return byRank.values().stream().flatMap(neighbour -> Stream.ofNullable(neighbour.link));
  }

  /// Starts a link, in place of the last one to its rank. `start` names the process behind it.
  public Link link(Connection connection, Edges edges, String start) {
    engine.checkOpen();
    Neighbour neighbour = requireNonNull(byRank.get(connection.peer().id()));
    neighbour.stream.onNewLink(start.equals(neighbour.start));
    Link link = engine.addLink(connection, neighbour.stream);
    neighbour.start = start;
    neighbour.link = link;
    neighbour.edges = edges;
    if (!edges.receives()) {
      neighbour.inbox().end(null);
    } else if (merged != null) {
      merged.include(neighbour.inbox());
    }
    onChange.run();
    return link;
  }

  /// Notes that a rank shares no edge with this one.
  public void exclude(int rank) {
    Neighbour neighbour = byRank.get(rank);
    Link link = find(rank);
    if (neighbour != null && (link == null || link.isDown())) {
      neighbour.edges = new Edges(false, false);
      neighbour.inbox().end(null);
      onChange.run();
    }
  }

  /// Subscribes to the default streams of all sources, present and future. For the loop.
  void merge(Delivery<?> delivery) {
    if (delivery.attach(sources().stream().map(rank -> source(rank).inbox()).toList())) {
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
