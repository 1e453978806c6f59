package io.tensorrelay.cli;

import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideInAPackage;
import static com.tngtech.archunit.core.domain.JavaClass.Predicates.resideOutsideOfPackages;
import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import io.tensorrelay.Relay;
import io.tensorrelay.reactive.testing.TestRelays;
import java.lang.module.ModuleDescriptor;
import java.lang.module.ModuleFinder;
import java.net.URI;
import java.nio.file.Path;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/// The rules of docs/architecture.md.
class ArchitectureTest {
  private static final String ROOT = "io.tensorrelay";

  /// The hidden half of several of the API's packages, so it has no place in their order.
  private static final String INTERNAL = ROOT + ".internal";

  private static final class Main {
    static final JavaClasses CLASSES =
        new ClassFileImporter()
            .withImportOption(
                location -> !location.contains("test-classes") && !location.contains("-tests.jar"))
            .importPackages(ROOT);
  }

  @ParameterizedTest
  @CsvSource({
    "'', error launch tensor store spi . dlpack group symmetric",
    ".nccl, ffi cuda ipc nvshmem comm provider",
    ".reactive, loop wire observe credit memory shm net route transfer stream link relay join store safetensors staging"
        + " host collective group foreign symmetric torch weights metrics testing provider"
  })
  void eachPackageUsesOnlyThoseBeforeIt(String module, String order) {
    List<String> packages =
        Stream.of(order.split(" ", -1))
            .map(name -> ROOT + module + (name.equals(".") ? "" : "." + name))
            .toList();
    for (int i = 0; i < packages.size() - 1; i++) {
      noClasses()
          .that()
          .resideInAPackage(packages.get(i))
          .should()
          .dependOnClassesThat()
          .resideInAnyPackage(packages.subList(i + 1, packages.size()).toArray(String[]::new))
          .check(Main.CLASSES);
    }
    String members = module.isEmpty() ? ROOT + "(\\.(?!cli$)\\w+)?" : ROOT + module + "\\..*";
    assertThat(
            Main.CLASSES.stream()
                .map(JavaClass::getPackageName)
                .filter(name -> name.matches(members) && !name.equals(INTERNAL)))
        .isSubsetOf(packages);
  }

  @ParameterizedTest
  @CsvSource({
    "io.tensorrelay.reactive.., io.tensorrelay.nccl..",
    "io.tensorrelay.nccl.., io.tensorrelay.reactive..",
    "io.tensorrelay.nccl.., io.tensorrelay.samples..",
    "io.tensorrelay.samples.., io.tensorrelay.nccl..",
    "io.tensorrelay.samples.., io.tensorrelay.cli..",
    "io.tensorrelay.cli.., io.tensorrelay.nccl..",
    "io.tensorrelay.reactive.., org.springframework..",
    "io.tensorrelay.reactive.., org.slf4j..",
    "io.tensorrelay.nccl.., org.slf4j.."
  })
  void theseKnowNothingOfThose(String these, String those) {
    noClasses()
        .that()
        .resideInAPackage(these)
        .should()
        .dependOnClassesThat()
        .resideInAPackage(those)
        .check(Main.CLASSES);
  }

  @Test
  void onlyTheMetersNeedMicrometer() {
    noClasses()
        .that()
        .resideOutsideOfPackage(ROOT + ".reactive.metrics")
        .should()
        .dependOnClassesThat()
        .resideInAPackage("io.micrometer..")
        .check(Main.CLASSES);
  }

  @ParameterizedTest
  @ValueSource(strings = {".cli..", ".samples..", ".nccl.."})
  void theseUseOnlyWhatIsExportedToAll(String these) {
    Set<String> exported = new HashSet<>();
    for (Class<?> member : List.of(Relay.class, TestRelays.class)) {
      exported.addAll(exportsOfModuleOf(member));
    }
    assertThat(exported).contains(ROOT, ROOT + ".reactive.testing").doesNotContain(INTERNAL);
    noClasses()
        .that()
        .resideInAPackage(ROOT + these)
        .should()
        .dependOnClassesThat(
            resideInAPackage(ROOT + "..")
                .and(resideOutsideOfPackages(ROOT + these, ROOT + ".samples.."))
                .and(resideOutsideOfPackages(exported.toArray(String[]::new))))
        .check(Main.CLASSES);
  }

  private static List<String> exportsOfModuleOf(Class<?> member) {
    Path location =
        Path.of(URI.create(member.getProtectionDomain().getCodeSource().getLocation().toString()));
    return ModuleFinder.of(location).findAll().stream()
        .flatMap(module -> module.descriptor().exports().stream())
        .filter(export -> !export.isQualified())
        .map(ModuleDescriptor.Exports::source)
        .toList();
  }
}
