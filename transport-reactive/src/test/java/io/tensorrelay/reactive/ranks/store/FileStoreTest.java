package io.tensorrelay.reactive.ranks.store;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.store.Store;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

@Timeout(30)
class FileStoreTest {
  private static final Duration PATIENCE = Duration.ofSeconds(20);

  @Test
  void aValueStaysWhenTheCallerReusesItsArray(@TempDir Path folder) {
    try (Store store = FileStore.open(folder.resolve("store"), 1, PATIENCE)) {
      byte[] value = {1};
      store.set("key", value).block();
      value[0] = 2;
      assertThat(store.get("key", PATIENCE).block()).containsExactly(1);
    }
  }
}
