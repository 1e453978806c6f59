package io.tensorrelay;

import io.tensorrelay.internal.OneWithin;
import io.tensorrelay.tensor.Tensor;
import java.time.Duration;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// The receiving side of a stream. It has one subscriber at a time, whose demand lets the sender
/// go.
///
/// Publishers are cold: subscribing attaches to the stream, and requests go to the sender. They
/// signal on the relay's thread unless the relay has a callback scheduler; a bad argument, and
/// anything asked of a relay that has closed, may be signalled on the subscriber's thread.
///
/// Cancelling on a named stream cancels the remote publisher, and frees what has arrived but was
/// not emitted. The default stream survives it, keeps what has arrived for its next subscriber, and
/// completes when its senders or this relay have closed.
public interface TensorSource {
  /// Tensors in order, which the subscriber closes. A message of several tensors is refused with a
  /// `MismatchException` for its sender.
  Flux<Tensor> receive();

  /// As [#receive()], but a tensor that was sent with [TensorSink#lend(Tensor)] is a view of the
  /// sender's memory wherever the link allows that. Closing it gives it back, and it stays valid
  /// until then, also if the link is lost. It must not be written, which only the host enforces.
  default Flux<Tensor> borrow() {
    return receive();
  }

  /// Messages in order, which the subscriber closes. A lone tensor comes as a message of one.
  Flux<Message> messages();

  /// Offers in order. Nothing moves until one is given to [Relay#get] or [Relay#reject].
  Flux<Offer> offers();

  /// The next tensor, which the subscriber closes, or nothing if the stream has ended. If none
  /// comes in time, it fails with a `RelayTimeoutException`. Either way the stream stays open, and
  /// no tensor is lost, as one can be to Reactor's `timeout`.
  default Mono<Tensor> nextTensor(Duration timeout) {
    return OneWithin.of(receive(), timeout);
  }

  /// As [#nextTensor], for a message.
  default Mono<Message> nextMessage(Duration timeout) {
    return OneWithin.of(messages(), timeout);
  }
}
