package io.tensorrelay.reactive.groups.collective;

import io.tensorrelay.spi.Call;
import io.tensorrelay.tensor.Device;
import io.tensorrelay.tensor.Span;
import java.util.function.Consumer;

/// This rank's place in a group, and the rules that the group plays by.
///
/// @param ours whether all ranks run TensorRelay, and so can agree on operations
/// @param checked whether they compare each collective before they start it
/// @param barrierWord four zero bytes on the device, which a barrier sums
/// @param receiveDelay for operations that the ranks agree on
/// @param checkReduction refuses a reduction that the back end cannot do right
public record GroupInfo(
    String group,
    int rank,
    int size,
    Device device,
    boolean ours,
    boolean checked,
    Span barrierWord,
    ReceiveDelay receiveDelay,
    Consumer<Call.Reduction> checkReduction) {

  /// Whether operations that start together go through the [Coordinator].
  boolean coordinates(boolean hasCollective, boolean hasTransfer) {
    return ours && (checked ? size > 1 || hasTransfer : !hasCollective);
  }

  /// Refuses a number that is no rank of the group.
  public int checkRank(String role, int number) {
    if (number < 0 || number >= size) {
      throw new IllegalArgumentException(
          role + " " + number + " is out of range for group '" + group + "' of " + size);
    }
    return number;
  }

  public String label() {
    return "group '" + group + "'";
  }
}
