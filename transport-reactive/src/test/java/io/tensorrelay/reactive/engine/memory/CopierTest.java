package io.tensorrelay.reactive.engine.memory;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.reactive.model.ModelGpu;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class CopierTest {
  private final List<String> heard = new ArrayList<>();
  private String abandoned = "";

  private CopyListener listener(String name, Runnable onCopied) {
    return new CopyListener() {
      @Override
      public boolean isAbandoned() {
        return name.equals(abandoned);
      }

      @Override
      public void onCopied(Cause failure) {
        onCopied.run();
        heard.add(name + " copied");
      }

      @Override
      public void onThrown(Throwable thrown) {
        heard.add(name + " " + thrown.getMessage());
      }
    };
  }

  @Test
  void aRunningFreeHoldsBackOnlyCopiesOfTheGpuThatAreStillWanted() {
    ModelGpu gpu = new ModelGpu(() -> true);
    gpu.setFreeing(true);
    Copier copier = new Copier(gpu);
    Span host = new Span(new Region(Arena.ofAuto().allocate(16), null), 0, 16);
    Span device = new Span(new Region(gpu.device(), gpu.allocate(8), 8, gpu), 0, 8);
    copier.copy(device, host.slice(0, 8), listener("wanted", () -> {}));
    copier.copy(device, host.slice(0, 8), listener("cancelled", () -> {}));
    copier.copy(host.slice(0, 8), host.slice(8, 8), listener("host", () -> {}));

    copier.poll();
    assertThat(heard).containsExactly("host copied");
    abandoned = "cancelled";
    copier.poll();
    assertThat(heard).containsExactly("host copied", "cancelled copied");
    assertThat(copier.trySleep()).isFalse();

    gpu.setFreeing(false);
    copier.poll();
    assertThat(heard).endsWith("wanted copied");
    assertThat(gpu.callers()).isZero();
  }

  @Test
  void whatAListenerThrowsGoesToItsOwnLinkAndNotToTheOneThatPolls() {
    Copier copier = new Copier(null);
    Span memory = new Span(new Region(Arena.ofAuto().allocate(16), null), 0, 16);
    copier.copy(
        memory.slice(0, 8),
        memory.slice(8, 8),
        listener(
            "first",
            () -> {
              throw new IllegalStateException("threw");
            }));
    copier.copy(memory.slice(0, 8), memory.slice(8, 8), listener("second", () -> {}));

    copier.poll();

    assertThat(heard).containsExactly("first threw", "second copied");
  }
}
