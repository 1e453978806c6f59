package io.tensorrelay.reactive.engine.memory;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.engine.wire.Cause;
import io.tensorrelay.tensor.Region;
import io.tensorrelay.tensor.Span;
import java.lang.foreign.Arena;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class CopierTest {
  private final List<String> heard = new ArrayList<>();

  private CopyListener listener(String name, Runnable onCopied) {
    return new CopyListener() {
      @Override
      public boolean isAbandoned() {
        return false;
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
