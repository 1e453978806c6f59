package io.tensorrelay.reactive.groups.foreign;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.loop.Workers;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.reactive.groups.SubgroupFactory;
import io.tensorrelay.reactive.groups.collective.LaunchQueue;
import io.tensorrelay.reactive.ranks.Ranks;
import io.tensorrelay.spi.Communicator;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import reactor.core.publisher.Mono;

/// Makes a child group by splitting the parent's communicator, as foreign ranks do.
final class Splits {
  private Splits() {}

  /// On subscription, which every rank of the parent makes, emits this rank's child, if it has one.
  static Mono<Group> split(
      ReactiveGroup parent,
      String name,
      int color,
      int key,
      Function<GroupResources, SubgroupFactory> subgroups) {
    return parent
        .operationQueue()
        .<Optional<Group>>alone(
            "split",
            List.of(),
            parent.terms(),
            steps -> {
              Communicator child =
                  color == Group.NO_COLOR
                      ? null
                      : requireNonNull(parent.resources().groupBackend().library())
                          .newCommunicator();
              try {
                var _ =
                    steps.onCommunicator(communicator -> {
                      communicator.split(color, key, child);
                      return true;
                    });
                return Optional.ofNullable(child)
                    .map(made -> around(made, parent.resources(), name, subgroups));
              } catch (RuntimeException e) {
                if (child != null) {
                  Workers.THREADS.execute(child::abort);
                }
                throw e;
              }
            },
            child -> child.ifPresent(GroupResources::abandon))
        .flatMap(Mono::justOrEmpty);
  }

  private static Group around(
      Communicator child,
      GroupResources parent,
      String name,
      Function<GroupResources, SubgroupFactory> subgroups) {
    GroupSettings settings =
        parent.settings().child(name, child.rank(), child.size(), new GroupSettings.Alone());
    return GroupResources.build(
        settings,
        parent.groupBackend(),
        resources -> {
          resources.standAlone(
              new Attempt(Ranks.label(settings.rank()), settings.timing().connect()));
          SubgroupFactory relatives = subgroups.apply(resources);
          return resources.start(
              resources.threaded(LaunchQueue.of(child, _ -> {}), null), relatives);
        });
  }
}
