package io.tensorrelay.nccl.nvshmem;

import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/// The size past which NVSHMEM's allocator ends the process, as its variables set it.
final class HeapLimit {
  private static final Pattern SIZE =
      Pattern.compile("([0-9]+(?:\\.[0-9]*)?)([kmgt]?).*", Pattern.CASE_INSENSITIVE);

  private HeapLimit() {}

  static long of(Map<String, String> environment) {
    boolean fixed = environment.getOrDefault("NVSHMEM_DISABLE_CUDA_VMM", "0").matches("[^0nNfF].*");
    String variable = fixed ? "NVSHMEM_SYMMETRIC_SIZE" : "NVSHMEM_MAX_MEMORY_PER_GPU";
    String text = environment.getOrDefault(variable, fixed ? "1g" : "128g");
    Matcher size = SIZE.matcher(text);
    if (!size.matches()) {
      throw new IllegalArgumentException(
          variable + " must be a size such as 2G, not '" + text + "'");
    }
    int power =
        size.group(2).isEmpty() ? 0 : "kmgt".indexOf(size.group(2).toLowerCase(Locale.ROOT)) + 1;
    return (long) Math.scalb(Double.parseDouble(size.group(1)), 10 * power);
  }
}
