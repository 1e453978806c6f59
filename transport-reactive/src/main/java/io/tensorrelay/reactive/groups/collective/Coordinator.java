package io.tensorrelay.reactive.groups.collective;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Operations;
import io.tensorrelay.reactive.groups.collective.Notice.Ground;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Comparator;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.function.BiConsumer;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.jspecify.annotations.Nullable;

/// Pairs the operations that a group's ranks announce. It runs on rank 0's loop.
///
/// An operation goes when all its parts have counterparts that go too. Every rank posts in the
/// order decided here, so no kernel waits for an application, and none waits in a circle.
final class Coordinator {
  private record Key(int rank, long id) {}

  /// An announced operation.
  private static final class Entry {
    final Key key;
    final Notice.Announce announced;
    final List<Half> halves = new ArrayList<>(0);
    @Nullable Round round;
    int unpaired;

    Entry(Key key, Notice.Announce announced) {
      this.key = key;
      this.announced = announced;
    }
  }

  /// A send or a receive of an entry.
  private static final class Half {
    final Entry owner;
    final int index;
    final TransferSide side;
    @Nullable Half partner;
    long order;

    Half(Entry owner, int index) {
      this.owner = owner;
      this.index = index;
      this.side = owner.announced.transfers().get(index);
    }

    int rank() {
      return owner.key.rank();
    }

    int receiver() {
      return side.sends() ? side.peer() : rank();
    }

    boolean suits(Half other) {
      Half send = side.sends() ? this : other;
      int wanted = (side.sends() ? other : this).side.peer();
      return side.tag() == other.side.tag()
          && (wanted == send.rank() || wanted == Operations.ANY_SOURCE);
    }
  }

  /// Every rank's n-th collective.
  private static final class Round {
    final long number;
    final SortedMap<Integer, Entry> entries = new TreeMap<>();
    Notice.@Nullable Refuse refusal;

    Round(long number) {
      this.number = number;
    }
  }

  private final int size;
  private final BiConsumer<Integer, Notice> tell;
  private final Map<Key, Entry> entries = new LinkedHashMap<>();
  private final Map<Long, Round> rounds = new HashMap<>();
  private final long[] nextRound;

  // Halves without a partner, oldest first, by their receiver.
  private final List<Set<Half>> sends;
  private final List<Set<Half>> receives;
  private final BitSet left = new BitSet();
  private long pairings;

  Coordinator(int size, BiConsumer<Integer, Notice> tell) {
    this.size = size;
    this.tell = tell;
    this.nextRound = new long[size];
    this.sends = Stream.<Set<Half>>generate(LinkedHashSet::new).limit(size).toList();
    this.receives = Stream.<Set<Half>>generate(LinkedHashSet::new).limit(size).toList();
  }

  void announce(int rank, Notice.Announce announced) {
    Entry entry = new Entry(new Key(rank, announced.id()), announced);
    entries.put(entry.key, entry);
    int gone = neededLeaver(entry);
    if (gone >= 0) {
      refuse(entry, Ground.CLOSED, hasClosed(gone));
      return;
    }
    if (!announced.collective().isEmpty()) {
      enter(entry);
    }
    for (int i = 0; i < announced.transfers().size() && isOpen(entry); i++) {
      pair(new Half(entry, i));
    }
    if (isOpen(entry)) {
      settle(entry);
    }
  }

  void skip(int rank, long id, String refusal) {
    Entry entry =
        new Entry(new Key(rank, id), new Notice.Announce(id, "nothing", List.of(), List.of()));
    entries.put(entry.key, entry);
    var _ = info(entry);
    if (refusal.isEmpty()) {
      withdraw(rank, id);
    } else {
      refuse(entry, Ground.CANCELLED, "rank " + rank + "'s part was refused: " + refusal);
    }
  }

  void withdraw(int rank, long id) {
    Entry entry = entries.get(new Key(rank, id));
    if (entry != null) {
      refuse(entry, Ground.CANCELLED, "rank " + rank + " cancelled its part of the operation");
    }
  }

  void ask(int rank, long id) {
    Entry entry = entries.get(new Key(rank, id));
    Round round = entry == null ? null : entry.round;
    if (round != null && round.entries.size() < size) {
      List<Integer> missing =
          IntStream.range(0, size).boxed().filter(r -> !round.entries.containsKey(r)).toList();
      tell.accept(rank, new Notice.Missing(id, Disagreement.ranks(missing)));
    }
  }

  void leave(int rank) {
    left.set(rank);
    for (Entry entry : List.copyOf(entries.values())) {
      if (neededLeaver(entry) >= 0) {
        refuse(entry, Ground.CLOSED, hasClosed(rank));
      }
    }
    rounds.clear();
  }

  private static String hasClosed(int rank) {
    return "rank " + rank + " has closed the group";
  }

