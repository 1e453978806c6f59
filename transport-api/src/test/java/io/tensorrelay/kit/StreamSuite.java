package io.tensorrelay.kit;

import static io.tensorrelay.kit.Patterns.consume;
import static io.tensorrelay.kit.Patterns.consumeAll;
import static org.assertj.core.api.Assertions.assertThat;

import io.tensorrelay.Completion;
import io.tensorrelay.TensorStream;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.error.PeerCancelledException;
import io.tensorrelay.error.RelayClosedException;
import io.tensorrelay.kit.process.Wait;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// One named stream, from its opening to each way of ending.
abstract class StreamSuite extends Suite {
  StreamSuite(World world) {
    super(world);
  }

  @Test
  void oneDirectionEndsWhileTheOtherGoesOn() {
    world.shared(
        r -> {
          TensorStream stream = r.relay().stream(1, "request", Map.of("model", "small"));

          assertThat(stream)
              .extracting(TensorStream::name, TensorStream::peer)
              .containsExactly("request", 1);
          r.tensors(5, SMALL).forEach(tensor -> r.start(stream.put(tensor)));
          // The name gives the same stream, so this end comes behind those puts.
          r.await(r.relay().stream(1, "request").end(Map.of("chunks", "5")));

          List<Tensor> replies = r.awaitAll(stream.receive());

          assertThat(replies).hasSize(3);
          consumeAll(replies, 100_000);
          assertThat(r.await(stream.attributes())).isEqualTo(Map.of("worker", "7"));
          assertThat(r.await(stream.closingAttributes())).isEmpty();
          r.awaitNoTraffic();
        },
        r -> {
          TensorStream stream = r.relay().stream(0, "request", Map.of("worker", "7"));
          assertThat(r.await(stream.attributes())).isEqualTo(Map.of("model", "small"));
          List<Tensor> chunks = r.awaitAll(stream.receive());
          assertThat(chunks).hasSize(5);
          consumeAll(chunks, SMALL);
          assertThat(r.await(stream.closingAttributes())).isEqualTo(Map.of("chunks", "5"));

          r.awaitAll(stream.send(Flux.fromIterable(r.tensors(3, 100_000))));
          r.awaitNoTraffic();
        });
  }

  @Test
  void sendCanLeaveTheStreamOpenAndAnEndedDirectionTakesNoMore() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("batches");
          r.awaitAll(
              stream.send(Flux.just(r.tensor(SMALL, 0)), TransferOptions.DEFAULT.keepingOpen()));
          r.awaitAll(stream.send(Flux.just(r.tensor(SMALL, 1))));
          r.failure(stream.put(r.tensor(SMALL, 2)), RelayClosedException.class);
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.stream("batches").receive());
          consumeAll(arriving.next(2), SMALL);
          arriving.complete();
        });
  }

  @Test
  void closingAfterAnEndKeepsThePutsMadeSoFar() {
    world.shared(
        r -> {
          TensorStream stream = r.stream("closed");
          Probe<Completion> puts =
              r.start(Flux.fromIterable(r.tensors(4, SMALL)).flatMap(stream::put));
          r.start(stream.end());
          stream.close();
          r.tell("closed");
          puts.next(4);
        },
        r -> {
          TensorStream stream = r.stream("closed");
          r.await("closed");
          Probe<Tensor> arriving = r.start(stream.receive());
          consumeAll(arriving.next(4), SMALL);
          arriving.complete();
        });
  }

  @Test
  void aPublishersErrorComesAfterTheDataBeforeIt() {
    world.shared(
        r -> {
          Flux<Tensor> failing =
              Flux.fromIterable(r.tensors(5, 100_000))
                  .concatWith(Mono.error(new IllegalStateException("out of tokens")));
          Probe<Completion> sent = r.start(r.stream("failing").send(failing));
          sent.next(5);
          assertThat(sent.error(IllegalStateException.class)).hasMessage("out of tokens");
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.stream("failing").receive());
          consumeAll(arriving.next(5), 100_000);
          PeerCancelledException error = arriving.error(PeerCancelledException.class);
          assertThat(error.reason()).contains("out of tokens");
          assertThat(error.isFailure()).isTrue();
          r.awaitNoTraffic();
        });
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void cancelAndFailEndBothDirectionsWithTheirReason(boolean failure) {
    world.shared(
        r -> {
          TensorStream stream = r.stream("ended");
          r.tensors(2, SMALL).forEach(tensor -> r.await(stream.put(tensor)));
          Probe<Completion> unfinished = r.start(stream.put(r.tensor(SMALL, 9)));
          r.await("sending");

          if (failure) {
            stream.fail(new IllegalStateException("the client left"));
          } else {
            stream.cancel("the client left");
          }

          assertThat(unfinished.error(RelayClosedException.class).mayHaveArrived()).isFalse();
          r.awaitNoTraffic();
        },
        r -> {
          TensorStream stream = r.stream("ended");
          Probe<Tensor> arriving = r.watch(stream.receive(), 2);
          Probe<Completion> reply = r.start(stream.put(r.tensor(SMALL, 9)));
          r.tell("sending");

          consumeAll(arriving.next(2), SMALL);
          for (Probe<?> side : List.of(arriving, reply)) {
            PeerCancelledException error = side.error(PeerCancelledException.class);
            assertThat(error.reason()).contains("the client left");
            assertThat(error.isFailure()).isEqualTo(failure);
          }
          r.awaitNoTraffic();
        });
  }

  @Test
  void cancellingReceiveCancelsTheRemotePublisher() {
    world.shared(
        r -> {
          AtomicBoolean stopped = new AtomicBoolean();
          r.start(r.stream("taken").send(r.endless(SMALL, 1).doOnCancel(() -> stopped.set(true))))
              .errorAfterElements(PeerCancelledException.class, _ -> {});
          Wait.until("the publisher is cancelled", stopped::get);
        },
        r ->
            r.awaitAll(r.stream("taken").receive().take(3))
                .forEach(tensor -> consume(tensor, SMALL, 1)));
  }

  @Test
  void aFinishedStreamsNameStartsAfresh() {
    Part part =
        r -> {
          for (int round = 0; round < 5; round++) {
            TensorStream stream = r.relay().stream(r.peer(), "again");
            Probe<Tensor> arriving = r.start(stream.receive());
            r.awaitAll(stream.send(Flux.just(r.tensor(SMALL, 2 * round + r.index()))));
            consume(arriving.next(), SMALL, 2 * round + r.peer());
            arriving.complete();
            r.awaitStats(stats -> assertThat(stats.streams()).isZero());
            r.meet();
          }
        };
    world.shared(part, part);
  }

  @Test
  void closingInTheMiddleOfSendingIsAnErrorForTheReceiver() {
    world.shared(
        r -> {
          try (TensorStream stream = r.stream("truncated")) {
            r.await(stream.put(r.tensor(SMALL, 1)));
          }
        },
        r -> {
          Probe<Tensor> arriving = r.start(r.stream("truncated").receive());
          consume(arriving.next(), SMALL, 1);
          assertThat(arriving.error(PeerCancelledException.class))
              .hasMessageContaining("closed without an end");
        });
  }
}
