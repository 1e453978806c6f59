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
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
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
    "'', error launch tensor store spi . dlpack group symmetric service",
    ".nccl, ffi cuda ipc nvshmem comm provider",
    ".reactive, engine.loop engine.wire engine.observe engine.credit engine.memory engine.shm engine.net engine.channel"
        + " engine.transfer engine.send engine.receive engine.stream engine.link engine.handshake engine"
        + " channel.pull channel.direct channel.mapped channel.paired channel.tagged channel.tcp channel callbacks ranks.store ranks"
        + " groups.host groups.collective groups groups.foreign groups.symmetric"
        + " service service.server service.client safetensors torch weights.staging weights metrics testing ."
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
    String members =
        module.isEmpty() ? ROOT + "(\\.(?!cli$|reactive$|ucx$)\\w+)?" : ROOT + module + "\\..*";
    assertThat(
            Main.CLASSES.stream()
                .map(JavaClass::getPackageName)
                .filter(name -> name.matches(members) && !name.equals(INTERNAL)))
        .isSubsetOf(packages);
  }

  @ParameterizedTest
  @CsvSource({
    "io.tensorrelay.reactive.., io.tensorrelay.nccl..",
    "io.tensorrelay.reactive.., io.tensorrelay.ucx..",
    "io.tensorrelay.nccl.., io.tensorrelay.reactive..",
    "io.tensorrelay.ucx.., io.tensorrelay.reactive..",
    "io.tensorrelay.ucx.., io.tensorrelay.internal..",
    "io.tensorrelay.ucx.., org.slf4j..",
    "io.tensorrelay.cli.., io.tensorrelay.ucx..",
    "io.tensorrelay.nccl.., io.tensorrelay.samples..",
    "io.tensorrelay.samples.., io.tensorrelay.nccl..",
    "io.tensorrelay.samples.., io.tensorrelay.cli..",
    "io.tensorrelay.cli.., io.tensorrelay.nccl..",
    "io.tensorrelay.reactive.engine.., io.tensorrelay.reactive.ranks..",
    "io.tensorrelay.reactive.engine.., io.tensorrelay.reactive.groups..",
    "io.tensorrelay.reactive.engine.., io.tensorrelay.reactive.channel..",
    "io.tensorrelay.reactive.engine.., io.tensorrelay.reactive.callbacks..",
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
  void noCircleOfClassesHasMoreThanSixMembers() {
    Map<String, Set<String>> uses = usesWithin(ROOT + ".reactive..");
    Map<String, Set<String>> reach = new HashMap<>();
    uses.keySet().forEach(name -> reach.put(name, reachable(name, uses)));

    assertThat(uses).hasSizeGreaterThan(200);
    reach.forEach((name, reached) ->
        assertThat(
                reached.stream()
                    .filter(other -> reach.getOrDefault(other, Set.of()).contains(name)))
            .hasSizeLessThanOrEqualTo(6));
  }

  /// Each nested class counts as its outermost one.
  private static Map<String, Set<String>> usesWithin(String module) {
    Map<String, Set<String>> uses = new HashMap<>();
    for (JavaClass type : Main.CLASSES.that(resideInAPackage(module))) {
      Set<String> used = uses.computeIfAbsent(outermost(type), _ -> new HashSet<>());
      type.getDirectDependenciesFromSelf()
          .forEach(use -> used.add(outermost(use.getTargetClass().getBaseComponentType())));
    }
    return uses;
  }

  private static String outermost(JavaClass type) {
    return type.getName().split("\\$", 2)[0];
  }

  private static Set<String> reachable(String from, Map<String, Set<String>> uses) {
    Set<String> seen = new HashSet<>();
    for (Deque<String> next = new ArrayDeque<>(List.of(from)); !next.isEmpty(); ) {
      uses.getOrDefault(next.pop(), Set.of()).stream().filter(seen::add).forEach(next::push);
    }
    return seen;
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
