package io.tensorrelay.samples;

import static com.tngtech.archunit.lang.syntax.ArchRuleDefinition.noClasses;
import static org.assertj.core.api.Assertions.assertThat;

import com.tngtech.archunit.core.domain.JavaClass;
import com.tngtech.archunit.core.domain.JavaClasses;
import com.tngtech.archunit.core.importer.ClassFileImporter;
import java.util.List;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/// The rules of docs/architecture.md.
class ArchitectureTest {
  private static final String ROOT = "io.tensorrelay";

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
    String members = module.isEmpty() ? ROOT + "(\\.(?!samples$)\\w+)?" : ROOT + module + "\\..*";
    assertThat(
            Main.CLASSES.stream()
                .map(JavaClass::getPackageName)
                .filter(name -> name.matches(members)))
        .isSubsetOf(packages);
  }

  @ParameterizedTest
  @CsvSource({
    "io.tensorrelay.reactive.., io.tensorrelay.nccl..",
    "io.tensorrelay.nccl.., io.tensorrelay.reactive..",
    "io.tensorrelay.samples.., io.tensorrelay.nccl..",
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

  @Test
  void theSamplesUseOnlyWhatIsExported() {
    noClasses()
        .that()
        .resideInAPackage(ROOT + ".samples..")
        .should()
        .dependOnClassesThat()
        .haveNameMatching(
            ROOT
                + "\\.(launch|reactive\\.(?!(safetensors|weights|torch|metrics|testing)\\.)\\w+)\\..*")
        .check(Main.CLASSES);
  }
}
