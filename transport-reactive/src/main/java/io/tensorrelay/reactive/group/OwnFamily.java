package io.tensorrelay.reactive.group;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.error.MismatchException;
import io.tensorrelay.group.Group;
import io.tensorrelay.internal.GroupSettings;
import java.time.Duration;
import java.util.Base64;
import java.util.Comparator;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Makes new groups of TensorRelay ranks. They meet over the parent's links, which need neither its
/// store nor its communicator, and have links and a communicator of their own.
final class OwnFamily implements Family {
  private final AtomicInteger meetings = new AtomicInteger();

  /// A rank of the parent that wants to be in a new group.
  private record Candidate(int rank, int color, int key) {}

  @Override
  public Mono<Group> split(ReactiveGroup parent, int color, int key) {
    return split(parent, null, color, key);
  }

  private Mono<Group> split(ReactiveGroup parent, @Nullable String name, int color, int key) {
    int number = meetings.incrementAndGet();
    String topic = "meet/" + number;
    return canvass(parent, topic, color, key)
        .flatMap(all -> {
          List<Integer> ranks =
              all.stream()
                  .filter(candidate -> candidate.color() == color)
                  .sorted(Comparator.comparingInt(Candidate::key))
                  .map(Candidate::rank)
                  .toList();
          return color == Group.NO_COLOR
              ? Mono.empty()
              : form(
                  parent,
                  topic,
                  ranks,
                  name != null ? name : childName(parent, number + "." + color));
        });
  }

  @Override
  public Mono<Group> subgroup(ReactiveGroup parent, @Nullable String name, List<Integer> ranks) {
    return split(
            parent,
            name,
            ranks.contains(parent.rank()) ? ranks.hashCode() & Integer.MAX_VALUE : Group.NO_COLOR,
            0)
        .flatMap(child ->
            child.size() == ranks.size()
                ? Mono.just(child)
                : child
                    .closeGracefully(Duration.ZERO)
                    .then(
                        Mono.error(
                            new MismatchException(
                                "not all of ranks " + ranks + " listed the same subgroup"))));
  }

  @Override
  public Mono<Group> shrink(ReactiveGroup parent, List<Integer> survivors) {
    String topic = "shrink/" + UUID.nameUUIDFromBytes(survivors.toString().getBytes(UTF_8));
    return form(parent, topic, survivors, childName(parent, "shrunk"));
  }

  /// Joins a group with other settings that has all of the parent's ranks.
  Mono<Group> adopt(ReactiveGroup parent, GroupSettings settings) {
    String topic = "meet/" + meetings.incrementAndGet();
    return canvass(parent, topic, settings.size(), settings.rank())
        .flatMap(all -> {
          List<Candidate> sorted =
              all.stream().sorted(Comparator.comparingInt(Candidate::key)).toList();
          if (!IntStream.range(0, all.size())
              .allMatch(rank ->
                  sorted.get(rank).key() == rank && sorted.get(rank).color() == all.size())) {
            throw new MismatchException(
                "a group that meets through '"
                    + parent.name()
                    + "' needs its "
                    + all.size()
                    + " ranks, each once, but they chose ranks "
                    + all.stream().map(Candidate::key).toList()
                    + " of "
                    + all.stream().map(Candidate::color).toList());
          }
          return form(
              parent,
              topic,
              sorted.stream().map(Candidate::rank).toList(),
              settings,
              settings.name());
        });
  }

  private static Mono<List<Candidate>> canvass(
      ReactiveGroup parent, String topic, int color, int key) {
    List<Integer> everyone = IntStream.range(0, parent.size()).boxed().toList();
    return parent
        .engine()
        .checkOpen()
        .then(Exchange.among(parent.rig().relay(), everyone, topic, color + " " + key))
        .or(parent.engine().failWhenEnded())
        .map(said ->
            everyone.stream()
                .map(rank -> {
                  String[] numbers = said.get(rank).split(" ", -1);
                  return new Candidate(
                      rank, Integer.parseInt(numbers[0]), Integer.parseInt(numbers[1]));
                })
                .toList());
  }

  private static Mono<Group> form(
      ReactiveGroup parent, String topic, List<Integer> ranks, String name) {
    return form(parent, topic, ranks, parent.rig().settings(), name);
  }

  /// The first of `ranks` starts a store, and tells the others where.
  private static Mono<Group> form(
      ReactiveGroup parent, String topic, List<Integer> ranks, GroupSettings like, String name) {
    Rig rig = parent.rig();
    int rank = ranks.indexOf(parent.rank());
    Mono<String> own =
        rank == 0 && ranks.size() > 1
            ? MeetingId.create(
                    rig.address().getHostAddress(), like.timing().connect().multipliedBy(2))
                .map(MeetingId::text)
            : Mono.just("");
    return own.flatMap(id -> Exchange.among(rig.relay(), ranks, topic + "/id", id))
        .flatMap(ids -> {
          GroupSettings.Meeting meeting =
              ranks.size() == 1
                  ? new GroupSettings.Alone()
                  : new GroupSettings.ById(
                      Base64.getEncoder().encodeToString(ids.getFirst().getBytes(UTF_8)));
          return OwnRanks.join(like.child(name, rank, ranks.size(), meeting), rig.address());
        });
  }

  private static String childName(Group parent, String suffix) {
    String name = parent.name() + "." + suffix;
    return name.substring(Math.max(0, name.length() - 120));
  }
}
