package io.tensorrelay;

import io.tensorrelay.tensor.Device;
import java.util.Map;
import reactor.core.publisher.Mono;

/// A named, ordered, duplex stream between two ranks, with its own demand and its own end.
///
/// It is finished, and its name free, when both directions have ended or it is cancelled or fails.
/// Its publishers signal as those of any [TensorSink] do.
public interface TensorStream extends TensorSink, TensorSource, AutoCloseable {
  String name();

  int peer();

  /// The attributes that the peer opened or claimed the stream with, once it has. Subscribing and
  /// cancelling change nothing.
  Mono<Map<String, String>> attributes();

  /// The attributes that the peer ended its direction with, once it has. Subscribing and cancelling
  /// change nothing.
  Mono<Map<String, String>> closingAttributes();

  /// Sets where tensors admitted from now on land, and returns this stream.
  TensorStream landOn(Device device);

  /// On subscription, ends this direction behind the puts made so far. Completes when the end has
  /// been sent. Cancelling does not take it back.
  Mono<Void> end(Map<String, String> closingAttributes);

  /// As [#end(Map)], without attributes.
  default Mono<Void> end() {
    return end(Map.of());
  }

  /// Ends both directions now. Unfinished puts are withdrawn, and their sources may be overwritten
  /// once this returns. The peer gets what has arrived, then a `PeerCancelledException` with this
  /// reason.
  void cancel(String reason);

  /// As [#cancel(String)], but tells the peer that it was a failure, with the error's message.
  void fail(Throwable error);

  /// Lets go of the stream, and never blocks. If this direction has ended, or this side only
  /// received, it stops receiving. Otherwise it cancels the stream, so that a truncated stream
  /// never looks complete.
  @Override
  void close();
}