  private int neededLeaver(Entry entry) {
    if (!entry.announced.collective().isEmpty()) {
      return left.nextSetBit(0);
    }
    for (TransferSide side : entry.announced.transfers()) {
      if (side.peer() >= 0 && left.get(side.peer())) {
        return side.peer();
      } else if (side.peer() == Operations.ANY_SOURCE && isLastOpen(entry.key.rank())) {
        return left.nextSetBit(0);
      }
    }
    return -1;
  }

  private boolean isLastOpen(int rank) {
    return !left.get(rank) && left.cardinality() == size - 1;
  }

  private boolean isOpen(Entry entry) {
    return entries.containsKey(entry.key);
  }

  private Round info(Entry entry) {
    Round round = rounds.computeIfAbsent(nextRound[entry.key.rank()]++, Round::new);
    entry.round = round;
    round.entries.put(entry.key.rank(), entry);
    if (round.entries.size() == size) {
      rounds.remove(round.number);
    }
    return round;
  }

  private void enter(Entry entry) {
    Round round = info(entry);
    if (round.refusal != null) {
      refuse(entry, round.refusal.ground(), round.refusal.text());
    } else if (round.entries.size() == size) {
      Disagreement.among(round.entries.values().stream().map(each -> each.announced).toList())
          .ifPresent(how ->
              refuse(
                  entry,
                  Ground.MISMATCH,
                  "the ranks disagree on collective " + (round.number + 1) + ": " + how));
    }
  }

  private void pair(Half half) {
    Entry entry = half.owner;
    entry.halves.add(half);
    entry.unpaired++;
    Set<Half> candidates = (half.side.sends() ? receives : sends).get(half.receiver());
    Half other = candidates.stream().filter(half::suits).findFirst().orElse(null);
    if (other == null) {
      queueOf(half).add(half);
      return;
    }
    candidates.remove(other);
    half.partner = other;
    other.partner = half;
    half.order = ++pairings;
    other.order = half.order;
    entry.unpaired--;
    other.owner.unpaired--;
    if (!half.side.what().equals(other.side.what())) {
      Half send = half.side.sends() ? half : other;
      Half receive = half.side.sends() ? other : half;
      refuse(
          entry,
          Ground.MISMATCH,
          Disagreement.between(send.rank(), send.side.what(), receive.rank(), receive.side.what()));
    }
  }

  private Set<Half> queueOf(Half half) {
    return (half.side.sends() ? sends : receives).get(half.receiver());
  }

  /// Fails an entry, and all that are bound to it.
  private void refuse(Entry first, Ground ground, String text) {
    for (Entry entry : requireNonNull(boundTo(first, _ -> true))) {
      if (entry.round != null) {
        entry.round.refusal = new Notice.Refuse(0, ground, text);
      }
      entries.remove(entry.key);
      entry.halves.forEach(half -> queueOf(half).remove(half));
      tell.accept(entry.key.rank(), new Notice.Refuse(entry.key.id(), ground, text));
    }
  }

  private void settle(Entry newest) {
    Set<Entry> ready = boundTo(newest, this::isComplete);
    if (ready == null) {
      return;
    }
    // Rank 0 comes last, so that the others' notices are on their way while it posts.
    SortedMap<Integer, List<Entry>> byRank = new TreeMap<>(Comparator.reverseOrder());
    for (Entry entry : ready) {
      entries.remove(entry.key);
      byRank.computeIfAbsent(entry.key.rank(), _ -> new ArrayList<>()).add(entry);
    }
    byRank.forEach((rank, own) -> tell.accept(rank, go(own)));
  }

  private boolean isComplete(Entry entry) {
    return entry.unpaired == 0 && (entry.round == null || entry.round.entries.size() == size);
  }

  private static Notice.Go go(List<Entry> own) {
    return new Notice.Go(
        own.stream().map(entry -> entry.key.id()).sorted().toList(),
        own.stream()
            .flatMap(entry -> entry.halves.stream())
            .sorted(Comparator.comparingLong(half -> half.order))
            .map(half ->
                new Notice.Pairing(
                    half.owner.key.id(), half.index, requireNonNull(half.partner).rank()))
            .toList());
  }

  /// The open entries that rounds and pairings bind to this one, or null if one fails the test.
  private @Nullable Set<Entry> boundTo(Entry first, Predicate<Entry> test) {
    Set<Entry> found = new LinkedHashSet<>();
    Set<Round> visited = new HashSet<>();
    Deque<Entry> next = new ArrayDeque<>(List.of(first));
    for (Entry entry; (entry = next.poll()) != null; ) {
      if (!isOpen(entry) || !found.add(entry)) {
        continue;
      }
      if (!test.test(entry)) {
        return null;
      }
      if (entry.round != null && visited.add(entry.round)) {
        next.addAll(entry.round.entries.values());
      }
      for (Half half : entry.halves) {
        if (half.partner != null) {
          next.add(half.partner.owner);
        }
      }
    }
    return found;
  }
}
