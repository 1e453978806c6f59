package io.tensorrelay.reactive.groups;

import io.tensorrelay.group.Group;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// Makes a group's subgroups, in the way that its peers do. Order is that of the calls.
public interface SubgroupFactory {
  Mono<Group> split(ReactiveGroup parent, int color, int key);

  /// A subgroup of these ranks, which are in range, distinct and rising.
  Mono<Group> subgroup(ReactiveGroup parent, @Nullable String name, List<Integer> ranks);

  /// Says that this rank has refused a split or a subgroup, so that the others' can fail too.
  default void refuse(ReactiveGroup parent) {}

  /// A group of these ranks, this one among them, without the others' help.
  default Mono<Group> shrink(ReactiveGroup parent, List<Integer> survivors) {
    throw new IllegalStateException("only a group of TensorRelay ranks can shrink");
  }

  default Mono<Void> storeBarrier() {
    throw new IllegalStateException(
        "only a StatelessProcessGroup has a barrier in its store: use barrier()");
  }
}
