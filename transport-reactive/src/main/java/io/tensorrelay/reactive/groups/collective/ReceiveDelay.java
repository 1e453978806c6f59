package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.spi.Call;
import java.util.List;
import java.util.Set;

/// Lets a sender on the same GPU start first. Agreed ranks would post at the same moment, and a
/// receiver that wins that race keeps the GPU for a whole time slice, with nothing to receive.
///
/// @param sharers the other ranks on this rank's GPU
public record ReceiveDelay(Set<Integer> sharers, long ns) {
  public static final ReceiveDelay NONE = new ReceiveDelay(Set.of(), 0);

  /// How long to hold back calls that start together. Those that give anything go at once, since
  /// another rank waits for them.
  long beforeNs(List<Call> calls) {
    boolean fromSharer = false;
    for (Call call : calls) {
      if (call.source() != null) {
        return 0;
      }
      fromSharer |= sharers.contains(call.peer());
    }
    return fromSharer ? ns : 0;
  }
}
