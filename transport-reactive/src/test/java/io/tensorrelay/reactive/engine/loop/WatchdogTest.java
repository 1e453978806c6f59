package io.tensorrelay.reactive.engine.loop;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.support.Meeting;
import io.tensorrelay.reactive.support.Numbered;
import io.tensorrelay.reactive.support.Pair;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.Test;

class WatchdogTest {
  @Test
  void aCallbackThatHoldsTheRelaysThreadIsLoggedWithItsStack() {
    try (Logs logs = new Logs();
        Pair pair = Pair.connect(builder -> builder.transport("tcp"))) {
      CompletableFuture<String> held =
          pair.b().receive().next().map(Numbered::take).map(_ -> holdUntilLogged(logs)).toFuture();
      Numbered.put(pair.a(), 1).block(Meeting.LIMIT);

      String thread = held.join();

      assertThat(logs.text())
          .contains(thread + " has been held", "publishOn", "WatchdogTest.holdUntilLogged");
    }
  }

  private static String holdUntilLogged(Logs logs) {
    Pair.await(() -> logs.text().contains("holdUntilLogged"), logs::text);
    return Thread.currentThread().getName();
  }
}
