package io.tensorrelay.reactive.groups.collective;

import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Collectors;

/// Finds where the ranks' announcements of one collective differ, and says so in words.
final class Disagreement {
  private record Direction(int from, int to) {}

  private Disagreement() {}

  /// Compares one announcement for each rank, in rank order.
  static Optional<String> among(List<Notice.Announce> all) {
    Map<String, List<Integer>> camps = new LinkedHashMap<>();
    for (int rank = 0; rank < all.size(); rank++) {
      camps.computeIfAbsent(all.get(rank).collective(), _ -> new ArrayList<>()).add(rank);
    }
    if (camps.size() == 1) {
      return inLegs(all);
    }
    // The smallest camp first: it is the likely culprit, and a long text is cut.
    return Optional.of(
        camps.entrySet().stream()
            .sorted(Comparator.comparingInt(camp -> camp.getValue().size()))
            .map(camp ->
                ranks(camp.getValue())
                    + (camp.getValue().size() == 1 ? " has " : " have ")
                    + camp.getKey())
            .collect(Collectors.joining("; ")));
  }

  private static Optional<String> inLegs(List<Notice.Announce> all) {
    Map<Direction, String> sent = new LinkedHashMap<>();
    Map<Direction, String> expected = new HashMap<>();
    for (int rank = 0; rank < all.size(); rank++) {
      for (TransferSide side : all.get(rank).sides()) {
        Direction direction =
            side.sends() ? new Direction(rank, side.peer()) : new Direction(side.peer(), rank);
        (side.sends() ? sent : expected).merge(direction, side.what(), (a, b) -> a + " and " + b);
      }
    }
    return sent.keySet().stream()
        .filter(way -> !Objects.equals(sent.get(way), expected.get(way)))
        .findFirst()
        .map(way ->
            between(
                way.from(),
                sent.getOrDefault(way, ""),
                way.to(),
                expected.getOrDefault(way, "nothing")));
  }

  static String between(int sender, String sent, int receiver, String expected) {
    return "rank " + sender + " sends " + sent + ", but rank " + receiver + " expects " + expected;
  }

  static String ranks(List<Integer> ranks) {
    return ranks.size() == 1 ? "rank " + ranks.getFirst() : "ranks " + ranks;
  }
}
