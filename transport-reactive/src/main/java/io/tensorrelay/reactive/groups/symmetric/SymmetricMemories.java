package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.groups.GroupResources;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.spi.SymmetricSettings;
import io.tensorrelay.symmetric.SymmetricMemory;
import java.time.Duration;
import java.util.List;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/// Allocates symmetric memory as one of a group's exclusive operations.
public final class SymmetricMemories {
  private SymmetricMemories() {}

  public static Mono<SymmetricMemory> allocate(Group anyGroup, SymmetricSettings settings) {
    if (!(anyGroup instanceof ReactiveGroup group) || !group.operationQueue().info().ours()) {
      return Mono.error(
          new IllegalArgumentException("symmetric memory needs a group of TensorRelay ranks"));
    }
    GroupResources resources = group.resources();
    Mono<SymmetricMemory> allocating =
        group
            .operationQueue()
            .alone(
                "allocating symmetric memory",
                List.of(),
                group.terms(),
                steps ->
                    new Allocating(
                            group,
                            new GroupTeam(
                                group.operationQueue(),
                                resources.relay(),
                                steps,
                                "symmetric/" + resources.nextNumber()),
                            settings)
                        .run(),
                SymmetricMemories::abandon);
    // A library's collective call never returns once a rank has died in it.
    Mono<SymmetricMemory> givingUp =
        group
            .operationQueue()
            .<SymmetricMemory>failWhenEnded()
            .publishOn(Schedulers.boundedElastic());
    return Mono.firstWithSignal(allocating, givingUp)
        .doOnDiscard(SymmetricMemory.class, SymmetricMemories::abandon);
  }

  private static void abandon(SymmetricMemory memory) {
    var _ = memory.closeGracefully(Duration.ZERO).onErrorComplete().subscribe();
  }
}
