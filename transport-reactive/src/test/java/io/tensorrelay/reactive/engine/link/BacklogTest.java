package io.tensorrelay.reactive.engine.link;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.reactive.testing.TestRelays;
import java.util.Map;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

class BacklogTest {
  @Test
  @Tag("slow")
  void streamsWithLargeAttributesWaitOrAreRefusedAndTheLinkStays() {
    Map<String, String> attributes = Map.of("prompt", "x".repeat(60_000));
    try (TestRelays relays = TestRelays.pair()) {
      relays.rank(1).serve(TensorStream::attributes);
      relays.pause(1);
      var calls =
          Flux.range(0, 10_000)
              .flatMap(
                  n ->
                      Flux.using(
                              () -> relays.rank(0).stream(1, "call " + n, attributes),
                              TensorStream::receive)
                          .then(Mono.just(true))
                          .onErrorReturn(
                              error -> error instanceof RejectedException e && e.isSafeToRetry(),
                              false),
                  10_000)
              .collectList()
              .toFuture();
      relays.resume(1);

      assertThat(calls.join()).hasSize(10_000).filteredOn(ran -> ran).hasSizeGreaterThan(4000);
    }
  }
}
