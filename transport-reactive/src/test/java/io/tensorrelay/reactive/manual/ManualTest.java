package io.tensorrelay.reactive.manual;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.kit.process.Spawned;
import io.tensorrelay.spi.Backend;
import java.io.ByteArrayOutputStream;
import java.io.File;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import javax.tools.ToolProvider;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

/// Compiles and runs every Java snippet under `docs`, within the scene of its number in
/// `manual/PAGE.txt`. The README's two are run by `bin/check-packaging` and `ReadmeExampleTest`.
///
/// A scene starts with `== N`, and is the body of a [Scene]. What comes before the first goes into
/// all. `$K` is the snippet's K-th statement, without its semicolon, and each must be used. A line
/// `@ A => B` first changes the snippet's text A, for ports and addresses.
@Tag("slow")
@Timeout(180)
class ManualTest {
  private static final Pattern SNIPPET = Pattern.compile("(?ms)^```java\n(.*?)^```");
  private static final Pattern CHANGE = Pattern.compile("(?m)^@ (.*) => (.*)$");

  /// That of the stand-ins for inference servers.
  private static final String PACKAGE = "io.tensorrelay.reactive.weights";

  @TempDir Path folder;

  @Test
  void everySnippetRuns() throws IOException {
    List<String> names = new ArrayList<>();
    List<String> compiler =
        new ArrayList<>(
            List.of(
                "-proc:none",
                "-d",
                folder.toString(),
                "-cp",
                System.getProperty("java.class.path")));
    for (File page : new File("../docs").listFiles((_, name) -> name.endsWith(".md"))) {
      List<String> snippets =
          SNIPPET
              .matcher(Files.readString(page.toPath()))
              .results()
              .map(found -> found.group(1))
              .toList();
      String stem = page.getName().replace(".md", "");
      List<String> scenes =
          snippets.isEmpty() ? List.of("") : List.of(resource(stem).split("(?m)^== [0-9]+\n", -1));
      assertThat(scenes).as("the scenes of " + page).hasSize(1 + snippets.size());
      for (int i = 1; i < scenes.size(); i++) {
        String name = stem.replace('-', '_') + i;
        String body = fill(name, scenes.getFirst() + scenes.get(i), snippets.get(i - 1));
        String source =
            "package %s;%s public class %s extends Scene {%n%s}"
                .formatted(PACKAGE, resource("imports"), name, body);
        compiler.add(Files.writeString(folder.resolve(name + ".java"), source).toString());
        names.add(PACKAGE + "." + name);
      }
    }
    assertThat(names).isNotEmpty();
    ByteArrayOutputStream errors = new ByteArrayOutputStream();
    int status =
        ToolProvider.getSystemJavaCompiler()
            .run(null, errors, errors, compiler.toArray(String[]::new));
    assertThat(status).as(() -> errors.toString(UTF_8)).isZero();

    Path services = Files.createDirectories(folder.resolve("META-INF/services"));
    Files.writeString(services.resolve(Backend.class.getName()), Scene.Installed.class.getName());
    List<String> command = new ArrayList<>(Spawned.java(Scene.class, names.toArray()));
    command.set(
        command.indexOf("-cp") + 1,
        folder + File.pathSeparator + System.getProperty("java.class.path"));
    try (Spawned scenes = new Spawned(folder, Map.of(), command)) {
      scenes.assertSucceeds(Duration.ofMinutes(2));
      assertThat(scenes.lines("playing ")).isEqualTo(names);
    }
  }

  private static String fill(String name, String scene, String snippet) {
    String text = snippet;
    for (MatchResult change : CHANGE.matcher(scene).results().toList()) {
      text = text.replace(change.group(1), change.group(2));
    }
    List<String> statements = statements(text.replaceAll("(?m)(^|\\s)// .*$", ""));
    String body = CHANGE.matcher(scene).replaceAll("");
    for (int i = statements.size(); i > 0; i--) {
      assertThat(body).as("the scene " + name).contains("$" + i);
      body = body.replace("$" + i, statements.get(i - 1));
    }
    return body;
  }

  /// Cuts at each semicolon or closing brace that is within no brackets.
  private static List<String> statements(String code) {
    List<String> statements = new ArrayList<>();
    int depth = 0;
    int start = 0;
    for (int i = 0; i < code.length(); i++) {
      char c = code.charAt(i);
      depth += c == '(' || c == '{' ? 1 : c == ')' || c == '}' ? -1 : 0;
      if (depth == 0 && (c == ';' || c == '}')) {
        statements.add(code.substring(start, c == ';' ? i : i + 1).strip());
        start = i + 1;
      }
    }
    assertThat(code.substring(start)).isBlank();
    return statements;
  }

  private static String resource(String name) throws IOException {
    return Files.readString(Path.of("src/test/resources/manual", name + ".txt"));
  }
}
