package io.tensorrelay.reactive.relay;

import io.tensorrelay.RelaySettings;
import io.tensorrelay.reactive.link.Link;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;

/// A relay's links, and the edges that each serves. They are added while it connects. Thread-safe.
public final class Neighbours {
  private record Neighbour(Link link, Edges edges) {}

  private final ConcurrentSkipListMap<Integer, Neighbour> byRank = new ConcurrentSkipListMap<>();
  private final RelaySettings.Identity self;

  Neighbours(RelaySettings.Identity self) {
    this.self = self;
  }

  void add(Link link, Edges edges) {
    byRank.put(link.wiring().peer().rank(), new Neighbour(link, edges));
  }

  public List<Link> links() {
    return byRank.values().stream().map(Neighbour::link).toList();
  }

  public @Nullable Link find(int peer) {
    Neighbour neighbour = byRank.get(peer);
    return neighbour == null ? null : neighbour.link();
  }

  List<Integer> destinations() {
    return ranks(Edges::sends);
  }

  List<Integer> sources() {
    return ranks(Edges::receives);
  }

  Link destination(int peer) {
    return require(peer, Edges::sends, "send to", "destinations");
  }

  Link source(int peer) {
    return require(peer, Edges::receives, "receive from", "sources");
  }

  Link neighbour(int peer) {
    return require(peer, Edges::any, "reach", "neighbours");
  }

  Link onlyDestination() {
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

  private Link require(int peer, Predicate<Edges> edge, String verb, String noun) {
    Neighbour neighbour = byRank.get(peer);
    if (neighbour != null && edge.test(neighbour.edges())) {
      return neighbour.link();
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
        .filter(entry -> edge.test(entry.getValue().edges()))
        .map(Map.Entry::getKey)
        .toList();
  }
}
