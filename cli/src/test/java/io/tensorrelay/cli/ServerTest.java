package io.tensorrelay.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.cli.EventClient.Event;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.SplittableRandom;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Pattern;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;

/// The streaming server with its toy worker, as HTTP clients see them.
@TestInstance(TestInstance.Lifecycle.PER_CLASS)
@Timeout(150)
@Tag("slow")
class ServerTest {
  private static final int ENDLESS = 1_000_000;
  private static final Event DONE = new Event("done", "{}");
  private static final Pattern HELD =
      Pattern.compile("\"(credits|transfers|streams|bytes)\":[1-9]|\"error\"");

  private final HttpClient http =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private Cli server;
  private int port;

  @BeforeAll
  void start() throws Exception {
    server = new Cli(System.err::println, List.of("serve", "--listen=127.0.0.1:0"));
    port = URI.create(server.firstLine().replace("Listening on ", "")).getPort();
  }

  @AfterEach
  void nothingIsLeft() throws Exception {
    await(this::isIdle);
  }

  @AfterAll
  void stop() {
    http.close();
    server.close();
  }

  @Test
  void aThousandClientsGetOnlyTheirOwnTokensWhileHalfHangUp() throws Exception {
    CountDownLatch asked = new CountDownLatch(1000);
    List<Future<?>> clients = new ArrayList<>();
    try (var threads = Executors.newVirtualThreadPerTaskExecutor()) {
      for (int n = 0; n < 1000; n++) {
        SplittableRandom random = new SplittableRandom(n);
        // No two clients have a token in common.
        int first = 0x4E00 + 16 * n;
        String prompt = new String(random.ints(8, first, first + 16).toArray(), 0, 8);
        boolean hangsUp = n % 2 == 1;
        int reads = hangsUp ? random.nextInt(20) : 20;
        clients.add(
            threads.submit(() -> {
              try (EventClient client = new EventClient(port, prompt, hangsUp ? ENDLESS : reads)) {
                asked.countDown();
                asked.await();
                expect(client, prompt, 0, reads);
                if (!hangsUp) {
                  assertThat(client.next()).isEqualTo(DONE);
                }
              }
              return null;
            }));
      }
      try {
        for (Future<?> client : clients) {
          client.get();
        }
      } finally {
        threads.shutdownNow();
      }
    }
  }

  @Test
  void aSlowClientSlowsOnlyItsOwnProducer() throws Exception {
    try (EventClient slow = new EventClient(port, "slow", ENDLESS)) {
      expect(slow, "slow", 0, 1);
      long start = tokensMade();
      AtomicLong forOthers = new AtomicLong();
      // Once the buffers are full, all that the worker makes is for the other client.
      await(() -> {
        long before = tokensMade();
        complete("quick", 100);
        forOthers.addAndGet(100);
        return tokensMade() - before == 100;
      });
      long stalledAt = tokensMade();
      assertThat(stalledAt - start - forOthers.get()).isLessThan(10_000);
      for (int read = 1; tokensMade() == stalledAt; read += 200) {
        expect(slow, "slow", read, read + 200);
      }
    }
  }

  @Test
  void hangingUpStopsTheWorker() throws Exception {
    for (int round = 0; round < 20; round++) {
      try (EventClient client = new EventClient(port, "gone", ENDLESS)) {
        expect(client, "gone", 0, 50);
        assertThat(isIdle()).isFalse();
      }
      await(this::isIdle);
    }
    long made = tokensMade();
    complete("one more", 5);
    assertThat(tokensMade()).isEqualTo(made + 5);
  }

  @Test
  void aMalformedAddressOfWorkersIsBadInput() throws Exception {
    try (Cli serve = new Cli("serve", "--workers=workers")) {
      serve.assertFails(2, "needs a port");
    }
  }

  @Test
  void anyTextSurvivesAndBadRequestsAreRefused() throws Exception {
    complete("é 😀&".repeat(250), 8);
    assertThat(get("/generate?prompt=%22%0A&tokens=2").body()).contains("\"\\\"\"", "\"\\n\"");
    for (String query : List.of("", "prompt", "prompt=" + "a".repeat(1001))) {
      assertRefused(query, "prompt must have");
    }
    for (String tokens : List.of("", "=0", "=-1", "=many", "=1000001")) {
      assertRefused("prompt=a&tokens" + tokens, "tokens must be");
    }
    assertThat(get("/nowhere").statusCode()).isEqualTo(404);
  }

  private void assertRefused(String query, String why) throws Exception {
    HttpResponse<String> response = get("/generate?" + query);
    assertThat(response.statusCode()).as(query).isEqualTo(400);
    assertThat(response.body()).startsWith(why);
  }

  private void complete(String prompt, int tokens) throws IOException {
    try (EventClient client = new EventClient(port, prompt, tokens)) {
      expect(client, prompt, 0, tokens);
      assertThat(client.next()).isEqualTo(DONE);
    }
  }

  private static void expect(EventClient client, String prompt, int from, int to)
      throws IOException {
    int[] tokens = prompt.codePoints().toArray();
    for (int i = from; i < to; i++) {
      assertThat(client.next()).isEqualTo(token(tokens[i % tokens.length]));
    }
  }

  private static Event token(int codePoint) {
    return new Event("token", "{\"text\":\"" + Character.toString(codePoint) + "\"}");
  }

  private boolean isIdle() throws Exception {
    String stats = get("/stats").body();
    assertThat(stats).contains("\"streams\"");
    return !HELD.matcher(stats).find();
  }

  private long tokensMade() throws Exception {
    return Long.parseLong(get("/stats").body().replaceFirst("(?s).*\"tokens\":([0-9]+).*", "$1"));
  }

  private HttpResponse<String> get(String path) throws Exception {
    return http.send(
        HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + port + path)).build(),
        HttpResponse.BodyHandlers.ofString());
  }

  private void await(Callable<Boolean> condition) throws Exception {
    long deadline = System.nanoTime() + Duration.ofSeconds(55).toNanos();
    while (!condition.call()) {
      if (System.nanoTime() > deadline) {
        throw new AssertionError("it never came true: " + get("/stats").body());
      }
      Thread.sleep(1);
    }
  }
}
