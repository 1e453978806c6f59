package io.tensorrelay.reactive.groups.foreign;

import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.groups.ReactiveGroup;
import io.tensorrelay.reactive.groups.SubgroupFactory;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// The subgroups of a group whose peers hold a bare NCCL communicator, which they can only split.
///
/// @param stateless their `StatelessProcessGroup`, if they have one
record NcclSubgroups(@Nullable StatelessGroup stateless) implements SubgroupFactory {

  @Override
  public Mono<Group> split(ReactiveGroup parent, int color, int key) {
    return Splits.split(
        parent, parent.name() + "." + color, color, key, _ -> new NcclSubgroups(null));
  }

  @Override
  public Mono<Group> subgroup(ReactiveGroup parent, @Nullable String name, List<Integer> ranks) {
    throw new IllegalStateException(
        "these peers have no new_group: use split, with the colour that they give ncclCommSplit");
  }

  @Override
  public Mono<Void> storeBarrier() {
    return stateless == null ? SubgroupFactory.super.storeBarrier() : stateless.barrier();
  }
}
