package io.tensorrelay.nccl.comm;

import io.tensorrelay.spi.Call;
import java.util.BitSet;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;

/// Remembers which calls a communicator has made. NCCL connects on first use, for each peer,
/// direction and algorithm, and blocks until the peers do the same. The size picks the algorithm.
final class FirstUses {
  private final Map<Call.Kind, BitSet> byKind = new EnumMap<>(Call.Kind.class);

  /// Notes the calls, and returns whether any is the first of its sort.
  boolean add(List<Call> calls) {
    boolean first = false;
    for (int i = 0; i < calls.size(); i++) {
      Call call = calls.get(i);
      long bytes = (call.source() != null ? call.from() : call.to()).bytes();
      BitSet seen = byKind.computeIfAbsent(call.kind(), _ -> new BitSet());
      int sort = call.peer() * (Long.SIZE + 1) + Long.numberOfLeadingZeros(bytes);
      first |= !seen.get(sort);
      seen.set(sort);
    }
    return first;
  }
}
