package io.tensorrelay.reactive.groups;

import static java.util.Objects.requireNonNull;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import io.tensorrelay.error.RelayException;
import io.tensorrelay.error.RelayTimeoutException;
import io.tensorrelay.reactive.groups.collective.OperationQueue;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Lets ranks of a relay tell each other a line of text, outside the order of any operations.
public final class Exchange {
  private static final String VALUE = "value";

  private Exchange() {}

  /// On subscription, gives `value` to the other `ranks`, and emits each one's in their order. They
  /// all use the same topic, for one exchange at a time. The deadline is the relay's.
  public static Mono<List<String>> among(
      Relay relay, List<Integer> ranks, String topic, String value) {
    return Flux.fromIterable(ranks)
        .flatMapSequential(
            rank ->
                rank == relay.rank() ? Mono.just(value) : with(relay.stream(rank, topic), value),
            Math.max(1, ranks.size()))
        .collectList();
  }

  /// As [#among], for all ranks of a group and a topic that they number. After a timeout their
  /// numbers may differ, so it ends the group.
  public static Mono<List<String>> inStep(
      OperationQueue operationQueue, Relay relay, String topic, String value) {
    return among(relay, IntStream.range(0, relay.worldSize()).boxed().toList(), topic, value)
        .onErrorMap(
            RelayException.class,
            error -> {
              if (error instanceof RelayTimeoutException) {
                operationQueue.fail(error);
              }
              return error.afterProgress();
            });
  }

  private static Mono<String> with(TensorStream stream, String value) {
    Mono<Void> telling =
        stream.sendMessages(Mono.just(Message.of(List.of(), Map.of(VALUE, value)))).then();
    Mono<String> hearing =
        stream
            .messages()
            .map(message -> {
              try (message) {
                return message.attributes().getOrDefault(VALUE, "");
              }
            })
            .single();
    // An error ends both. The telling's is the cause, such as a timeout that has failed the stream.
    return Mono.zip(hearing.materialize(), telling.materialize())
        .flatMap(both ->
            both.getT1().isOnError() && both.getT2().isOnError()
                ? Mono.error(requireNonNull(both.getT2().getThrowable()))
                : Mono.just(both.getT1()).dematerialize());
  }
}
