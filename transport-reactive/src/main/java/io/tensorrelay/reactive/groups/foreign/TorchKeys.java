package io.tensorrelay.reactive.groups.foreign;

import io.tensorrelay.store.Store;
import java.util.List;

/// The store keys and split colours that `torch.distributed` uses.
final class TorchKeys {
  private static final long PRIME_1 = 0x9E3779B185EBCA87L;
  private static final long PRIME_2 = 0xC2B2AE3D27D4EB4FL;
  private static final long PRIME_5 = 0x27D4EB2F165667C5L;

  private TorchKeys() {}

  /// What a group of this name puts before its keys. The slashes are PyTorch's.
  static Store ofGroup(Store parent, String name) {
    return parent.prefixed(name + "/");
  }

  /// What its NCCL back end adds to that.
  static Store ofNccl(Store group) {
    return group.prefixed("cuda/");
  }

  /// The key of the id of the whole group's communicator.
  static String ofWhole() {
    return "0";
  }

  /// The same under `nccl2`, which names the group once more.
  static String ofWholeInNccl2(String group) {
    return group + "/nccl_storekey_0";
  }

  /// The key of the id of a pair's communicator.
  static String ofPair(int one, int other) {
    return Math.min(one, other) + ":" + Math.max(one, other);
  }

  /// The colour of `new_group`'s split: from CPython's hash of the tuple of its rising ranks.
  static int color(List<Integer> ranks) {
    long hash = PRIME_5;
    for (int rank : ranks) {
      hash = Long.rotateLeft(hash + rank * PRIME_2, 31) * PRIME_1;
    }
    hash += ranks.size() ^ PRIME_5 ^ 3_527_539L;
    hash = hash == -1 ? 1_546_275_796 : hash;
    return (int) ((hash < 0 ? -hash : hash) & Integer.MAX_VALUE);
  }
}
