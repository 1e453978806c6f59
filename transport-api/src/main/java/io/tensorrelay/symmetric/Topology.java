package io.tensorrelay.symmetric;

/// How a group's ranks are laid out, as seen from one of them.
///
/// For 2 hosts of 8 GPUs, rank 11 sees 2 RDMA ranks and 8 NVLink ranks, with the indices 1 and 3.
/// In hybrid mode its scale-out and scale-up ranks and indices are the same, and `isScaleUpNvlink`
/// is true. Otherwise the ranks are 1 and 16, the indices 0 and 11, and that is false.
///
/// A block is found by mapping, which does not tell NVLink from PCIe.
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
