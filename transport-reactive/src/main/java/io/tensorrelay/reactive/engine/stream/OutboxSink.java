package io.tensorrelay.reactive.engine.stream;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.internal.RelaySettings;
import io.tensorrelay.reactive.engine.loop.Hop;
import io.tensorrelay.reactive.engine.loop.Loop;
import io.tensorrelay.reactive.engine.send.Put;
import io.tensorrelay.reactive.engine.send.Puts;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import org.reactivestreams.Publisher;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.util.concurrent.Queues;

/// The publishers of a stream's sending side.
record OutboxSink(Loop loop, Puts puts, RelaySettings.Flow flow, Hop hop, Put.Target target)
    implements TensorSink {
  @Override
  public Mono<Completion> put(Tensor tensor, TransferOptions options) {
    return put(List.of(tensor), Map.of(), Put.Kind.SINGLE, options);
  }

  @Override
  public Mono<Completion> put(Message message, TransferOptions options) {
    return put(message.tensors(), message.attributes(), Put.Kind.SINGLE, options);
  }

  @Override
  public Mono<Completion> lend(Tensor tensor, TransferOptions options) {
    return put(List.of(tensor), Map.of(), Put.Kind.LOAN, options);
  }

  @Override
  public Flux<Completion> send(Publisher<Tensor> tensors, TransferOptions options) {
    return send(tensors, Message::of, options);
  }

  @Override
  public Flux<Completion> sendMessages(Publisher<Message> messages, TransferOptions options) {
    return send(messages, Function.identity(), options);
  }

  private Mono<Completion> put(
      List<Tensor> tensors,
      Map<String, String> attributes,
      Put.Kind kind,
      TransferOptions options) {
    return hop.apply(
        new Mono<Completion>() {
          @Override
          public void subscribe(CoreSubscriber<? super Completion> subscriber) {
            SinglePut subscription = new SinglePut(subscriber);
            subscriber.onSubscribe(subscription);
            try {
              puts.start(target, tensors, attributes, kind, options, subscription);
            } catch (RuntimeException e) {
              subscription.onError(e);
            }
          }
        });
  }

  private <T> Flux<Completion> send(
      Publisher<T> elements, Function<T, Message> asMessage, TransferOptions options) {
    if (!options.key().isEmpty()) {
      return Flux.error(
          new IllegalArgumentException("a key names one put, so send cannot take one"));
    }
    Flux<T> source = Leftovers.discarding(elements);
    return hop.apply(
        new Flux<Completion>() {
          @Override
          public void subscribe(CoreSubscriber<? super Completion> subscriber) {
            source.subscribe(
                new Sending<>(loop, puts, flow, target, asMessage, options, subscriber));
          }
        },
        Queues.SMALL_BUFFER_SIZE);
  }
}
