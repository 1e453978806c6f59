package io.tensorrelay.reactive.weights;

import static io.tensorrelay.reactive.weights.InferenceEngine.SGLANG;
import static io.tensorrelay.reactive.weights.InferenceEngine.VLLM;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowableOfType;

import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.reactive.safetensors.SafetensorsException;
import io.tensorrelay.reactive.support.Logs;
import io.tensorrelay.reactive.weights.ServerReport.State;
import io.tensorrelay.reactive.weights.StandIn.Answer;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;
import reactor.core.Disposable;
import reactor.core.publisher.Mono;
import reactor.core.publisher.Sinks;
import reactor.core.scheduler.Scheduler;
import reactor.core.scheduler.Schedulers;
import reactor.test.StepVerifier;

/// How a push that fails or is stopped leaves the servers, and what it says of them.
class PushFailureTest extends PushFixture {
  private static final String SGLANG_UPDATE = "/update_weights_from_distributed";

  private static PushFailedException failure(WeightPush push) {
    return catchThrowableOfType(PushFailedException.class, () -> push.push().blockLast());
  }

  private static String updatePath(InferenceEngine engine) {
    return engine == SGLANG ? SGLANG_UPDATE : "/update_weights";
  }

  @Test
  void aServerThatIsAbsentOrUnfitLeavesTheOthersAlone() {
    WeightPush push = push(SGLANG, 1, 1, 1);
    servers.get(1).overrides.put("/server_info", () -> new Answer(200, "{\"pp_size\":2}"));
    servers.get(2).close();
    List<ServerReport> reports = failure(push).servers();
    assertThat(reports).allMatch(report -> report.state() == State.UNCHANGED);
    assertThat(reports).extracting(ServerReport::answering).containsExactly(true, true, false);
    assertThat(reports.get(1).problem()).contains("pp_size");
    assertThat(reports.get(2).problem()).isEqualTo("GET /server_info: could not connect");
    assertThat(servers.getFirst().paths())
        .startsWith("/server_info")
        .isSubsetOf("/server_info", "/model_info");
  }

  @ParameterizedTest
  @CsvSource({
    "/init_weights_update_group, UNCHANGED, UNCHANGED",
    "/pause_generation, PAUSED, MAYBE_PAUSED",
    "/end_weight_update, UPDATED, PARTLY_UPDATED",
    "/continue_generation, RESUMED, UPDATED"
  })
  void aRefusalSaysWhereEachServerStands(String path, State other, State refusing) {
    WeightPush push = push(SGLANG, 1, 1);
    servers
        .get(1)
        .overrides
        .put(path, () -> new Answer(200, "{\"success\":false,\"message\":\"no\"}"));
    PushFailedException failure = failure(push);
    assertThat(failure)
        .hasMessageStartingWith(servers.get(1).url() + ": POST " + path + ": HTTP 200: no");
    assertThat(failure.servers()).extracting(ServerReport::state).containsExactly(other, refusing);
    assertThat(servers.getFirst().paused)
        .isEqualTo(other == State.PAUSED || other == State.UPDATED);
  }

  @ParameterizedTest
  @EnumSource
  void anHttpFailureCancelsTheBroadcastAndAnotherPushMendsIt(InferenceEngine engine) {
    WeightPush push = push(engine, 1, 1).version("v2");
    servers
        .get(1)
        .overrides
        .put(updatePath(engine), onRequest(3, () -> new Answer(500, "no\nroom")));
    PushFailedException failure = failure(push);
    assertThat(failure.servers())
        .allMatch(report -> report.state() == State.PARTLY_UPDATED && report.buckets() == 2);
    assertThat(failure)
        .hasMessageContaining(servers.get(1).url() + " is paused, with an incomplete update")
        .hasMessageContaining("HTTP 500: no room");
    assertThat(servers).allMatch(server -> server.paused && server.version == null);

    push.push().blockLast();
    assertUpdated();
  }

  @ParameterizedTest
  @EnumSource
  void aServerThatDiesIsNamed(InferenceEngine engine) {
    WeightPush push = push(engine, 1, 1);
    StandIn dying = servers.get(1);
    dying.overrides.put(
        updatePath(engine),
        onRequest(
            2,
            () -> {
              dying.close();
              throw new IllegalStateException("dead");
            }));
    List<ServerReport> reports = failure(push).servers();
    assertThat(reports).extracting(ServerReport::answering).containsExactly(true, false);
    assertThat(reports)
        .allMatch(each -> each.state() == State.PARTLY_UPDATED && each.buckets() == 1);
    assertThat(servers.getFirst().paused).isTrue();
  }

  @Test
  void aSilentServerIsATimeout() {
    WeightPush push = push(VLLM, 1).timeout(Duration.ofMillis(200));
    CompletableFuture<Answer> never = new CompletableFuture<>();
    servers.getFirst().overrides.put("/get_world_size", never::join);
    assertThat(failure(push))
        .hasMessageContaining("does not answer")
        .hasMessageContaining("no reply within");
    never.cancel(false);
  }

