package io.tensorrelay.reactive.symmetric;

import io.tensorrelay.group.Group;
import io.tensorrelay.internal.SymmetricMemoryProvider;
import io.tensorrelay.reactive.group.ReactiveGroup;
import io.tensorrelay.reactive.group.Rig;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.symmetric.SymmetricMemory;
import java.time.Duration;
import java.util.List;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Gives the API its symmetric memory.
public final class ReactiveSymmetricProvider implements SymmetricMemoryProvider {
  public ReactiveSymmetricProvider() {}

  @Override
  public Mono<SymmetricMemory> allocate(Group anyGroup, SymmetricSettings settings) {
    if (!(anyGroup instanceof ReactiveGroup group) || !group.engine().seat().ours()) {
      return Mono.error(
          new IllegalArgumentException("symmetric memory needs a group of TensorRelay ranks"));
    }
    Rig rig = group.rig();
    Mono<SymmetricMemory> allocating =
        group
            .engine()
            .alone(
                "allocating symmetric memory",
                List.of(),
                group.terms(),
                steps ->
                    new Allocating(
                            group,
                            new GroupTeam(
                                group.engine(),
                                rig.relay(),
                                steps,
                                "symmetric/" + rig.nextNumber()),
                            settings)
                        .run(),
                ReactiveSymmetricProvider::abandon);
    // A library's collective call never returns once a rank has died in it.
    Mono<SymmetricMemory> givingUp =
        group.engine().<SymmetricMemory>failWhenEnded().publishOn(Schedulers.boundedElastic());
    return Mono.firstWithSignal(allocating, givingUp)
        .doOnDiscard(SymmetricMemory.class, ReactiveSymmetricProvider::abandon);
  }

  private static void abandon(SymmetricMemory memory) {
    var _ = memory.closeGracefully(Duration.ZERO).onErrorComplete().subscribe();
  }
}
