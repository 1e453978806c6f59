package io.tensorrelay.reactive.stream;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.reactive.transfer.Host;
import io.tensorrelay.reactive.transfer.Outbox;
import io.tensorrelay.reactive.transfer.Parcel;
import io.tensorrelay.reactive.transfer.Put;
import io.tensorrelay.tensor.Tensor;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.jspecify.annotations.Nullable;
import org.reactivestreams.Publisher;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The publishers of a stream's sending side.
public final class OutboxSink implements TensorSink {
  private final Host host;
  private final Supplier<Outbox> target;
  private final Consumer<Put> onPut;
  private final @Nullable String problem;

  /// A sink into the outbox that `target` gives when it is called on the loop.
  public OutboxSink(Host host, Supplier<Outbox> target) {
    this(host, target, _ -> {}, null);
  }

  /// The same, which shows `onPut` each put before the loop has it.
  OutboxSink(Host host, Supplier<Outbox> target, Consumer<Put> onPut) {
    this(host, target, onPut, null);
  }

  private OutboxSink(
      Host host, Supplier<Outbox> target, Consumer<Put> onPut, @Nullable String problem) {
    this.host = host;
    this.target = target;
    this.onPut = onPut;
    this.problem = problem;
  }

  /// A sink whose publishers all fail with an [IllegalArgumentException].
  public static OutboxSink invalid(Host host, String problem) {
    return new OutboxSink(
        host,
        () -> {
          throw new IllegalArgumentException(problem);
        },
        _ -> {},
        problem);
  }

  @Override
  public Mono<Completion> put(Tensor tensor, TransferOptions options) {
    return put(List.of(tensor), Map.of(), options);
  }

  @Override
  public Mono<Completion> put(Message message, TransferOptions options) {
    return put(message.tensors(), message.attributes(), options);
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
      List<Tensor> tensors, Map<String, String> attributes, TransferOptions options) {
    if (problem != null) {
      return Mono.error(new IllegalArgumentException(problem));
    }
    return host.signalled(
        new Mono<>() {
          @Override
          public void subscribe(CoreSubscriber<? super Completion> subscriber) {
            SinglePut subscription = new SinglePut(subscriber);
            subscriber.onSubscribe(subscription);
            try {
              synchronized (host.loop().submissions()) {
                Parcel parcel = Parcel.source(host, tensors, attributes, options);
                Put put = new Put(host, target, parcel, Put.Kind.SINGLE, options, subscription);
                onPut.accept(put);
                subscription.follow(put);
                host.loop().execute(put);
              }
            } catch (RuntimeException e) {
              subscription.onError(e);
            }
          }
        });
  }

  private <T> Flux<Completion> send(
      Publisher<T> elements, Function<T, Message> asMessage, TransferOptions options) {
    if (problem != null || !options.key().isEmpty()) {
      return Flux.error(
          new IllegalArgumentException(
              problem != null ? problem : "a key names one put, so send cannot take one"));
    }
    Flux<T> source = Leftovers.discarding(elements);
    return host.signalled(
        new Flux<>() {
          @Override
          public void subscribe(CoreSubscriber<? super Completion> subscriber) {
            source.subscribe(new Sending<>(host, target, onPut, asMessage, options, subscriber));
          }
        });
  }
}