  @Test
  void aFileThatShrinksMeanwhileFailsThePushBeforeItsBucketIsAnnounced() {
    WeightPush push = push(VLLM, 1);
    servers
        .getFirst()
        .overrides
        .put(
            "/pause",
            () -> {
              try {
                truncate();
              } catch (IOException e) {
                throw new UncheckedIOException(e);
              }
              return null;
            });
    PushFailedException failure = failure(push);

    assertThat(failure).hasCauseInstanceOf(SafetensorsException.class);
    int announced = Collections.frequency(servers.getFirst().paths(), "/update_weights");
    assertThat(announced).as("only what was read before the pause").isBetween(1, 2);
    assertThat(failure.servers())
        .containsExactly(
            new ServerReport(
                servers.getFirst().url(), State.PARTLY_UPDATED, announced, true, null));
  }

  @Test
  void anErrorOfTheJvmAlsoAbortsAndReports() throws Exception {
    WeightPush push = push(VLLM, 1);
    StandIn server = servers.getFirst();
    AtomicBoolean thrown = new AtomicBoolean();
    copying =
        () -> {
          if (server.updating && !thrown.getAndSet(true)) {
            throw new OutOfMemoryError("in a reader");
          }
          return true;
        };
    CompletableFuture<?> pushed = push.push().then().toFuture();
    Throwable failure = pushed.handle((_, error) -> error).get();
    assertThat(failure)
        .isInstanceOf(PushFailedException.class)
        .hasCauseInstanceOf(OutOfMemoryError.class)
        .hasMessageStartingWith("java.lang.OutOfMemoryError: in a reader")
        .hasMessageContaining("do not resume it");
    assertThat(server.updating).isFalse();
  }

  @Test
  void anErrorOfTheJvmBeforeAnyRequestIsSignalled() {
    WeightPush push = push(VLLM, 1);
    copying =
        () -> {
          throw new OutOfMemoryError("in a reader");
        };
    assertThatThrownBy(() -> push.push().blockLast()).isInstanceOf(OutOfMemoryError.class);
    assertThat(servers.getFirst().requests).isEmpty();
  }

  @Test
  void anInterruptNeitherSkipsThePartingNorReplacesTheReport() {
    CompletableFuture<Thread> pusher = new CompletableFuture<>();
    WeightPush push = push(VLLM, 1).group(_ -> pusher.complete(Thread.currentThread()));
    StandIn server = servers.getFirst();
    server.overrides.put(
        "/update_weights",
        () -> {
          pusher.join().interrupt();
          return new Answer(500, "no room");
        });
    assertThat(failure(push)).hasMessageContaining("do not resume it");
    assertThat(server.updating).isFalse();
  }

  @ParameterizedTest
  @CsvSource({"SGLANG, /end_weight_update", "VLLM, /finish_weight_update"})
  void anUpdateThatAnotherPushLeftOpenStaysOpenAndTheErrorSaysHowToCloseIt(
      InferenceEngine engine, String closing) {
    WeightPush push = push(engine, 1);
    StandIn server = servers.getFirst();
    server.updating = true;
    assertThat(failure(push)).hasMessageContaining("close it with POST " + closing);
    assertThat(server.paths()).doesNotContain(closing);

    server.updating = false;
    push.push().blockLast();
    assertUpdated();
  }

  @Test
  void aCancelLogsTheFailureThatItsSubscriberHadNotTaken() {
    WeightPush push = push(VLLM, 1);
    servers.getFirst().overrides.put("/update_weights", () -> new Answer(500, "no room"));
    CompletableFuture<Void> ended = new CompletableFuture<>();
    Mono<?> untilEnded = Mono.never().doOnCancel(() -> ended.complete(null));
    try (Logs logs = new Logs()) {
      StepVerifier.create(push.pushUntil(untilEnded), 0)
          .then(() -> Wait.until("the push has ended", ended::isDone))
          .thenCancel()
          .verify();
      Wait.until("the states are logged", () -> logs.text().contains("do not resume it"));
    }
  }

  @Test
  void aSchedulerThatRejectsProgressStillLeavesTheStatesInTheLog() {
    WeightPush push = push(VLLM, 1);
    Schedulers.Snapshot original =
        Schedulers.setFactoryWithSnapshot(
            new Schedulers.Factory() {
              @Override
              public Scheduler newBoundedElastic(int cap, int queued, ThreadFactory f, int ttl) {
                return Schedulers.fromExecutor(_ -> {
                  throw new RejectedExecutionException("full");
                });
              }
            });
    try (Logs logs = new Logs()) {
      StepVerifier.create(push.push(), 0).verifyError(RejectedExecutionException.class);
      Wait.until("the states are logged", () -> logs.text().contains("is not paused by this push"));
    } finally {
      Schedulers.resetFrom(original);
    }
  }

  @Test
  void stoppingReportsAndCancellingFrees() {
    WeightPush push = push(SGLANG, 1);
    StandIn server = servers.getFirst();
    Sinks.Empty<Void> stop = Sinks.empty();
    server.overrides.put(
        SGLANG_UPDATE,
        onRequest(
            2,
            () -> {
              stop.tryEmitEmpty();
              return null;
            }));
    assertThatThrownBy(() -> push.pushUntil(stop.asMono()).blockLast())
        .hasMessageStartingWith("the push was stopped")
        .hasMessageContaining("do not resume it");

    server.requests.clear();
    CompletableFuture<Disposable> running = new CompletableFuture<>();
    server.overrides.put(
        SGLANG_UPDATE,
        onRequest(
            2,
            () -> {
              running.join().dispose();
              return null;
            }));
    running.complete(push.push().subscribe());
    Wait.until("it has left", () -> server.paths().contains("/destroy_weights_update_group"));
    assertThat(server.paths()).doesNotContain("/continue_generation");
  }
}
