package io.tensorrelay.nccl.ffi;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/// Folders that hold NVIDIA's libraries without being on the loader's path.
final class UsualFolders {
  private UsualFolders() {}

  static List<Path> ofDriver() {
    return Stream.of(
            "/usr/lib/x86_64-linux-gnu",
            "/usr/lib64",
            "/usr/local/nvidia/lib64",
            "/usr/lib/wsl/lib")
        .map(Path::of)
        .toList();
  }

  /// The active Python environment and those on the path, then the toolkit, then the system's
  /// Python packages.
  static List<Path> ofPackage(String name, Map<String, String> environment) {
    List<Path> folders = new ArrayList<>();
    for (String variable : List.of("VIRTUAL_ENV", "CONDA_PREFIX")) {
      String prefix = environment.get(variable);
      if (prefix != null) {
        folders.add(Path.of(prefix, "lib"));
        addWheels(Path.of(prefix, "lib"), name, folders);
      }
    }
    for (String bin : environment.getOrDefault("PATH", "").split(":", -1)) {
      if (bin.startsWith("/") && Files.isExecutable(Path.of(bin, "python3"))) {
        addWheels(Path.of(bin).resolveSibling("lib"), name, folders);
      }
    }
    folders.add(Path.of(environment.getOrDefault("CUDA_HOME", "/usr/local/cuda"), "lib64"));
    folders.add(Path.of("/usr/local/lib"));
    addWheels(Path.of("/usr/local/lib"), name, folders);
    return folders.stream().distinct().toList();
  }

  private static void addWheels(Path lib, String name, List<Path> folders) {
    String[] pythons = lib.toFile().list((_, file) -> file.startsWith("python3"));
    if (pythons == null) {
      return;
    }
    Arrays.sort(pythons);
    for (String python : pythons) {
      for (String packages : List.of("site-packages", "dist-packages")) {
        Path folder = lib.resolve(python, packages, "nvidia", name, "lib");
        if (Files.isDirectory(folder)) {
          folders.add(folder);
        }
      }
    }
  }
}
