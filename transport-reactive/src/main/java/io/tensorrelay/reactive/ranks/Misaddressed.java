package io.tensorrelay.reactive.ranks;

import io.tensorrelay.Completion;
import io.tensorrelay.Message;
import io.tensorrelay.Offer;
import io.tensorrelay.TensorSink;
import io.tensorrelay.TensorSource;
import io.tensorrelay.TransferOptions;
import io.tensorrelay.tensor.Tensor;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// Stands for a rank that the topology rules out: its publishers all fail.
record Misaddressed(String problem) implements TensorSink, TensorSource {
  @Override
  public Mono<Completion> put(Tensor tensor, TransferOptions options) {
    return Mono.error(new IllegalArgumentException(problem));
  }

  @Override
  public Mono<Completion> put(Message message, TransferOptions options) {
    return Mono.error(new IllegalArgumentException(problem));
  }

  @Override
  public Flux<Completion> send(Publisher<Tensor> tensors, TransferOptions options) {
    return Flux.error(new IllegalArgumentException(problem));
  }

  @Override
  public Flux<Completion> sendMessages(Publisher<Message> messages, TransferOptions options) {
    return Flux.error(new IllegalArgumentException(problem));
  }

  @Override
  public Flux<Tensor> receive() {
    return Flux.error(new IllegalArgumentException(problem));
  }

  @Override
  public Flux<Message> messages() {
    return Flux.error(new IllegalArgumentException(problem));
  }

  @Override
  public Flux<Offer> offers() {
    return Flux.error(new IllegalArgumentException(problem));
  }
}
