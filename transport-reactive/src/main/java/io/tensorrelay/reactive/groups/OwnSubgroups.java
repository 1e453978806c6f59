package io.tensorrelay.reactive.groups;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.tensorrelay.error.Arrival;
import io.tensorrelay.error.MismatchException;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.group.Group;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.internal.RelaySettings;
import java.time.Duration;
import java.util.Base64;
import java.util.Comparator;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import java.util.stream.IntStream;
import org.jspecify.annotations.Nullable;
import reactor.core.Disposable;
import reactor.core.Disposables;
import reactor.core.publisher.Mono;

/// Makes new groups of TensorRelay ranks. They meet over the parent's links, which need neither its
/// store nor its communicator, and have links and a communicator of their own.
///
/// For their N-th split, the ranks exchange `COLOR KEY`, or `refused`, on a stream named `meet/N`.
/// If all know the feature `meet`, a split gets its number with `met`. Otherwise neither notice is
/// sent, and it gets its number when it starts.
final class OwnSubgroups implements SubgroupFactory {
  private static final String REFUSED = "refused";

  private final AtomicInteger meetings = new AtomicInteger();
  private final boolean rollCalls;

  /// Without `rollCalls`, which some rank does not know, a split cannot be withdrawn.
  OwnSubgroups(boolean rollCalls) {
    this.rollCalls = rollCalls;
  }

  /// Makes this rank's new group, if it has one, of what all ranks have said at a meeting.
  private interface Forming {
    Mono<Group> apply(int number, List<Candidate> all);
  }

  /// A rank of the parent that wants to be in a new group.
  private record Candidate(int rank, int color, int key) {}

  @Override
  public Mono<Group> split(ReactiveGroup parent, int color, int key) {
    return split(parent, null, color, key);
  }

  private Mono<Group> split(ReactiveGroup parent, @Nullable String name, int color, int key) {
    return meet(
        parent,
        color + " " + key,
        (number, all) -> {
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
                  topic(number),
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
  Mono<Group> adopt(ReactiveGroup parent, GroupSettings given) {
    GroupSettings settings = protectedLike(parent.resources(), given);
    return meet(
        parent,
        settings.size() + " " + settings.rank(),
        (number, all) -> {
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
              topic(number),
              sorted.stream().map(Candidate::rank).toList(),
              settings,
              settings.name());
        });
  }

  /// A group that would be open to other hosts takes the protection of the one that it meets
  /// through.
  private static GroupSettings protectedLike(GroupResources parent, GroupSettings settings) {
    if (parent.address().isLoopbackAddress()
        || settings.linkSettings().access().allowsOtherHosts()) {
      return settings;
    }
    RelaySettings.Access access = parent.settings().linkSettings().access();
    return settings.withLinks(links -> {
      links.trustedNetwork(access.trustedNetwork());
      Optional.ofNullable(access.secret()).ifPresent(links::secret);
      Optional.ofNullable(access.tls()).ifPresent(links::tls);
    });
  }

  @Override
  public void refuse(ReactiveGroup parent) {
    var _ = meet(parent, REFUSED, (_, _) -> Mono.empty()).onErrorComplete().subscribe();
  }

  private static String topic(int number) {
    return "meet/" + number;
  }

  /// A meeting that has its number runs to its end on every rank, or fails the parent. A new group
  /// that nobody takes is shut down, which its other ranks hear of at once.
  private Mono<Group> meet(ReactiveGroup parent, String own, Forming forming) {
    return Mono.create(sink -> {
      Disposable.Composite onCancel = Disposables.composite();
      sink.onCancel(onCancel);
      Consumer<Throwable> fail =
          error -> {
            if (!onCancel.isDisposed()) {
              onCancel.dispose();
              sink.error(error instanceof RelayException known ? known.afterProgress() : error);
            }
          };
      Disposable.Swap unmet = Disposables.swap();
      Runnable proceed =
          () -> {
            int number = meetings.incrementAndGet();
            var _ =
                canvass(parent, number, own)
                    .doOnTerminate(() -> unmet.replace(null))
                    .flatMap(all -> forming.apply(number, all))
                    .singleOptional()
                    .subscribe(
                        made -> {
                          if (onCancel.add(() -> made.ifPresent(GroupResources::abandon))) {
                            sink.success(made.orElse(null));
                          }
                        },
                        fail);
          };
      if (rollCalls) {
        Duration timeout = parent.resources().settings().timing().connect();
        onCancel.add(parent.operationQueue().enterSplit(timeout, proceed, fail));
      } else {
        unmet.replace(
            () -> parent.operationQueue().abort("rank " + parent.rank() + " cancelled a split"));
        onCancel.add(unmet);
        proceed.run();
      }
    });
  }

  private static Mono<List<Candidate>> canvass(ReactiveGroup parent, int number, String own) {
    List<Integer> everyone = IntStream.range(0, parent.size()).boxed().toList();
    return parent
        .operationQueue()
        .checkOpen()
        .then(
            Exchange.inStep(
                parent.operationQueue(), parent.resources().relay(), topic(number), own))
        .or(parent.operationQueue().failWhenEnded())
        .map(said -> everyone.stream().map(rank -> candidate(rank, said.get(rank))).toList());
  }

  private static Candidate candidate(int rank, String said) {
    if (said.equals(REFUSED)) {
      String text = "rank " + rank + "'s part in making the new group was refused";
      throw new PeerCancelledException(text, text, true, Arrival.NO);
    }
    String[] numbers = said.split(" ", -1);
    return new Candidate(rank, Integer.parseInt(numbers[0]), Integer.parseInt(numbers[1]));
  }

  private static Mono<Group> form(
      ReactiveGroup parent, String topic, List<Integer> ranks, String name) {
    // The parent keeps any port that it was given.
    String host = parent.resources().address().getHostAddress();
    return form(
        parent,
        topic,
        ranks,
        parent.resources().settings().withLinks(links -> links.listenOn(host)),
        name);
  }

  /// The first of `ranks` starts a store, and tells the others where.
  private static Mono<Group> form(
      ReactiveGroup parent, String topic, List<Integer> ranks, GroupSettings like, String name) {
    GroupResources resources = parent.resources();
    int rank = ranks.indexOf(parent.rank());
    Mono<String> own =
        rank == 0 && ranks.size() > 1
            ? MeetingId.create(
                    resources.hostName(),
                    like.linkSettings().access(),
                    like.timing().connect().multipliedBy(2))
                .map(MeetingId::text)
            : Mono.just("");
    return own.flatMap(id -> Exchange.among(resources.relay(), ranks, topic + "/id", id))
        .flatMap(ids -> {
          GroupSettings.Meeting meeting =
              ranks.size() == 1
                  ? new GroupSettings.Alone()
                  : new GroupSettings.ById(
                      Base64.getEncoder().encodeToString(ids.getFirst().getBytes(UTF_8)));
          return OwnRanks.join(like.child(name, rank, ranks.size(), meeting), resources.address());
        });
  }

  private static String childName(Group parent, String suffix) {
    String name = parent.name() + "." + suffix;
    return name.substring(Math.max(0, name.length() - 120));
  }
}
