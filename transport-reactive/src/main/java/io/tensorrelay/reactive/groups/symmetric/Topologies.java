package io.tensorrelay.reactive.groups.symmetric;

import io.tensorrelay.symmetric.Topology;
import java.util.List;
import java.util.function.BiPredicate;
import java.util.stream.IntStream;

/// Works a [Topology] out from which ranks can map which.
final class Topologies {
  private Topologies() {}

  /// The topology as `rank` sees it.
  ///
  /// @param hosts what names each rank's host
  /// @param maps whether the first rank can map the second's memory
  static Topology of(
      int rank, List<String> hosts, BiPredicate<Integer, Integer> maps, boolean hybrid) {
    int size = hosts.size();
    int block = size;
    while (block > 1 && !(size % block == 0 && blocksMap(size, block, maps))) {
      block--;
    }
    int[] local =
        IntStream.range(0, size)
            .filter(other -> hosts.get(other).equals(hosts.get(rank)))
            .toArray();
    return new Topology(rank, size, block, hybrid, allMap(local, maps));
  }

  private static boolean blocksMap(int size, int block, BiPredicate<Integer, Integer> maps) {
    return IntStream.range(0, size / block)
        .allMatch(i -> allMap(IntStream.range(i * block, (i + 1) * block).toArray(), maps));
  }

  private static boolean allMap(int[] ranks, BiPredicate<Integer, Integer> maps) {
    return IntStream.of(ranks)
        .allMatch(from -> IntStream.of(ranks).allMatch(to -> from == to || maps.test(from, to)));
  }
}
