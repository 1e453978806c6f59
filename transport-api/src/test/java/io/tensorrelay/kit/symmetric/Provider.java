package io.tensorrelay.kit.symmetric;

import io.tensorrelay.group.Group;
import io.tensorrelay.kit.group.Actor;
import io.tensorrelay.kit.group.Troupe;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.symmetric.SymmetricMemoryBuilder;
import java.io.Serializable;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.UnaryOperator;

/// The provider under test.
///
/// @param backend that of the group
/// @param sizes the group sizes to try
/// @param mapsPeers whether ranks in different processes can map each other here
public record Provider(String name, String backend, List<Integer> sizes, boolean mapsPeers)
    implements Serializable {
  static final long BYTES = 1 << 23;

  /// In a rank's process, the groups that hold some memory for good. Starting NVSHMEM takes
  /// seconds.
  private static final Map<Group, SymmetricMemory> ANCHORED = new HashMap<>();

  Troupe troupe() {
    String chosen = backend;
    return new Troupe(builder -> builder.backend(chosen));
  }

  SymmetricMemoryBuilder builder(Actor actor) {
    return SymmetricMemory.builder(actor.group(), BYTES).provider(name);
  }

  /// Memory on the actor's shared group, which the test closes.
  SymmetricMemory allocate(Actor actor, UnaryOperator<SymmetricMemoryBuilder> more) {
    ANCHORED.computeIfAbsent(actor.group(), _ -> actor.await(builder(actor).allocate()));
    return actor.await(more.apply(builder(actor)).allocate());
  }

  SymmetricMemory allocate(Actor actor) {
    return allocate(actor, builder -> builder);
  }

  /// The next rank, or this one where it can map no other.
  int next(Actor actor) {
    return mapsPeers ? (actor.rank() + 1) % actor.size() : actor.rank();
  }

  int previous(Actor actor) {
    return mapsPeers ? (actor.rank() + actor.size() - 1) % actor.size() : actor.rank();
  }
}
