package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RejectedException;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;
import reactor.core.Disposable;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// `serve` takes up streams, and keeps each one's fate to itself.
abstract class ServeSuite extends Suite {
  ServeSuite(World world) {
    super(world);
  }

  private static Flux<Completion> echo(TensorStream in) {
    return in.send(in.receive());
  }

  private static void assertEchoes(Rank r, String name) {
    TensorStream stream = r.stream(name);
    Probe<Tensor> replies = r.start(stream.receive());
    r.awaitAll(stream.send(Flux.fromIterable(r.tensors(3, 100_000))));
    consumeAll(replies.next(3), 100_000);
    replies.complete();
  }

  @Test
  void aHandlersFailureEndsOnlyItsOwnStream() {
    world.shared(
        r -> {
          TensorStream bystander = r.stream("bystander");
          Probe<Tensor> replies = r.start(bystander.receive());
          for (String name : List.of("throws", "signals")) {
            PeerCancelledException error =
                r.failure(r.stream(name).receive(), PeerCancelledException.class);
            assertThat(error.reason()).contains("the handler " + name);
            assertThat(error.isFailure()).isTrue();
          }

          r.await(bystander.put(r.tensor(SMALL, 1)));
          consume(replies.next(), SMALL, 1);
          assertEchoes(r, "later");
        },
        r ->
            r.serve(
                in ->
                    switch (in.name()) {
                      case "throws" -> throw new IllegalStateException("the handler throws");
                      case "signals" ->
                          Mono.error(new IllegalStateException("the handler signals"));
                      default -> echo(in);
                    },
                10));
  }

  @Test
  void aStreamPastTheLimitIsRefusedUntilAHandlerEnds() {
    world.shared(
        r -> {
          r.await("serving");
          TensorStream first = r.stream("first");
          r.await(first.attributes());

          RejectedException refusal =
              r.failure(r.stream("second").receive(), RejectedException.class);
          assertThat(refusal).hasMessageContainingAll("second", "rank 1");
          assertThat(refusal.isRetryable()).isTrue();

          first.cancel("making room");
          r.await("first has ended");
          assertEchoes(r, "third");
        },
        r -> {
          r.serve(in -> echo(in).doFinally(_ -> r.tell(in.name() + " has ended")), 1);
          r.tell("serving");
        });
  }

  @Test
  void aHandlerSeesTheAttributesAndItsCompletionClosesTheStream() {
    world.shared(
        r -> {
          TensorStream stream = r.own(r.relay().stream(1, "question", Map.of("answer", "1")));
          Probe<Tensor> replies = r.start(stream.receive());
          consume(replies.next(), SMALL, 1);
          replies.complete();
        },
        r -> {
          List<Tensor> answers = r.tensors(2, SMALL);
          r.serve(
              in ->
                  in.attributes()
                      .flatMap(asked -> in.put(answers.get(Integer.parseInt(asked.get("answer"))))),
              1);
        });
  }

  @Test
  void cancellingAStreamCancelsItsHandler() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("busy");
          r.await("running");
          stream.cancel("too slow");
        },
        r -> {
          r.serve(
              _ ->
                  Mono.never()
                      .doFirst(() -> r.tell("running"))
                      .doOnCancel(() -> r.tell("cancelled")),
              1);
          r.await("cancelled");
          r.awaitNoTraffic();
        });
  }

  @Test
  void aClaimByNameWinsAndDisposingLeavesRunningHandlersAlone() {
    world.shared(
        r -> {
          r.await("serving");
          r.await(r.stream("claimed").put(r.tensor(SMALL, 1)));
          r.await(r.stream("served").attributes());
          r.meet();
          r.await("disposed");

          Probe<Completion> late = r.start(r.stream("late").put(r.tensor(SMALL, 2)));
          assertEchoes(r, "served");
          r.meet();
          late.next();
        },
        r -> {
          List<String> handled = new CopyOnWriteArrayList<>();
          TensorStream claimed = r.stream("claimed");
          Disposable server =
              r.serve(
                  in -> {
                    handled.add(in.name());
                    return echo(in);
                  },
                  10);
          r.tell("serving");
          consume(r.start(claimed.receive()).next(), SMALL, 1);
          r.meet();

          server.dispose();
          r.stats();
          r.tell("disposed");
          r.meet();

          consume(r.start(r.stream("late").receive()).next(), SMALL, 2);
          assertThat(handled).containsExactly("served");
        });
  }
}
