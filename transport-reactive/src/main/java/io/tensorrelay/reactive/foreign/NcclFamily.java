package io.tensorrelay.reactive.foreign;

import io.tensorrelay.group.Group;
import io.tensorrelay.reactive.group.Family;
import io.tensorrelay.reactive.group.ReactiveGroup;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.publisher.Mono;

/// The relatives of a group whose peers hold a bare NCCL communicator, which they can only split.
///
/// @param stateless their `StatelessProcessGroup`, if they have one
record NcclFamily(@Nullable StatelessGroup stateless) implements Family {

  @Override
  public Mono<Group> split(ReactiveGroup parent, int color, int key) {
    return Splits.split(parent, parent.name() + "." + color, color, key, _ -> new NcclFamily(null));
  }

  @Override
  public Mono<Group> subgroup(ReactiveGroup parent, @Nullable String name, List<Integer> ranks) {
    throw new IllegalStateException(
        "these peers have no new_group: use split, with the colour that they give ncclCommSplit");
  }

  @Override
  public Mono<Void> storeBarrier() {
    return stateless == null ? Family.super.storeBarrier() : stateless.barrier();
  }
}
