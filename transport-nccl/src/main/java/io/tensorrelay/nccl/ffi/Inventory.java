package io.tensorrelay.nccl.ffi;

import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import io.tensorrelay.error.NativeFailureException;
import io.tensorrelay.spi.Finding;
import java.lang.foreign.Arena;
import java.lang.foreign.MemorySegment;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/// The GPUs and libraries of this host, for diagnostics. It loads every copy that it finds, so it
/// belongs in a process of its own.
public final class Inventory {
  private static final int NAME_BYTES = 256;

  private final Map<String, String> options;
  private final List<Finding> findings = new ArrayList<>();

  private Inventory(Map<String, String> options) {
    this.options = options;
  }

  public static List<Finding> take(Map<String, String> options) {
    Inventory inventory = new Inventory(options);
    inventory.addGpus();
    inventory.addCopies(
        Nccl.SEARCH,
        "ncclGetVersion",
        Inventory::ncclVersion,
        "Install PyTorch, or pip install nvidia-nccl-cu12. Only nccl needs it.");
    inventory.addCopies(
        Nvshmem.SEARCH,
        "nvshmemx_init_status",
        Inventory::nvshmemVersion,
        "pip install nvidia-nvshmem-cu12. Only symmetric memory's nvshmem provider needs it.");
    return inventory.findings;
  }

  private void addGpus() {
    try {
      Driver loaded = Driver.load(options);
      int count = loaded.deviceCount();
      Library driver = Driver.SEARCH.everyCopy("cuInit", options, System.getenv()).getFirst();
      int version = query(driver, "cuDriverGetVersion").get(JAVA_INT, 0);
      findings.add(
          Finding.fine(
              "driver",
              "CUDA " + version / 1000 + "." + version % 1000 / 10 + ", " + driver.location()));
      for (int gpu = 0; gpu < count; gpu++) {
        findings.add(judge(gpu, describe(driver, gpu, count), Capabilities.of(loaded, gpu)));
      }
    } catch (NativeFailureException e) {
      findings.add(
          new Finding(
              "driver",
              String.valueOf(e.getMessage()),
              "Install NVIDIA's driver, and check nvidia-smi and CUDA_VISIBLE_DEVICES. A container needs --gpus all."));
    }
  }

  static Finding judge(int gpu, String description, Capabilities can) {
    String detail = description + ", compute capability " + can.computeInWords();
    if (!can.obstacle().isEmpty()) {
      return new Finding(
          "cuda:" + gpu, detail, "This GPU is not used: " + can.obstacle() + ". Use a newer one.");
    }
    return Finding.fine(
        "cuda:" + gpu,
        can.sameHostPointers()
            ? detail
            : detail
                + ". Its kernels cannot use host pointers, so scattered copies to and from the host go piece by piece");
  }

  private static String describe(Library driver, int gpu, int count) {
    List<Integer> peers =
        IntStream.range(0, count)
            .filter(peer ->
                peer != gpu
                    && query(driver, "cuDeviceCanAccessPeer", gpu, peer).get(JAVA_INT, 0) == 1)
            .boxed()
            .toList();
    return "%s, %d GiB, %s"
        .formatted(
            query(driver, "cuDeviceGetName", NAME_BYTES, gpu).getString(0),
            query(driver, "cuDeviceTotalMem_v2", gpu).get(JAVA_LONG, 0) >> 30,
            count == 1
                ? "the only GPU"
                : peers.isEmpty() ? "no peer access" : "peer access to GPUs " + peers);
  }

  private void addCopies(
      LibrarySearch search, String witness, Function<Library, String> version, String advice) {
    try {
      List<Library> copies = search.everyCopy(witness, options, System.getenv());
      for (Library copy : copies) {
        findings.add(
            Finding.fine(
                search.title(),
                version.apply(copy)
                    + ", "
                    + copy.location()
                    + (copy.equals(copies.getFirst()) ? " (used)" : "")));
      }
    } catch (NativeFailureException e) {
      findings.add(new Finding(search.title(), String.valueOf(e.getMessage()), advice));
    }
  }

  private static String ncclVersion(Library nccl) {
    return Nccl.describe(query(nccl, "ncclGetVersion").get(JAVA_INT, 0));
  }

  private static String nvshmemVersion(Library nvshmem) {
    MemorySegment parts = Arena.ofAuto().allocate(JAVA_INT, 3);
    long at = parts.address();
    RareCall.run(
        nvshmem.function("nvshmemx_vendor_get_version_info"),
        at,
        at + Integer.BYTES,
        at + 2L * Integer.BYTES);
    return IntStream.of(parts.toArray(JAVA_INT))
        .mapToObj(String::valueOf)
        .collect(Collectors.joining("."));
  }

  /// Calls a function whose first parameter is where it puts its answer.
  private static MemorySegment query(Library library, String function, Object... more) {
    MemorySegment answer = Arena.ofAuto().allocate(NAME_BYTES, Long.BYTES);
    int status =
        RareCall.toInt(
            library.function(function),
            Stream.concat(Stream.of(answer.address()), Stream.of(more)).toArray());
    if (status != 0) {
      throw new NativeFailureException(function + " failed with error " + status);
    }
    return answer;
  }
}
