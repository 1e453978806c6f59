package io.tensorrelay.tensor;

/// Where memory is: on the host, or on one GPU.
///
/// @param index the CUDA ordinal, or -1 for the host
public record Device(int index) {
  private static final Device CPU = new Device(-1);

  public Device {
    if (index < -1) {
      throw new IllegalArgumentException("no such device: " + index);
    }
  }

  public static Device cpu() {
    return CPU;
  }

  public static Device cuda(int index) {
    if (index < 0) {
      throw new IllegalArgumentException("a GPU's index cannot be negative: " + index);
    }
    return new Device(index);
  }

  /// Reads `cpu`, `cuda` (the first GPU) or `cuda:N`.
  public static Device parse(String text) {
    if (text.equals("cpu")) {
      return CPU;
    }
    if (text.equals("cuda")) {
      return cuda(0);
    }
    if (text.matches("cuda:[0-9]{1,4}")) {
      return cuda(Integer.parseInt(text.substring("cuda:".length())));
    }
    throw new IllegalArgumentException("'" + text + "' is not a device: use cpu or cuda:N");
  }

  public boolean isGpu() {
    return index >= 0;
  }

  @Override
  public String toString() {
    return isGpu() ? "cuda:" + index : "cpu";
  }
}
