package io.tensorrelay.reactive.foreign;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.group.Group;
import io.tensorrelay.internal.GroupSettings;
import io.tensorrelay.reactive.collective.Channel;
import io.tensorrelay.reactive.group.Family;
import io.tensorrelay.reactive.group.ReactiveGroup;
import io.tensorrelay.reactive.group.Rig;
import io.tensorrelay.reactive.engine.handshake.Attempt;
import io.tensorrelay.reactive.engine.loop.Workers;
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
      ReactiveGroup parent, String name, int color, int key, Function<Rig, Family> family) {
    return parent
        .engine()
        .<Optional<Group>>alone(
            "split",
            List.of(),
            parent.terms(),
            steps -> {
              Communicator child =
                  color == Group.NO_COLOR
                      ? null
                      : requireNonNull(parent.rig().equipment().library()).newCommunicator();
              try {
                var _ =
                    steps.onCommunicator(communicator -> {
                      communicator.split(color, key, child);
                      return true;
                    });
                return Optional.ofNullable(child)
                    .map(made -> around(made, parent.rig(), name, family));
              } catch (RuntimeException e) {
                if (child != null) {
                  Workers.THREADS.execute(child::abort);
                }
                throw e;
              }
            },
            child -> child.ifPresent(Rig::abandon))
        .flatMap(Mono::justOrEmpty);
  }

  private static Group around(
      Communicator child, Rig parent, String name, Function<Rig, Family> family) {
    GroupSettings settings =
        parent.settings().child(name, child.rank(), child.size(), new GroupSettings.Alone());
    return Rig.build(
        settings,
        parent.equipment(),
        rig -> {
          rig.standAlone(new Attempt(settings.rank(), settings.timing().connect()));
          Family relatives = family.apply(rig);
          return rig.start(rig.threaded(Channel.of(child, _ -> {}), null), relatives);
        });
  }
}
