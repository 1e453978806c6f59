package io.tensorrelay.reactive.testing;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.tensor.DType;
import io.tensorrelay.tensor.Shape;
import io.tensorrelay.tensor.Tensor;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import reactor.core.publisher.Mono;
import reactor.test.StepVerifier;

/// The test that the README shows.
class ReadmeExampleTest {
  @Test
  void aRequestIsAnsweredAndAnUnheardPutTimesOut() {
    try (TestRelays relays = TestRelays.pair()) {
      Relay client = relays.rank(0);
      relays.rank(1).serve(stream -> stream.send(stream.receive()));
      TensorStream request = client.stream(1, "request-42");
      Supplier<Tensor> tokens = () -> client.copyOf(DType.INT32, Shape.of(3), new int[] {1, 2, 3});

      StepVerifier.create(
              request
                  .receive()
                  .mergeWith(request.send(Mono.fromSupplier(tokens)).then(Mono.empty())))
          .assertNext(echo -> {
            try (echo) {
              assertThat(echo.toIntArray()).containsExactly(1, 2, 3);
            }
          })
          .verifyComplete();

      StepVerifier.withVirtualTime(() -> Mono.using(tokens::get, tensor -> client.put(tensor)))
          .thenAwait(Duration.ofSeconds(30))
          .verifyErrorMatches(error -> error.getMessage().endsWith("rank 1 has not subscribed"));
    }
  }

  @Test
  void theReadmeShowsThisTest() throws IOException {
    String readme = Files.readString(Path.of("../README.md"));
    String shown =
        readme.substring(readme.indexOf("@Test"), readme.indexOf("```", readme.indexOf("@Test")));
    String source =
        Files.readString(
            Path.of("src/test/java/io/tensorrelay/reactive/testing/ReadmeExampleTest.java"));

    assertThat(source).containsIgnoringWhitespaces(shown);
  }
}
