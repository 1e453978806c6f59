package io.tensorrelay.spi;

import io.tensorrelay.tensor.Device;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/// A symmetric memory's settings, checked.
///
/// @param provider null for the engine to choose, as is `device`
/// @param existing the address of the caller's range, or 0 to allocate
/// @param teamStride 0 for no team
/// @param queuePairs 0 for no device communicator
public record SymmetricSettings(
    long bytes,
    long hostBytes,
    @Nullable String provider,
    @Nullable Device device,
    long alignment,
    long existing,
    boolean hybrid,
    int teamStride,
    int queuePairs,
    Map<String, String> options) {

  /// A plain buffer of another size, from the same provider.
  public SymmetricSettings plain(long otherBytes) {
    return new SymmetricSettings(otherBytes, 0, provider, device, 256, 0, hybrid, 0, 0, options);
  }
}
