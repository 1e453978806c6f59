package io.tensorrelay.reactive.group;

import io.tensorrelay.Message;
import io.tensorrelay.Relay;
import io.tensorrelay.TensorStream;
import java.util.List;
import java.util.Map;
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
    // An error ends both, and the second would be logged as dropped.
    return Mono.zip(hearing, telling.onErrorComplete().thenReturn(true), (heard, _) -> heard);
  }
}
