package io.tensorrelay.kit.symmetric;

import io.tensorrelay.group.Group;
import io.tensorrelay.kit.group.GroupRank;
import io.tensorrelay.kit.group.RankProcesses;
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

  RankProcesses processes() {
    String chosen = backend;
    return new RankProcesses(builder -> builder.backend(chosen));
  }

  SymmetricMemoryBuilder builder(GroupRank groupRank) {
    return SymmetricMemory.builder(groupRank.group(), BYTES).provider(name);
  }

  /// Memory on the rank's shared group, which the test closes.
  SymmetricMemory allocate(GroupRank groupRank, UnaryOperator<SymmetricMemoryBuilder> more) {
    ANCHORED.computeIfAbsent(
        groupRank.group(), _ -> groupRank.await(builder(groupRank).allocate()));
    return groupRank.await(more.apply(builder(groupRank)).allocate());
  }

  SymmetricMemory allocate(GroupRank groupRank) {
    return allocate(groupRank, builder -> builder);
  }

  /// The next rank, or this one where it can map no other.
  int next(GroupRank groupRank) {
    return mapsPeers ? (groupRank.rank() + 1) % groupRank.size() : groupRank.rank();
  }

  int previous(GroupRank groupRank) {
    return mapsPeers
        ? (groupRank.rank() + groupRank.size() - 1) % groupRank.size()
        : groupRank.rank();
  }
}
