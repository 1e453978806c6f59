package io.tensorrelay.reactive.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.tensorrelay.group.Group;
import io.tensorrelay.kit.group.RankProcesses;
import io.tensorrelay.kit.symmetric.Provider;
import io.tensorrelay.kit.symmetric.SymmetricConformance;
import io.tensorrelay.symmetric.SymmetricMemory;
import io.tensorrelay.symmetric.Topology;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("slow")
class ShmSymmetricTest extends SymmetricConformance {
  ShmSymmetricTest() {
    super(new Provider("shm", "host", List.of(1, 2, 3, 4), true));
  }

  @Test
  void ranksThatCannotMapEachOtherStillHaveCollectivesAndABarrier(@TempDir Path folder)
      throws IOException {
    List<String> roots =
        List.of(
            Files.createDirectory(folder.resolve("a")).toString(),
            Files.createDirectory(folder.resolve("b")).toString());
    try (RankProcesses processes = new RankProcesses(builder -> builder.backend("host"))) {
      processes.unjoined(
          4,
          a -> {
            Group group =
                a.join(
                    a.builder()
                        .links(relay ->
                            relay.sharedMemoryDirectory(Path.of(roots.get(a.rank() / 2)))));
            // Left open: closing the group closes it.
            SymmetricMemory memory =
                a.await(SymmetricMemory.builder(group, 64).hybrid(true).allocate());
            assertThat(memory.isPeerAccessAvailable()).isFalse();
            assertThat(memory.topology()).isEqualTo(new Topology(a.rank(), 4, 2, true, false));
            assertThatThrownBy(() -> memory.view(a.rank() ^ 2, DType.INT8, Shape.of(1), 0))
                .hasMessageContaining("cannot map");
            a.errorOf(memory.barrier(a.rank(), a.rank() ^ 2))
                .hasMessageContaining("cannot map each other");
            a.await(memory.barrier(a.rank(), a.rank() ^ 1).then(memory.barrier()));
            a.assertWorks(group);
          });
    }
    roots.forEach(root -> assertThat(Path.of(root)).isEmptyDirectory());
  }
}
