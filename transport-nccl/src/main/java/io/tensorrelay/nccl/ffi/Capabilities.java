package io.tensorrelay.nccl.ffi;

import io.tensorrelay.error.NativeFailureException;

/// What a GPU can do, of the things that the back end depends on.
///
/// @param compute the compute capability, such as 90 for 9.0
/// @param wideStreamOperations whether a stream can write a 64-bit word, as tickets need
/// @param sameHostPointers whether kernels reach registered host memory at the host's address
public record Capabilities(int compute, boolean wideStreamOperations, boolean sameHostPointers) {
  /// What the kernels are compiled for.
  private static final int OLDEST_COMPUTE = 75;

  // Values of CUdevice_attribute.
  private static final int COMPUTE_MAJOR = 75;
  private static final int COMPUTE_MINOR = 76;
  private static final int HOST_POINTER_FOR_REGISTERED_MEMORY = 91;
  private static final int WIDE_STREAM_OPERATIONS = 122;

  public static Capabilities of(Driver driver, int ordinal) {
    return new Capabilities(
        10 * driver.deviceAttribute(COMPUTE_MAJOR, ordinal)
            + driver.deviceAttribute(COMPUTE_MINOR, ordinal),
        driver.deviceAttribute(WIDE_STREAM_OPERATIONS, ordinal) != 0,
        driver.deviceAttribute(HOST_POINTER_FOR_REGISTERED_MEMORY, ordinal) != 0);
  }

  /// Why the GPU cannot be used, or nothing if it can.
  public String obstacle() {
    if (compute < OLDEST_COMPUTE) {
      return "it has compute capability " + computeInWords() + ", and 7.5 (sm_75) is the minimum";
    }
    return wideStreamOperations ? "" : "it has no 64-bit stream memory operations";
  }

  /// Throws unless the GPU can be used.
  public void require(int ordinal) {
    if (!obstacle().isEmpty()) {
      throw new NativeFailureException("cuda:" + ordinal + " cannot be used: " + obstacle());
    }
  }

  public String computeInWords() {
    return compute / 10 + "." + compute % 10;
  }
}
