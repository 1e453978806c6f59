package io.tensorrelay.symmetric;

import java.util.List;
import java.util.function.BiPredicate;
import java.util.stream.IntStream;

/// How a group's ranks are laid out, as seen from one of them.
///
/// @param nvlinkRanks the length of each block of consecutive ranks that can map each other's
///   memory
/// @param hybrid whether kernels treat the blocks and the network between them as two levels
/// @param fullyConnected whether every two ranks of this rank's host can map each other's memory
public record Topology(
    int rank, int size, int nvlinkRanks, boolean hybrid, boolean fullyConnected) {

  public Topology {
    if (rank < 0 || rank >= size || nvlinkRanks < 1 || size % nvlinkRanks != 0) {
      throw new IllegalArgumentException(
          "there is no rank " + rank + " among " + size + " ranks in blocks of " + nvlinkRanks);
    }
  }

  /// Works it out from which ranks can map which.
  ///
  /// @param hosts what names each rank's host
  /// @param maps whether the first rank can map the second's memory
  public static Topology of(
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

  /// The number of blocks, which reach each other over the network.
  public int rdmaRanks() {
    return size / nvlinkRanks;
  }

  public int rdmaIndex() {
    return rank / nvlinkRanks;
  }

  public int nvlinkIndex() {
    return rank % nvlinkRanks;
  }

  /// A block in hybrid mode, and otherwise the whole group.
  public int scaleUpRanks() {
    return hybrid ? nvlinkRanks : size;
  }

  public int scaleOutRanks() {
    return size / scaleUpRanks();
  }

  public int scaleUpIndex() {
    return rank % scaleUpRanks();
  }

  public int scaleOutIndex() {
    return rank / scaleUpRanks();
  }

  public boolean isScaleUpNvlink() {
    return scaleUpRanks() == nvlinkRanks;
  }
}
