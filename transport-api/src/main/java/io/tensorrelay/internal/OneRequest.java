package io.tensorrelay.internal;

import io.tensorrelay.Message;
import io.tensorrelay.tensor.Tensor;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;
import reactor.core.CoreSubscriber;
import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;

/// A call's only request, which is borrowed until [#close()]. Each subscriber gets handles of its
/// own, so it can go to one server after another.
public final class OneRequest extends Flux<Message> implements AutoCloseable {
  private final Message held;
  private boolean closed;

  public OneRequest(Message request) {
    this.held = retain(request);
  }

  @Override
  public void subscribe(CoreSubscriber<? super Message> subscriber) {
    // A cancel may close it meanwhile. Completing then would tell the server that no request comes.
    Mono.fromSupplier(this::retainIfOpen).switchIfEmpty(Mono.never()).subscribe(subscriber);
  }

  private synchronized @Nullable Message retainIfOpen() {
    return closed ? null : retain(held);
  }

  @Override
  public synchronized void close() {
    closed = true;
    held.close();
  }

  private static Message retain(Message message) {
    List<Tensor> handles = new ArrayList<>();
    try {
      message.tensors().forEach(tensor -> handles.add(tensor.retain()));
    } catch (RuntimeException e) {
      handles.forEach(Tensor::close);
      throw e;
    }
    return Message.of(handles, message.attributes());
  }
}
